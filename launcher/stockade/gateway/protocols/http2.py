"""HTTP/2 (RFC 9113): what surrounds h2, which does the protocol itself. No I/O."""

import re
from collections.abc import Iterable, Iterator

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.settings import SettingCodes, Settings

from stockade.gateway.messages import Headers
from stockade.typed import NamedTuple

MAX_STREAMS = 256  # at once, on one connection
MAX_HEAD = 64 * 1024  # both as it is sent and unpacked
MAX_FRAME = WINDOW = 256 * 1024
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_MAX_JOINED = 1024 * 1024
_DATA, _HEADERS, _PUSH_PROMISE, _GOAWAY, _CONTINUATION = 0, 1, 5, 7, 9
_END_STREAM, _END_HEADERS, _PADDED = 1, 4, 8
_STREAM_ID = 2**31 - 1
_TOKEN = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_BREAK = re.compile(rb"[\0\r\n]")
HEAD_TOO_LARGE = f"its HTTP head is larger than {MAX_HEAD // 1024} KiB"


class GoAway(NamedTuple):
    """The peer takes no stream after this one."""

    last: int


class Frames:
    """Cuts a connection's bytes into whole frames for h2, and does four things that h2 does not.

    It refuses an oversized frame or head before holding all of it. It takes GOAWAY out, after which
    h2 would drop the streams that are still to finish. It drops the frames of extensions, some
    of which h2 fails on. And it joins a stream's DATA frames, since h2's cost is by the frame and
    servers send small ones.
    """

    def __init__(self, *, from_client: bool) -> None:
        self._preface = PREFACE if from_client else b""
        self._rest = b""
        self._head = 0  # the bytes so far of a head that is not complete

    def feed(self, data: bytes) -> Iterator[bytes | GoAway]:
        if size := min(len(self._preface), len(data)):
            if data[:size] != self._preface[:size]:
                raise ValueError("not valid HTTP/2")
            yield data[:size]
            self._preface, data = self._preface[size:], data[size:]
        view, at = memoryview(self._rest + data), 0
        joined: list[memoryview] = []
        joined_stream = joined_size = 0
        while len(view) - at >= 9:
            start = int.from_bytes(view[at : at + 9])
            size, kind, flags = start >> 48, start >> 40 & 255, start >> 32 & 255
            stream = start & _STREAM_ID
            self._check(size, kind)
            if (end := at + 9 + size) > len(view):
                break
            plain = kind == _DATA and not flags & _PADDED
            if joined and not (plain and stream == joined_stream and joined_size < _MAX_JOINED):
                yield _data(joined_stream, 0, joined)
            if plain:
                joined_stream, joined_size = stream, size + (joined_size if joined else 0)
                joined.append(view[at + 9 : end])
                if flags & _END_STREAM:
                    yield _data(stream, _END_STREAM, joined)
            elif kind == _GOAWAY and size >= 8 and not stream:
                yield GoAway(int.from_bytes(view[at + 9 : at + 13]) & _STREAM_ID)
            elif kind <= _CONTINUATION:
                if kind in (_HEADERS, _PUSH_PROMISE, _CONTINUATION):
                    self._head = 0 if flags & _END_HEADERS else self._head + 9 + size
                yield bytes(view[at:end])
            at = end
        if joined:
            yield _data(joined_stream, 0, joined)
        self._rest = bytes(view[at:])

    def _check(self, size: int, kind: int) -> None:
        if kind in (_HEADERS, _PUSH_PROMISE, _CONTINUATION) and self._head + size > MAX_HEAD:
            raise ValueError(HEAD_TOO_LARGE)
        if size > MAX_FRAME or (self._head and kind != _CONTINUATION):
            raise ValueError("not valid HTTP/2")


def _data(stream: int, flags: int, parts: list[memoryview]) -> bytes:
    """One frame of the parts, which it takes out of the list."""
    frame = b"".join((_data_start(sum(map(len, parts)), flags, stream), *parts))
    parts.clear()
    return frame


def _data_start(size: int, flags: int, stream: int) -> bytes:
    return (size << 48 | _DATA << 40 | flags << 32 | stream).to_bytes(9)


def sent_data(machine: H2Connection, stream: int, data: memoryview) -> list[bytes | memoryview]:
    """What to write for data that fits the windows.

    h2 makes the first frame, and so checks the stream's state. The others are only counted against
    its windows, which saves a sixth of the gateway's work on a download.
    """
    step = machine.max_outbound_frame_size
    machine.send_data(stream, data[:step])
    parts: list[bytes | memoryview] = [machine.data_to_send()]
    rest = data[step:]
    machine.outbound_flow_control_window -= len(rest)
    machine.streams[stream].outbound_flow_control_window -= len(rest)
    for at in range(0, len(rest), step):
        part = rest[at : at + step]
        parts += (_data_start(len(part), 0, stream), part)
    return parts


def machine(*, client: bool) -> H2Connection:
    """h2's state for the gateway's side of a connection, to be fed through `Frames`."""
    made = H2Connection(H2Configuration(client_side=client, header_encoding=None))
    values = {
        SettingCodes.ENABLE_PUSH: 0,
        SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
        SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD,
        SettingCodes.MAX_FRAME_SIZE: MAX_FRAME,
        SettingCodes.INITIAL_WINDOW_SIZE: WINDOW,
    }
    made.local_settings = Settings(client, values)
    made.decoder.max_header_list_size = MAX_HEAD
    made.max_inbound_frame_size = _MAX_JOINED + MAX_FRAME
    made.initiate_connection()
    return made


def fields(head: Iterable[tuple[bytes, bytes]]) -> tuple[dict[bytes, bytes], Headers]:
    """The pseudo-headers and the others. None can be read as more than one by an HTTP/1 server."""
    pseudo, others = {}, []
    for name, value in head:
        if not _TOKEN.fullmatch(name.removeprefix(b":")) or _BREAK.search(value):
            raise ValueError("not valid HTTP/2")
        if name.startswith(b":"):
            pseudo[name] = value
        else:
            others.append((name, value))
    return pseudo, Headers(others)


def request(head: Iterable[tuple[bytes, bytes]]) -> tuple[str, list[bytes], str, Headers]:
    """The method, each site that it names, the path, and the other headers."""
    pseudo, headers = fields(head)
    method, path = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
    if not _TOKEN.fullmatch(method):
        raise ValueError("not valid HTTP/2")
    tunnel = method.upper() == b"CONNECT" or b":protocol" in pseudo
    if tunnel or not re.fullmatch(rb"/[!-~]*|\*", path):
        raise ValueError("not a request for a path")
    sites = [pseudo[b":authority"]] if b":authority" in pseudo else []
    sites += (value for name, value in headers if name == b"host")
    if not sites:
        raise ValueError("HTTP names no valid site")
    return method.decode(), sites, path.decode(), headers.without(b"host")


def response(head: Iterable[tuple[bytes, bytes]]) -> tuple[int, Headers]:
    pseudo, headers = fields(head)
    if not re.fullmatch(rb"(?!101)[1-9]\d\d", status := pseudo.get(b":status", b"")):
        raise ValueError("not valid HTTP/2")
    return int(status), headers
