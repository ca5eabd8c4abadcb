"""Does a schema admit free text? Pure.

Every keyword can only narrow a schema, so one that is passed over here errs towards "yes". The
exceptions are handled: `$ref` silences its neighbours in draft 7, `prefixItems` takes items away
from `items`, and `patternProperties` takes names away from `additionalProperties`.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from stockade.graph.check import patterns

MAX_STRING = 64
MAX_WORD = 32  # of a string that has the letters to spell with
MAX_LETTERS = 64  # of all such strings together: a list of words is a sentence
MAX_VALUES = 1024
_FEW_LETTERS = 6  # hexadecimal


class _Room(NamedTuple):
    values: int = 1
    letters: int = 0


class _Open(Exception):
    pass


def judge(schema: Any, lookup: Callable[[str], Any], *, prefixes: bool) -> tuple[str, int]:
    """Where the schema admits free text, or nothing; and how many letters a result can spell with.

    `prefixes` says that its draft has `prefixItems`.
    """
    try:
        room = _Reader(lookup, prefixes).room(schema, "$")
    except _Open as reason:
        return str(reason), 0
    return _excess(room), room.letters


def _excess(room: _Room) -> str:
    if room.letters > MAX_LETTERS:
        return f"its strings hold {room.letters} letters in all, and {MAX_LETTERS} is the most"
    if room.values > MAX_VALUES:
        return f"it holds {room.values} values, and {MAX_VALUES} is the most"
    return ""


def _largest(rooms: Iterable[_Room]) -> _Room:
    return _Room(*map(max, zip(_Room(), *rooms, strict=True)))


class _Reader:
    def __init__(self, lookup: Callable[[str], Any], prefixes: bool) -> None:
        self._lookup = lookup
        self._prefixes = prefixes
        self._references: dict[str, _Room | str] = {}

    def room(self, schema: Any, at: str) -> _Room:
        if schema is False:
            return _Room(0)
        if not isinstance(schema, dict):
            raise _Open(f"{at} can be anything")
        if "$ref" in schema:
            return self._referred(schema["$ref"], at)
        if "enum" in schema or "const" in schema:
            return _Room()
        kinds = schema.get("type", [])
        kinds = [kinds] if isinstance(kinds, str) else kinds
        # Any one of these is enough, since a value has to satisfy them all.
        ways = [[part] for part in schema.get("allOf", ())]
        ways += (schema[key] for key in ("anyOf", "oneOf") if key in schema)
        reason = _Open(f"{at} has no type")
        for choices in ways:
            try:
                return _largest(self.room(choice, at) for choice in choices)
            except _Open as found:
                reason = found
        if not kinds:
            raise reason
        readers = {"string": _string, "array": self._array, "object": self._object}
        return _largest(readers[kind](schema, at) for kind in kinds if kind in readers)

    def _referred(self, reference: str, at: str) -> _Room:
        if reference not in self._references:
            self._references[reference] = f"{at} nests without limit"
            try:
                self._references[reference] = self.room(self._lookup(reference), at)
            except _Open as reason:
                self._references[reference] = str(reason)
        if isinstance(found := self._references[reference], str):
            raise _Open(found)
        return found

    def _array(self, schema: dict[str, Any], at: str) -> _Room:
        first, rest = schema.get("prefixItems", []) if self._prefixes else [], schema.get("items")
        if not isinstance(rest, dict | bool):
            raise _Open(f"{at} is an array without one schema under items")
        if rest is not False and "maxItems" not in schema:
            raise _Open(f"{at} is an array without maxItems")
        count = int(schema.get("maxItems", len(first)))
        each = _largest(self.room(item, f"{at}[]") for item in (*first, rest))
        return _Room(each.values * count, each.letters * count)

    def _object(self, schema: dict[str, Any], at: str) -> _Room:
        if schema.get("additionalProperties") is not False:
            raise _Open(f'{at} is an object without "additionalProperties": false')
        if schema.get("patternProperties"):
            raise _Open(f"{at} has patternProperties")
        rooms = [self.room(p, f"{at}.{name}") for name, p in schema.get("properties", {}).items()]
        return _Room(sum(room.values for room in rooms), sum(room.letters for room in rooms))


def _string(schema: dict[str, Any], at: str) -> _Room:
    if "pattern" not in schema:
        raise _Open(f"{at} is a string without a pattern or an enum")
    try:
        longest, alphabet = patterns.measure(schema["pattern"])
    except ValueError as fault:
        raise _Open(f"the pattern of {at} {fault}") from None
    longest = int(min(longest, schema.get("maxLength", longest)))
    spells = (
        len({character.lower() for character in alphabet if character.isalpha()}) > _FEW_LETTERS
    )
    if longest > (limit := MAX_WORD if spells else MAX_STRING):
        raise _Open(f"{at} needs a maxLength of {limit} or less")
    return _Room(1, longest * spells)
