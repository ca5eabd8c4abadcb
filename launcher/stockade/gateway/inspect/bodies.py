"""Bodies as streams of bytes: unpacking them, and holding them back."""

import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from stockade.gateway.inspect.leaks import WINDOW

_MAX_SPOOLED = 4 * 1024**3
_STEP = 256 * 1024


def spool(body: Iterable[bytes], file: IO[bytes]) -> None:
    for part in body:
        if file.write(part) and file.tell() > _MAX_SPOOLED:
            raise ValueError("its body is too large to be examined")


def whole(body: Iterable[bytes], limit: int) -> bytes:
    data = b""
    for part in body:
        if len(data := data + part) > limit:
            raise ValueError("its body is too large to be examined")
    return data


class Kept:
    """A body in a file, which can be read again and again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        return replay(self._file)


def replay(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, WINDOW), b"")


def gunzipped(body: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(31)
    try:
        for part in body:
            plain = b""
            while part or (plain and not inflater.eof):
                if inflater.eof:  # a file may have several members (RFC 1952)
                    inflater = zlib.decompressobj(31)
                yield (plain := inflater.decompress(part, _STEP))
                part = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    except zlib.error:
        raise ValueError("its body is not valid gzip") from None
