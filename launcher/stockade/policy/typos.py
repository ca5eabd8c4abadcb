"""What else a path, as it was typed, could have been meant to say. Nothing here looks at the disk.

All text has WILDCARD in the place of `*`.
"""

import os
import re
import unicodedata
from collections.abc import Iterator

from stockade.policy import urlpaths, values
from stockade.policy.model import WILDCARD
from stockade.typed import NamedTuple

_MAX_PATHS = 32
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u2039\u203a", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212\u2022\u00b7", "-")
    | {"\u3001": ",", "\u2215": "/", "\u2044": "/"}
)
_COMMENT = r"#|\s//|\s\("
_SEPARATOR = r"[,;:|&\n\r\t]|\s-"


class Reading(NamedTuple):
    """The paths that one entry could stand for."""

    paths: tuple[str, ...]
    by_spaces: bool = False  # it takes spaces for separators, though many names hold one


def _plain(text: str) -> str:
    """With typographic characters as a keyboard has them, and without invisible ones."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return "".join(c for c in text if unicodedata.category(c) != "Cf" and c != "\ufe0f")


def folded(name: str) -> str:
    """The same for all names that a person would take for one."""
    return _plain(name).strip().casefold()


def _notations(text: str) -> Iterator[str]:
    """As a path of Windows, a shell's word, a regular expression or a URL."""
    text = re.sub(r"(?i)^%(userprofile|home)%", "~", text).replace("$(pwd)", ".")
    text = os.path.expandvars(re.sub(r"%(\w+)%", r"${\1}", text))
    yield text.replace("\\", "/")
    yield re.sub(r"\\(.)", r"\1", text)
    if re.search(r"^\^|\$$|\\\.", text):
        yield text.strip("^$").replace(f".{WILDCARD}", WILDCARD).replace("\\", "")
    yield urlpaths.unquote(text.replace("file://", "")).decode(errors="replace")


def _bare(path: str) -> str:
    """Without the dash of a list, quotes, and the punctuation of a sentence."""
    path = re.sub(r"[\"`]", "", path).strip().lstrip("-+<= ").rstrip(">,;: ").strip("'")
    path = "/".join(name.strip() for name in path.split("/"))
    return os.path.normpath(path if path.endswith("/..") else path.rstrip("."))


def of(text: str) -> list[Reading]:
    """The likelier ones first."""
    found: dict[tuple[str, ...], bool] = {(text,): False, (values.unescaped(text),): False}
    typed = _plain(text.encode(errors="replace").decode()).replace("*", WILDCARD)
    notations = list(dict.fromkeys(_notations(typed)))
    wholes = dict.fromkeys((*(re.split(_COMMENT, each)[0] for each in notations), *notations))
    for separator in (r"\Z", _SEPARATOR, rf"{_SEPARATOR}|\s"):
        for whole in wholes:
            parts = map(_bare, re.split(separator, whole)[:_MAX_PATHS])
            if paths := tuple(path for path in parts if re.search(r"\w", path)):
                found.setdefault(paths, separator.endswith(r"|\s"))
    for paths, by_spaces in list(found.items()):
        found.setdefault(tuple(unicodedata.normalize("NFD", path) for path in paths), by_spaces)
    return [Reading(*each) for each in found.items()]
