"""HTTP/1.1 messages on a stream. h11 reads each head, and what is passed on is written anew."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import h11

from stockade.gateway.transport import relay
from stockade.gateway.transport.relay import Meter, Stream
from stockade.messages import in_ascii

_MAX_HEAD = 64 * 1024
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
# The gateway has acted on these, so without them the next hop would read another message.
_NEEDED = {b"host", b"content-length", b"transfer-encoding", b"content-encoding", b"upgrade"}

Header = tuple[bytes, bytes]


class Headers(tuple[Header, ...]):
    """In order, with names as they were written. Methods take names in lower case."""

    def get(self, name: bytes) -> bytes:
        return b", ".join(value for key, value in self if key.lower() == name)

    def without(self, *names: bytes) -> "Headers":
        return Headers(header for header in self if header[0].lower() not in names)

    def end_to_end(self) -> "Headers":
        """Without those for one connection, which `Connection` may name (RFC 9110, 7.6.1)."""
        named = {name.strip() for name in self.get(b"connection").lower().split(b",")}
        return self.without(*_HOP_BY_HOP, *(named - _NEEDED))

    def with_only(self, name: bytes, value: bytes) -> "Headers":
        return Headers((*self.without(name), (name.title(), value)))

    @property
    def chunked(self) -> bool:
        return bool(self.get(b"transfer-encoding"))  # h11 accepts no other


class Request(NamedTuple):
    method: bytes
    target: bytes
    version: bytes
    headers: Headers


class Response(NamedTuple):
    status: int
    reason: bytes
    version: bytes
    headers: Headers


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"its HTTP head is larger than {_MAX_HEAD // 1024} KiB")


class Answered(Exception):
    """The gateway answers a request itself, in a form that its client will show."""

    def __init__(self, content_type: str, body: bytes) -> None:
        self.content_type = content_type
        self.body = body


def head(first_line: bytes, headers: Iterable[Header], connection: bytes) -> bytes:
    lines = (b"%s: %s" % pair for pair in headers)
    return b"\r\n".join((first_line, *lines, b"Connection: " + connection, b"", b""))


def persists(message: Request | Response) -> bool:
    return message.version == b"1.1" and b"close" not in message.headers.get(b"connection").lower()


def framed(body: Iterable[bytes], chunked: bool) -> Iterator[bytes]:
    for piece in filter(None, body):
        yield b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece
    if chunked:
        yield b"0\r\n\r\n"


class Reader:
    """Reads one message. Anything malformed is a ValueError, and an early end an EOFError."""

    def __init__(self, stream: Stream, data: bytes, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self._stream = stream
        self._parser = h11.Connection(role, _MAX_HEAD)
        self._chunked = False
        self.left: int | None = 0  # of a body that is not chunked; None if it ends with the stream
        self.rest = b""  # read and not used
        self.begun = bool(data)
        self.has_body = False
        self.buffered = False  # all of the body arrived with the head
        if data:
            self._parser.receive_data(data)

    def _next(self, greeting: relay.Greeting | None = None) -> object:
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                data = greeting.read() if greeting else self._stream.recv(relay.CHUNK)
                if not data:
                    raise EOFError
                self.begun = True
                self._parser.receive_data(data)
        except h11.RemoteProtocolError as error:
            too_large = error.error_status_hint == 431
            raise TooLarge() if too_large else ValueError("not valid HTTP") from None
        return event

    def _frame(self, headers: Headers, default: int | None) -> None:
        length = headers.get(b"content-length")
        if length and headers.chunked:
            raise ValueError("the length of the message is ambiguous")
        self._chunked = headers.chunked
        self.left = 0 if self._chunked else int(length) if length else default
        self.rest = self._parser.trailing_data[0]
        self.has_body = self._chunked or self.left != 0
        self.buffered = not self._chunked and self.left is not None and self.left <= len(self.rest)

    def request(self, greeting: relay.Greeting) -> Request:
        event = self._next(greeting)
        assert isinstance(event, h11.Request)
        headers = Headers(event.headers.raw_items())
        if event.http_version != b"1.1" and (event.http_version != b"1.0" or headers.chunked):
            raise ValueError("not HTTP/1.1")
        self._frame(headers, 0)
        return Request(event.method, event.target, event.http_version, headers)

    def expect(self, request: Request) -> None:
        upgrade = [(b"upgrade", b"-")] if request.headers.get(b"upgrade") else []
        headers = [(b"host", b"-"), *upgrade]
        self._parser.send(h11.Request(method=request.method, target="/", headers=headers))
        self._bodiless = request.method == b"HEAD"

    def response(self) -> Response:
        event = self._next()
        assert isinstance(event, h11.Response | h11.InformationalResponse)
        headers, status = Headers(event.headers.raw_items()), event.status_code
        if self._bodiless or status < 200 or status in (204, 304):
            self._frame(Headers(), 0)
        else:
            self._frame(headers, None)
        return Response(status, event.reason, event.http_version, headers)

    def body(self) -> Iterator[bytes]:
        """Each piece as it arrives. Trailers are dropped."""
        if self._chunked:
            while isinstance(event := self._next(), h11.Data):
                yield bytes(event.data)
            self.rest = self._parser.trailing_data[0]
        while self.left != 0:
            data = self.rest or self._stream.recv(relay.CHUNK)
            if not data and self.left:
                raise EOFError
            if not data:
                return
            piece = data[: self.left]
            self.rest = data[len(piece) :]
            self.left = self.left and self.left - len(piece)
            yield piece

    def pass_body(self, sink: Stream, meter: Meter) -> None:
        """The body unchanged: between plain sockets, a long one never enters this process."""
        source = self._stream
        for piece in framed(self.body(), self._chunked):
            sink.sendall(piece)
            meter.count += len(piece)
            long = self.left is None or self.left > relay.CHUNK
            if long and isinstance(source, socket.socket) and isinstance(sink, socket.socket):
                moved = relay.splice(source, sink, meter, self.left or 2**63)
                self.left = self.left and self.left - moved


def answer(client: Stream, status: int, reason: str) -> None:
    """Stockade's own answer, which is the last on its connection."""
    # Most clients show only the status line of a failed CONNECT, so the reason is there too.
    text = "Stockade " + in_ascii(reason)
    last_answer(client, f"{status} {text[:1000]}", "text/plain", f"{text}\n".encode())


def last_answer(client: Stream, status: str, content_type: str, body: bytes) -> None:
    lines = f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
    client.sendall(f"{lines}Connection: close\r\n\r\n".encode() + body)
    client.shutdown(socket.SHUT_WR)
    # Closing on an unread upload would reset the connection before the client read the answer.
    rest = relay.Greeting(client)
    with suppress(EOFError):
        while True:
            rest.read()
