"""HTTP/1 messages (RFC 9112), read and written by h11. What is passed on is written anew."""

from collections.abc import Iterable, Iterator

import h11

from stockade.gateway.messages import Headers
from stockade.typed import NamedTuple

CHUNKED = (b"Transfer-Encoding", b"chunked")
_MAX_HEAD = 64 * 1024
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
# The gateway has acted on these, so without them the next hop would read another message.
_NEEDED = {b"host", b"content-length", b"transfer-encoding", b"content-encoding", b"upgrade"}


class RequestHead(NamedTuple):
    """A request's first line and headers."""

    method: bytes
    target: bytes
    version: bytes
    headers: Headers


class ResponseHead(NamedTuple):
    """A response's first line and headers."""

    status: int
    reason: bytes
    version: bytes
    headers: Headers


class TooLarge(ValueError):
    """A head is over the limit."""


def end_to_end(headers: Headers) -> Headers:
    """Without those for one connection, which `Connection` may name (RFC 9110, 7.6.1)."""
    named = {name.strip() for name in headers.get(b"connection").lower().split(b",")}
    return headers.without(*_HOP_BY_HOP, *(named - _NEEDED))


def is_chunked(headers: Headers) -> bool:
    return bool(headers.get(b"transfer-encoding"))  # h11 accepts no other


def is_delimited(headers: Headers) -> bool:
    """Does a body end before its connection does?"""
    return is_chunked(headers) or bool(headers.get(b"content-length"))


def persists(head: RequestHead | ResponseHead) -> bool:
    return head.version == b"1.1" and b"close" not in head.headers.get(b"connection").lower()


class Parser:
    """Reads one message. Anything malformed is a ValueError, and an early end an EOFError."""

    def __init__(self, answering: RequestHead | None = None) -> None:
        """For a request or, given one, for the responses to it."""
        self._h11 = h11.Connection(h11.CLIENT if answering else h11.SERVER, _MAX_HEAD)
        self._method = answering and answering.method
        if answering:
            upgrade = [(b"upgrade", b"-")] if answering.headers.get(b"upgrade") else []
            headers = [(b"host", b"-"), *upgrade]
            self._h11.send(h11.Request(method=answering.method, target="/", headers=headers))
        # A body that is not chunked is counted here, as h11 cannot be told of spliced bytes.
        # Through h11, a plain download in scripts/bench runs at 0.36 of the rate.
        self.left: int | None = 0  # None if it ends with the stream
        self.rest = b""  # fed and not used
        self.chunked = self.has_body = False
        self.buffered = False  # all of the body arrived with the head

    def feed(self, data: bytes) -> None:
        """Give b"" when the stream has ended."""
        if not data and self.left is not None:
            raise EOFError
        if not data:
            self.left = 0
        elif self.left != 0:
            self.rest += data
        else:
            self._h11.receive_data(data)

    def _next(self) -> object:
        try:
            return self._h11.next_event()
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise TooLarge(f"its HTTP head is larger than {_MAX_HEAD // 1024} KiB") from None
            raise ValueError("not valid HTTP") from None

    def _begin_body(self, headers: Headers, default: int | None) -> None:
        length, self.chunked = headers.get(b"content-length"), is_chunked(headers)
        if length and self.chunked:
            raise ValueError("the length of the message is ambiguous")
        self.left = 0 if self.chunked else int(length) if length else default
        self.rest = self._h11.trailing_data[0]
        self.has_body = self.chunked or self.left != 0
        self.buffered = not self.chunked and self.left is not None and self.left <= len(self.rest)

    def request(self) -> RequestHead | None:
        """None if more is needed, here and below."""
        if not isinstance(event := self._next(), h11.Request):
            return None
        headers, version = Headers(event.headers.raw_items()), event.http_version
        if version != b"1.1" and (version != b"1.0" or is_chunked(headers)):
            raise ValueError("not HTTP/1.1")
        self._begin_body(headers, 0)
        return RequestHead(event.method, event.target, version, headers)

    def response(self) -> ResponseHead | None:
        if not isinstance(event := self._next(), h11.Response | h11.InformationalResponse):
            return None
        headers, status = Headers(event.headers.raw_items()), event.status_code
        if self._method in (b"HEAD", b"CONNECT") or status < 200 or status in (204, 304):
            self._begin_body(Headers(), 0)
        else:
            self._begin_body(headers, None)
        return ResponseHead(status, event.reason, event.http_version, headers)

    def data(self) -> bytes | None:
        """The next part of the body, or b"" at its end. Trailers are dropped."""
        if self.chunked:
            if isinstance(event := self._next(), h11.EndOfMessage):
                self.rest, self.chunked = self._h11.trailing_data[0], False
                return b""
            return bytes(event.data) if isinstance(event, h11.Data) else None
        if self.left != 0 and not self.rest:
            return None
        data = self.rest[: self.left]
        self.rest = self.rest[len(data) :]
        self.skip(len(data))
        return data

    def skip(self, size: int) -> None:
        """Count bytes of a body that is not chunked as read."""
        self.left = self.left and self.left - size


def relayed(head: RequestHead | ResponseHead) -> bytes:
    """As Writer would, in a tenth of the time. Only for text that h11 has parsed, and constants."""
    if isinstance(head, RequestHead):
        first = b"%s %s HTTP/%s\r\n" % (head.method, head.target, head.version)
    else:
        first = b"HTTP/%s %d %s\r\n" % (head.version, head.status, head.reason)
    headers = sorted(head.headers, key=lambda header: header[0].lower() != b"host")
    return b"".join((first, *(b"%s: %s\r\n" % header for header in headers), b"\r\n"))


class Writer:
    """Writes one message: its `head`, then its `body`. h11 holds the body to the head's length."""

    def __init__(self, head: RequestHead | ResponseHead, method: bytes = b"GET") -> None:
        """A response is given the method that it answers."""
        try:
            self.head = self._begin(head, method)
        except h11.LocalProtocolError:
            raise ValueError("not valid HTTP") from None  # its words could quote a credential

    def _begin(self, head: RequestHead | ResponseHead, method: bytes) -> bytes:
        headers = list(head.headers)
        event: h11.Event
        if isinstance(head, RequestHead):
            self._h11 = h11.Connection(h11.CLIENT)
            event = h11.Request(method=head.method, target=head.target, headers=headers)
            line = b" HTTP/%s\r\n"
        else:
            # Not the parser's connection, which another thread may be reading an upload with.
            self._h11 = h11.Connection(h11.SERVER)
            if head.status < 200 or method in (b"HEAD", b"CONNECT"):  # h11 frames these by request
                self._h11.receive_data(method + b" / HTTP/1.1\r\nHost: -\r\nUpgrade: -\r\n\r\n")
                self._h11.next_event()
            # Told of a 1.1 client, h11 would chunk every body that has no length.
            self._h11.their_http_version = b"1.1" if is_chunked(head.headers) else b"1.0"
            kind = h11.InformationalResponse if head.status < 200 else h11.Response
            event = kind(status_code=head.status, reason=head.reason, headers=headers)
            line = b"HTTP/%s "
        # h11 writes only 1.1, but the two ends must see each other's version.
        return self._h11.send(event).replace(line % b"1.1", line % head.version, 1)

    def body(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        for part in filter(None, parts):
            yield self._h11.send(h11.Data(part))
        if end := self._h11.send(h11.EndOfMessage()):
            yield end
