"""What a client's first bytes say: which protocol, and in TLS which site. No I/O."""

import re

MAX_BYTES = 64 * 1024
POSTGRES_TLS = b"\0\0\0\x08\x04\xd2\x16\x2f"  # asks for TLS, whose hello comes next
HTTP2 = b"PRI * HTTP/2"
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME, _PROTOCOLS = 22, 1, 0, 16
_RECORDS = range(20, 25)
_METHODS = rb"GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS"
# Looser than any server's reading, so that no request passes for another protocol.
_BLANKS = b" \t\r\v\f\x1c\x1d\x1e\x1f\x85\xa0"
_SPACE = b"[%s]" % _BLANKS
_REQUEST = re.compile(rb"(?i)[!-~]++%s++(?:https?://|[^\n]*?%sHTTP/)" % (_SPACE, _SPACE))
_UNFINISHED_REQUEST = re.compile(rb"(?:%s) /[^\n]*\Z" % _METHODS)


def is_tls(data: bytes, *, web: bool) -> bool:
    """Servers skip some records before a hello, and some accept any version in one.

    Other protocols can begin with those bytes by chance, but not on the web's ports.
    """
    return data[0] in _RECORDS and (web or data[1:2] in (b"", b"\3"))


def is_http(data: bytes) -> bool:
    data = data.lstrip(_BLANKS + b"\n")
    return bool(_REQUEST.match(data) or _UNFINISHED_REQUEST.match(data))


class FirstLine:
    """Watches a stream that did not begin as HTTP, in case it is a request sent in pieces."""

    def __init__(self) -> None:
        self._line: bytes | None = b""

    def is_http(self, data: bytes) -> bool:
        if self._line is None:
            return False
        line, end, _ = (self._line + data).lstrip(_BLANKS + b"\n").partition(b"\n")
        # Squeezed and not dropped, so that padding cannot push a part of it out of sight.
        line = re.sub(_SPACE + b"+", b" ", re.sub(rb"\A[!-~]+", b"A", line))
        self._line = None if end else line if len(line) < 64 else line[:16] + b"\0" + line[-16:]
        return bool(_REQUEST.match(line))


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise ValueError("a field is longer than what holds it")
        return self._data[self._at - size : self._at]

    def vector(self, width: int) -> bytes:
        return self.take(int.from_bytes(self.take(width)))


def is_http2_server(data: bytes) -> bool:
    """One may send its SETTINGS frame before the client has said anything."""
    return data[:1] == b"\0" and data[3:9] == b"\4\0\0\0\0\0"


def server_names(data: bytes) -> list[str] | None:
    """Every name in a TLS ClientHello (RFC 8446), or None if more is needed."""
    return _listed(data, _SERVER_NAME, skipped=1, width=2)


def protocols(data: bytes) -> list[str] | None:
    """Those that the hello offers to speak (RFC 7301)."""
    return _listed(data, _PROTOCOLS, skipped=0, width=1)


def _listed(data: bytes, extension: int, *, skipped: int, width: int) -> list[str] | None:
    message, at = bytearray(), 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        header = data[at : at + 5]
        size = int.from_bytes(header[3:])
        if at + size > MAX_BYTES or (header and header[0] != _HANDSHAKE):
            raise ValueError("not a TLS hello of a usual size")
        if len(header) < 5 or len(data) < at + 5 + size:
            return None
        message += data[at + 5 : at + 5 + size]
        at += 5 + size
    if message[0] != _CLIENT_HELLO:
        raise ValueError("not a TLS hello")
    hello = _Cursor(_Cursor(bytes(message[1:])).vector(3))
    hello.take(34)  # version and random
    for each in (1, 2, 1):  # session, ciphers and compression
        hello.vector(each)
    extensions = _Cursor(hello.vector(2) if hello else b"")
    names = []
    while extensions:
        kind, body = int.from_bytes(extensions.take(2)), extensions.vector(2)
        entries = _Cursor(_Cursor(body).vector(2) if kind == extension else b"")
        while entries:
            entries.take(skipped)
            names.append(entries.vector(width).decode("latin-1"))
    return names
