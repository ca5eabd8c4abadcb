"""Reports on standard output, with every cell escaped."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.messages import printable

_documents: list[object] = []  # that have been printed


def line(text: str = "") -> None:
    print(printable(text))


def table_lines(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(48, max(map(len, column))) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    for each in table_lines(rows, indent):
        print(each)


def as_json(data: object) -> None:
    print(json.dumps(data, indent=2))
    _documents.append(data)


def error_as_json(error: StockadeError) -> None:
    """In one line, so that it can follow the lines of a log. It never follows a whole document."""
    with suppress(OSError):
        if not _documents:
            print(json.dumps({"error": str(error), "hint": error.hint or None}))
        sys.stdout.flush()
