"""Bodies that are a series of messages, as in gRPC, gRPC-Web and Connect. No I/O.

Each message has five bytes before it: flags, of which the lowest says compressed, and its length.
"""

import binascii
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress

from stockade.gateway.inspect.bodies import Room, in_parts
from stockade.gateway.inspect.masking import Mask, base64
from stockade.gateway.messages import Headers

MAX_MESSAGE = 32 * 1024 * 1024  # of one that has to be held whole; gRPC's own default is 4 MiB
_KINDS = re.compile(rb"(?i)application/(grpc(-web)?|connect(?=\+))([+;].*)?")
_ENCODINGS = (b"grpc-encoding", b"connect-content-encoding")
_ACCEPTED = (b"grpc-accept-encoding", b"connect-accept-encoding")
_TOO_LARGE = f"a message of more than {MAX_MESSAGE >> 20} MiB cannot be examined"
_inflating = threading.Semaphore(4)  # a small message can unpack to the largest


def has_messages(headers: Headers) -> bool:
    known = _KINDS.fullmatch(headers.get(b"content-type"))
    return bool(known) and headers.get(b"content-encoding") in (b"", b"identity")


def asking_for_plain(headers: Headers) -> Headers:
    for name in (name for name in _ACCEPTED if headers.get(name)):
        headers = headers.with_only(name, b"identity")
    return headers


def is_compressed(headers: Headers) -> bool:
    return any(headers.get(name) not in (b"", b"identity") for name in _ENCODINGS)


def masked(name: bytes, value: bytes, mask: Mask) -> bytes:
    """A binary field is masked under its base64, which a client must still be able to decode."""
    if name.lower().endswith(b"-bin"):
        with suppress(binascii.Error):
            data = binascii.a2b_base64(value + b"==")
            if (hidden := mask.whole(data)) != data:
                return base64(hidden).rstrip(b"=")
    return value


def searched(body: Iterable[bytes], search: Callable[[bytes], None]) -> Iterator[bytes]:
    """The same bytes. Each message passes once all of it has been searched."""
    for flags, message in _messages(body):
        with _inflating if flags & 1 else nullcontext():
            search(_inflated(message) if flags & 1 else message)
        yield from in_parts(_framed(flags, message))
        del message  # or an idle stream would keep its last one


def unpacked(body: Iterable[bytes]) -> Iterator[bytes]:
    """The same messages, with none compressed. Each says so itself, whatever the headers say."""
    for flags, message in _messages(body):
        yield _framed(flags & ~1, _inflated(message) if flags & 1 else message)


def _framed(flags: int, message: bytes) -> bytes:
    return bytes([flags]) + len(message).to_bytes(4) + message


def _messages(body: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    held = bytearray()
    with Room() as room:
        for part in body:
            held += part
            room.hold(len(held))
            while len(held) >= 5:
                if (size := int.from_bytes(held[1:5])) > MAX_MESSAGE:
                    raise ValueError(_TOO_LARGE)
                if len(held) < 5 + size:
                    break
                yield held[0], bytes(held[5 : 5 + size])
                del held[: 5 + size]
            room.hold(len(held))
    if held:
        raise ValueError("its last message is cut short")


def _inflated(message: bytes) -> bytes:
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # gzip or deflate, by its own header
    try:
        plain = inflater.decompress(message, MAX_MESSAGE + 1)
    except zlib.error:
        plain = b""
    if len(plain) > MAX_MESSAGE:
        raise ValueError(_TOO_LARGE)
    if message and (not inflater.eof or inflater.unused_data):
        raise ValueError("a message is compressed in a way that cannot be examined")
    return plain
