"""The paths of requests: their one reading, and the patterns that rules match them with."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from stockade.policy.document import Node

# Servers differ on each: encoded separators, double encoding, parameters, empty segments.
_AMBIGUOUS = r"(?i)%(?![0-9a-f]{2})|%2f|%25[0-9a-f]{2}|[#;]|//"
_ODD = r"[\x00-\x1f\x7f\\;]|/[. ]+(/|$)"


def unquote(text: str) -> bytes:
    return re.sub(rb"%([0-9A-Fa-f]{2})", lambda m: bytes([int(m[1], 16)]), text.encode())


def normalise(path: str) -> str | None:
    """The path with its escapes decoded, or None if servers could read it in two ways."""
    try:
        decoded = unquote(path).decode()
    except UnicodeError:
        return None
    odd = re.search(_AMBIGUOUS, path) or re.search(_ODD, decoded)
    return decoded if path.startswith("/") and not odd else None


def pattern(node: Node, text: str) -> str:
    path = normalise(text)
    if path is None or "?" in text:
        hint = 'write a path such as "/repos/acme/**": it starts with /, and has no query or dots'
        raise node.error(f"'{text}' is not a plain path", hint)
    return path


def matches(patterns: Iterable[str], path: str) -> bool:
    """`*` stands for part of one segment, and a segment `**` for any number of them."""
    names = path.split("/")
    for text in patterns:
        reached = {0}
        for part in re.sub(r"([\[?])", r"[\1]", text).split("/"):
            if part == "**" and reached:
                reached = set(range(min(reached), len(names) + 1))
            else:
                reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
        if len(names) in reached:
            return True
    return False
