"""From the file that an agent left to the bytes that others are given."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from stockade.errors import StockadeError
from stockade.fs import tree

if TYPE_CHECKING:
    from stockade.graph.check.schema import Schema

MAX_BYTES = 1024 * 1024
_MAX_DIGITS = 20  # any 64-bit integer


def collect(path: str, schema: "Schema | None") -> str:
    if tree.status(path) is None:
        if schema:
            raise StockadeError("it wrote no result to $STOCKADE_OUTPUT")
        return "null\n"
    try:
        data = tree.read(path, MAX_BYTES)
    except (IsADirectoryError, NotADirectoryError):
        raise StockadeError("its result is not a regular file") from None
    except tree.TooLargeError as error:
        raise StockadeError(f"its result is {error.strerror}") from None
    return validated(data, schema)


def validated(data: bytes, schema: "Schema | None") -> str:
    """The value, written afresh: text could hide in spacing, key order or a repeated key."""
    try:
        value = json.loads(data, parse_int=_integer if schema and not schema.free_text else int)
        text = json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)
        text.encode()  # half a surrogate pair is no text
        if schema and (fault := schema.fault(value)):
            raise StockadeError(f"its result does not satisfy {schema.path}: {fault}")
    except ValueError as error:
        raise StockadeError(f"its result is not valid JSON: {error}") from None
    except RecursionError:
        raise StockadeError("its result, or its schema, is nested too deeply") from None
    return f"{text}\n"


def gathered(by_item: Mapping[str, str]) -> str:
    """One object of results that are each valid already. None is parsed, however deep it is."""
    pairs = (f"{json.dumps(item)}: {text.rstrip()}" for item, text in sorted(by_item.items()))
    return f"{{{', '.join(pairs)}}}\n"


def _integer(digits: str) -> int:
    if len(digits.lstrip("-")) > _MAX_DIGITS:
        raise StockadeError(f"its result has a number of more than {_MAX_DIGITS} digits")
    return int(digits)
