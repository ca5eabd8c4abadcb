"""Bodies as streams of bytes: unpacking them, and holding them back."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from functools import partial

from stockade.gateway.inspect.leaks import WINDOW
from stockade.typed import IO, Self

_MAX_SPOOLED = 4 * 1024**3
_STEP = 256 * 1024
MAX_HELD = 256 * 1024 * 1024
_ALWAYS_HELD = 256 * 1024  # so that small requests go on while large ones take all the room


class Room:
    """One body's share of the gateway's memory, which no limit on the sandbox covers."""

    # The collector may end a forgotten generator, and so its share, while the lock is held.
    _lock, _taken = threading.RLock(), 0

    def __init__(self) -> None:
        self._size = 0

    def hold(self, size: int) -> None:
        """It has that many bytes now. It never waits, since the others may be waiting for it."""
        size = max(0, size - _ALWAYS_HELD)
        with Room._lock:
            if Room._taken + size - self._size > MAX_HELD:
                raise ValueError(f"other bodies fill the {MAX_HELD >> 20} MiB that wait in memory")
            Room._taken, self._size = Room._taken + size - self._size, size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hold(0)


def spool(body: Iterable[bytes], file: IO[bytes]) -> None:
    for part in body:
        if file.write(part) and file.tell() > _MAX_SPOOLED:
            raise ValueError("its body is too large to be examined")


def whole(body: Iterable[bytes], limit: int) -> bytes:
    data = bytearray()
    with Room() as room:
        for part in body:
            data += part
            if len(data) > limit:
                raise ValueError("its body is too large to be examined")
            room.hold(len(data))
    return bytes(data)


def in_parts(data: bytes) -> Iterator[bytes]:
    """Whoever sends a body keeps its last part while waiting for the next."""
    for at in range(0, len(data), _STEP):
        yield data[at : at + _STEP]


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
