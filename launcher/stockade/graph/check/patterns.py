"""What a schema's `pattern` admits, read from the parse tree of the engine that enforces it."""

import re
import string
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

# No space, quote or shell operator: such a string is one word wherever it is pasted.
_PLAIN = frozenset(string.ascii_letters + string.digits + "._-+:/@=,~^")
_CLASSES = {"CATEGORY_DIGIT": string.digits, "CATEGORY_WORD": string.ascii_letters + "0123456789_"}


def compiled(pattern: str) -> re.Pattern[str]:
    """As JSON Schema means it. In Python, `\\w` takes any script and `$` a last line break."""
    tokens = re.findall(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", pattern, re.DOTALL)
    return re.compile("".join(r"\Z" if token == "$" else token for token in tokens), re.ASCII)


def measure(pattern: str) -> tuple[int, set[str]]:
    """The longest match and the characters in any. ValueError says why it is not tight."""
    engine = compiled(pattern)
    tree = _parser.parse(engine.pattern, re.ASCII)
    if engine.flags & re.MULTILINE or not (_anchored(tree, 0) and _anchored(tree, -1)):
        raise ValueError("is not anchored by ^ and $")
    alphabet = set(_characters(tree))
    if others := alphabet - _PLAIN:
        raise ValueError(f"admits {min(others)!r}")
    return tree.getwidth()[1], alphabet


def _anchored(tree: Any, end: int) -> bool:
    if not len(tree):
        return False
    kind, value = tree[end]
    if kind.name == "BRANCH":
        return all(_anchored(branch, end) for branch in value[1])
    if kind.name == "SUBPATTERN":
        return _anchored(value[3], end)
    wanted = ("AT_END_STRING",) if end else ("AT_BEGINNING", "AT_BEGINNING_STRING")
    return kind.name == "AT" and value.name in wanted


def _characters(tree: Any) -> Iterator[str]:
    for kind, value in tree:
        match kind.name:
            case "LITERAL":
                yield chr(value)
            case "RANGE":
                yield from map(chr, range(value[0], min(value[1], value[0] + 128) + 1))
            case "CATEGORY" if value.name in _CLASSES:
                yield from _CLASSES[value.name]
            case "IN":
                yield from _characters(value)
            case "BRANCH":
                for branch in value[1]:
                    yield from _characters(branch)
            case "SUBPATTERN" if not (value[1] or value[2]):  # no flags of its own
                yield from _characters(value[3])
            case "MAX_REPEAT" | "MIN_REPEAT":
                yield from _characters(value[2])
            case "AT" | "ASSERT" | "ASSERT_NOT":
                pass  # these only narrow it
            case _:
                raise ValueError("does not list the characters that it admits")
