"""Requests and responses as plain data: HTTP's meaning (RFC 9110), in no version's wire format."""

from collections.abc import Iterable

from stockade.typed import NamedTuple


class Headers(tuple[tuple[bytes, bytes], ...]):
    """In order, with names as they were written. Methods take names in lower case."""

    def get(self, name: bytes) -> bytes:
        return b", ".join([value for key, value in self if key.lower() == name])

    def without(self, *names: bytes) -> "Headers":
        return Headers([header for header in self if header[0].lower() not in names])

    def with_only(self, name: bytes, value: bytes) -> "Headers":
        return Headers((*self.without(name), (name.title(), value)))


class Request(NamedTuple):
    """A request. Its body can be read once, and has no known length without Content-Length."""

    method: str
    authority: bytes
    path: str  # with the query
    headers: Headers
    body: Iterable[bytes] | None = None
    websocket: bool = False  # it asks to become one


class Response(NamedTuple):
    """A response, with a body like a request's."""

    status: int
    reason: bytes
    headers: Headers
    body: Iterable[bytes] | None = None
