"""Looks for private content in what is about to leave, under the usual encodings. No I/O."""

import binascii
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from stockade.gateway.inspect.fingerprints import Index

WINDOW = 1024 * 1024
_OVERLAP = 2048  # more than a fingerprint takes, however it is escaped
_DEPTH = 3  # base64 of gzip of base64
_MAX_UNPACKED = 1024**3
_MAX_STREAMS = 64  # unfinished at once; each holds a window of its own
_STEP = 16384  # zlib copies what it leaves unread, so a false start must not be given much
_TOO_MUCH = "it unpacks to more than can be searched for private content"
_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET))
_IS_BASE64 = bytes(byte in _ALPHABET for byte in range(256))
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_JSON_ESCAPE = re.compile(rb'\\(?:u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|["\\/bfnrt])')
_GZIP = re.compile(rb"\x1f\x8b\x08")
_ZIP = re.compile(rb"PK\x03\x04.{4}\x08\x00.{16}(..)(..)", re.DOTALL)


class Tripped(ValueError):
    """The data may not leave."""


def _unescape(found: re.Match[bytes]) -> bytes:
    with suppress(ValueError):
        return str(json.loads(b'"%s"' % found[0])).encode()
    return found[0]


def _texts(data: bytes) -> set[bytes]:
    texts = {data, once := _JSON_ESCAPE.sub(_unescape, data)}
    if once != data:
        texts.add(_JSON_ESCAPE.sub(_unescape, once))  # a tool call's arguments are JSON in JSON
    if b"%" in data or b"+" in data:
        texts |= {unquote_to_bytes(data), form := unquote_to_bytes(data.replace(b"+", b" "))}
        texts.add(_JSON_ESCAPE.sub(_unescape, form))
    return texts


def _base64(text: bytes, shortest: int) -> Iterator[bytes]:
    """With all else taken out, any run of base64 is aligned in one of four readings."""
    if b"\1" * shortest in text.translate(_IS_BASE64):
        letters = text.translate(_URL_SAFE, _NOT_BASE64)
        for start in range(4):
            yield binascii.a2b_base64(letters[start:] + b"A" * (-(len(letters) - start) % 4))


class Scan:
    """One stream of bytes, fed in order."""

    def __init__(self, index: Index, depth: int = _DEPTH, budget: list[int] | None = None) -> None:
        self._index = index
        self._depth = depth
        self._budget = budget or [_MAX_UNPACKED]  # shared by the scans of what it unpacks
        self._tail = b""
        self._unpacking: list[tuple[zlib._Decompress, Scan]] = []
        self._ahead: list[int] = []  # how far off the zip members lie whose headers have begun

    def _deeper(self) -> "Scan":
        return Scan(self._index, self._depth - 1, self._budget)

    def expect_deflate(self) -> None:
        """It has no mark to be found by, and is sent both with and without its header."""
        self._unpacking += ((zlib.decompressobj(bits), self._deeper()) for bits in (15, -15))

    def feed(self, data: bytes) -> None:
        for at in range(0, len(data), WINDOW):
            self._window(data[at : at + WINDOW])

    def _window(self, data: bytes) -> None:
        window, seen = self._tail + data, len(self._tail)
        self._tail = window[-_OVERLAP:]
        for text in _texts(window) if self._depth else (window,):
            if path := self._index.find(text):
                raise Tripped(f"it carries content of the private file {path}")
            # What base64 of nothing decodes to has short runs by chance, and is not worth a look.
            for decoded in (
                _base64(text, 11 if self._depth == _DEPTH else 20) if self._depth else ()
            ):
                self._deeper().feed(decoded)
        if not self._depth:
            return
        self._unpacking = [pair for pair in self._unpacking if self._unpack(*pair, data)]
        starts = [(m.start(), 31) for m in _GZIP.finditer(window) if m.end() > seen]
        members = [seen + distance for distance in self._ahead]
        members += (
            found.end() + sum(int.from_bytes(size, "little") for size in found.groups())
            for found in _ZIP.finditer(window)
            if found.end() > seen
        )
        self._ahead = [start - len(window) for start in members if start > len(window)]
        starts += ((start, -15) for start in members if start <= len(window))
        for start, bits in starts:
            pair = (zlib.decompressobj(bits), self._deeper())
            if self._unpack(*pair, memoryview(window)[start:]):
                self._unpacking.append(pair)
            if len(self._unpacking) > _MAX_STREAMS:
                raise Tripped(_TOO_MUCH)

    def _unpack(self, inflater: "zlib._Decompress", scan: "Scan", data: bytes | memoryview) -> bool:
        """Returns whether the compressed stream goes on."""
        plain, at, goes_on = bytearray(), 0, False
        with suppress(zlib.error):
            while not inflater.eof and not goes_on:
                step = data[at : at + _STEP]
                more = inflater.decompress(step, WINDOW - len(plain))
                self._budget[0] -= max(len(more), _OVERLAP)
                if self._budget[0] < 0:
                    raise Tripped(_TOO_MUCH)
                at += len(step) - len(inflater.unconsumed_tail)
                goes_on = not more and at == len(data) and not inflater.eof
                plain += more
                if len(plain) == WINDOW:
                    scan.feed(bytes(plain))
                    plain.clear()
        scan.feed(bytes(plain))
        return goes_on
