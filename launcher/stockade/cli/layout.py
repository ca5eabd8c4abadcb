"""Tables and lists that fit the terminal. Into a pipe, each row stays one line, for grep."""

import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from unicodedata import combining, east_asian_width

from stockade.cli import output
from stockade.messages import printable
from stockade.policy.sources import PROFILES, SECCOMP

_NARROWEST = 8
_BUILT_IN = re.compile(rf"({re.escape(PROFILES)}|{re.escape(SECCOMP)})/([\w/-]+)\.yaml(?=:\d|$)")


def cited(rule: str) -> str:
    """A built-in rule as `base:12`, a line of what `stockade profiles base` prints."""
    return _BUILT_IN.sub(lambda at: "seccomp/" * (at[1] == SECCOMP) + at[2], rule)


def width() -> int:
    """0 if the output is no terminal, and COLUMNS is not set."""
    return shutil.get_terminal_size((0, 0)).columns


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)


def wrapped(text: str, room: int) -> list[str]:
    """Broken at spaces, then after slashes, and anywhere if that is not enough."""
    lines = [""]

    def add(piece: str, finer: Sequence[str]) -> None:
        if finer and _cells(piece.rstrip()) > room:
            for each in re.findall(finer[0], piece):
                add(each, finer[1:])
        elif lines[-1] and _cells(lines[-1] + piece.rstrip()) > room:
            lines.append(piece.lstrip())
        else:
            lines[-1] += piece

    add(text, (r"[^ ]+ *| +", r"[^/]+/?|/", "."))
    return [line.rstrip() for line in lines]


def paragraph(text: str, indent: str = "") -> None:
    text, room = printable(text), width()
    for line in wrapped(text, max(_NARROWEST, room - len(indent))) if room else [text]:
        print(indent + line)


def table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cited(cell)) for cell in row] for row in rows]
    if not (room := width()):
        output.table(cells, indent)
        return
    widths = [min(room, max(map(_cells, column))) for column in zip(*cells, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) + len(indent) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1
    for row in cells:
        for parts in zip_longest(*map(wrapped, row, widths), fillvalue=""):
            padded = (p + " " * (w - _cells(p)) for p, w in zip(parts, widths, strict=True))
            print((indent + "  ".join(padded)).rstrip())


def listed(names: Sequence[str], room: int, most: int) -> list[str]:
    """As many of the names as fit on that many lines, and the number of the others."""
    shown = [printable(name) for name in names[: room * most // 3]]
    while True:
        rest = [f"and {len(names) - len(shown)} more"] * (len(shown) < len(names))
        lines = wrapped(", ".join((*shown, *rest)), room)
        if len(lines) <= most or len(shown) <= 1:
            return lines
        shown.pop()
