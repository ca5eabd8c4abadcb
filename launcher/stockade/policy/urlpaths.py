"""The paths of requests: their one reading, and the patterns that rules match them with."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from stockade.policy.document import Node

SLASH = "%2F"
# Servers differ on each: encoded separators, double encoding, parameters, empty segments.
_AMBIGUOUS = r"(?i)%(?![0-9a-f]{2})|%2f|%25[0-9a-f]{2}|[#;]|//"
_ODD = r"[\x00-\x1f\x7f\\;]|/[. ]+(/|$)"
# Each would make a denial match no real request: a list, a stray mark, or another tool's pattern.
_MISSPELLINGS = {
    r"[\s,|]/|,\s|\s-": "write one path an entry, as in [/a, /b]",
    r"[{}<>[\]^|]|/:|\$$": "write * for a part that varies, as in /users/*/keys",
    r"/\*\*[^/]": "write **/* for names at any depth, as in /**/*.php",
    r"[\"`\u2018-\u201f]|[\s,']$": "remove the quote, comma or space",
}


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


def with_slashes(path: str) -> str | None:
    """As `normalise`, for a server to which an encoded slash is a letter. It stays as SLASH.

    The path must be plain also if the slash is read as one, so `a%2F..%2Fb` is None.
    """
    pieces = re.split("(?i)%2f", path)
    whole = normalise("/".join(pieces))
    if whole is None or SLASH in whole.upper():
        return None
    return SLASH.join(unquote(piece).decode() for piece in pieces)


def pattern(node: Node, text: str, *, deny: bool = False, slashes: bool = False) -> str:
    path = with_slashes(text) if deny or slashes else normalise(text)
    if path is None and with_slashes(text):
        hint = "write {host: HOST, paths: [PATH], encoded_slashes: true}"
        raise node.error(f"'{text}' has an encoded slash", hint)
    if path is None or "?" in text:
        hint = 'write a path such as "/repos/acme/**": it starts with /, and has no query or dots'
        raise node.error(f"'{text}' is not a plain path", hint)
    if deny and (hint := _misspelling(text)):
        hint += "\nif the path really holds that character, write it with a %-escape"
        raise node.error(f"'{text}' would match no request that it seems meant for", hint)
    return path


def _misspelling(text: str) -> str:
    if not text.isprintable():
        return "remove the invisible character"
    return next((hint for signs, hint in _MISSPELLINGS.items() if re.search(signs, text)), "")


def denies(patterns: Iterable[str], path: str) -> bool:
    """As for files, a denial covers all that is below its path.

    Many servers ignore case, Unicode's normal forms and a last slash, so none gets round it.
    Nor does an encoded slash, which is read both as a letter and as a slash.
    """
    from unicodedata import normalize

    def folded(text: str) -> str:
        return normalize("NFC", text.casefold()).rstrip("/")

    def readings(text: str) -> set[str]:
        return {folded(text), folded(text.replace(SLASH, "/"))}

    below = [f"{each}/**" for pattern in patterns for each in readings(pattern)]
    return any(matches(below, each) for each in readings(path))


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
