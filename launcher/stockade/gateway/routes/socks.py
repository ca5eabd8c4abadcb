"""SOCKS5 (RFC 1928): CONNECT without authentication. The parsers do no I/O."""

import ipaddress
import socket
from typing import NamedTuple

from stockade.gateway.admit import Admission, Refused, Unreachable
from stockade.gateway.routes import tunnel
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import relay

VERSION = b"\x05"
_CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4
_SUCCEEDED, _NOT_ALLOWED, _HOST_UNREACHABLE, _NOT_SUPPORTED = 0, 2, 4, 7
_UNKNOWN_ADDRESS = 8


class Request(NamedTuple):
    command: int
    host: str
    port: int
    rest: bytes


def parse_offer(data: bytes) -> tuple[bytes, bytes] | None:
    """The offered methods and what follows them, or None if more is needed."""
    if len(data) < 2 or len(data) < 2 + data[1]:
        return None
    return data[2 : 2 + data[1]], data[2 + data[1] :]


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


def _reply(code: int) -> bytes:
    return VERSION + bytes([code, 0, _IPV4]) + bytes(6)


def serve(
    client: socket.socket, greeting: relay.Greeting, data: bytes, admission: Admission
) -> None:
    while not (offer := parse_offer(data)):
        data += greeting.read()
    methods, data = offer
    if 0 not in methods:
        client.sendall(VERSION + b"\xff")
        return
    client.sendall(VERSION + b"\x00")
    try:
        while not (request := parse_request(data)):
            data += greeting.read()
    except ValueError:
        client.sendall(_reply(_UNKNOWN_ADDRESS))
        return
    if request.command != _CONNECT:
        decision = Decision(False, "SOCKS is for outgoing TCP only")
        admission.record("socks", request.host, request.port, decision)
        client.sendall(_reply(_NOT_SUPPORTED))
        return
    try:
        link = admission.connect("socks", request.host, request.port, client)
    except Refused:
        client.sendall(_reply(_NOT_ALLOWED))
    except Unreachable:
        client.sendall(_reply(_HOST_UNREACHABLE))
    else:
        with link:
            client.sendall(_reply(_SUCCEEDED))
            tunnel.serve(client, link, admission, request.rest)
