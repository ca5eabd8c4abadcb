"""Two changes that libFuzzer seldom makes: to the shape of JSON, and to the size of anything."""

import json
import random
from contextlib import suppress

LONGEST = 256 * 1024
_USUAL = 4096
_ODD = (None, True, False, 0, -1, 1.5, 10**30, "", "~", [], {})


def mutate(bend, seeds, data, limit, seed):
    """`bend` is libFuzzer's own mutation."""
    choose, data = random.Random(seed), data[:_USUAL]
    if choose.random() < 0.002:  # a long run of one part shows work that grows too fast
        at = choose.randint(0, len(data))
        part = data[at : at + choose.randint(1, 12)] or b"\0"
        room = choose.choice((_USUAL, LONGEST // 4, LONGEST - _USUAL))
        return (data[:at] + part * (room // len(part)) + data[at:])[:limit]
    if data[:1] == b"{" and choose.random() < 0.8:
        with suppress(ValueError, IndexError, RecursionError):
            return _grafted(bend, json.loads(data), json.loads(choose.choice(seeds)), choose)[
                :limit
            ]
    return bend(data, min(limit, _USUAL))


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _grafted(bend, tree, donor, choose):
    holder, key = choose.choice(list(_places(tree)))
    source, name = choose.choice(list(_places(donor)))
    way = choose.randrange(8)
    if way < 4 and isinstance(holder[key], str):
        holder[key] = bend(holder[key].encode(), 200).decode(errors="replace")
    elif way == 4:
        del holder[key]
    elif way == 5:
        holder[key] = choose.choice(_ODD)
    else:
        holder[name if way == 6 and isinstance(holder, dict) else key] = source[name]
    return json.dumps(tree, ensure_ascii=False).encode()
