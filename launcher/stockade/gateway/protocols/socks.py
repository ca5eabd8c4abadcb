"""CONNECT in SOCKS5 (RFC 1928 and 1929), SOCKS4 and SOCKS4a."""

import ipaddress

from stockade.typed import NamedTuple

VERSION, VERSION_4 = b"\x05", b"\x04"
NO_AUTHENTICATION, PASSWORD, NO_METHOD = b"\x00", b"\x02", b"\xff"
LOGGED_IN = b"\x01\x00"
_MAX_REQUEST_4 = 8 + 2 * 256
CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4
SUCCEEDED, NOT_ALLOWED, HOST_UNREACHABLE, NOT_SUPPORTED, UNKNOWN_ADDRESS = 0, 2, 4, 7, 8


class Request(NamedTuple):
    """What a client asks for, and the bytes that came after it."""

    command: int
    host: str
    port: int
    rest: bytes


def parse_offer(data: bytes) -> tuple[bytes, bytes] | None:
    """The offered methods and what follows them, or None if more is needed."""
    if len(data) < 2 or len(data) < 2 + data[1]:
        return None
    return data[2 : 2 + data[1]], data[2 + data[1] :]


def after_login(data: bytes) -> bytes | None:
    """What follows a user's name and password, or None if more is needed."""
    if len(data) < 2 or len(data) < 3 + data[1]:
        return None
    end = 3 + data[1] + data[2 + data[1]]
    return data[end:] if len(data) >= end else None


def parse_request_4(data: bytes) -> Request | None:
    """In SOCKS4a, an address of 0.0.0.x says that a name follows the user's."""
    named = data[4:7] == bytes(3)
    *texts, rest = data[8:].split(b"\0", 1 + named)
    if len(texts) <= named:
        if len(data) > _MAX_REQUEST_4:
            raise ValueError("not a SOCKS4 request")
        return None
    host = texts[1].decode("latin-1") if named else str(ipaddress.ip_address(data[4:8]))
    return Request(data[1], host, int.from_bytes(data[2:4]), rest)


def reply_4(code: int) -> bytes:
    return bytes([0, 90 if code == SUCCEEDED else 91]) + bytes(6)


def parse_request(data: bytes) -> Request | None:
    if len(data) < 5:
        return None
    if data[:1] != VERSION or data[2] or data[3] not in (_IPV4, _NAME, _IPV6):
        raise ValueError("not a SOCKS5 request")
    end = {_IPV4: 8, _NAME: 5 + data[4], _IPV6: 20}[data[3]]
    if len(data) < end + 2:
        return None
    if data[3] == _NAME:
        host = data[5:end].decode("latin-1")
    else:
        host = str(ipaddress.ip_address(data[4:end]))
    return Request(data[1], host, int.from_bytes(data[end : end + 2]), data[end + 2 :])


def reply(code: int) -> bytes:
    return VERSION + bytes([code, 0, _IPV4]) + bytes(6)
