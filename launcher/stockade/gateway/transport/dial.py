"""The gateway's effects on the host's network: resolving, asking the routing table, connecting."""

import binascii
import errno
import ipaddress
import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from functools import lru_cache

from stockade.gateway.messages import Headers
from stockade.host.upstream_proxy import Proxy
from stockade.policy.hosts import Address

_CONNECT_SECONDS = 30
_HEAD_START_MS = 250  # before the next address is tried as well (RFC 8305)
_RTM_NEWROUTE, _RTM_GETROUTE, _RTA_DST, _NLM_F_REQUEST = 24, 26, 1, 1
_RTN_UNICAST = 1


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def resolve(name: str) -> list[Address]:
    if name == "localhost":
        return [ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")]
    # As bytes, so that no IDNA step gets a second reading of the name.
    answers = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys([_address(answer[4][0]) for answer in answers]))


@lru_cache(256)
def _address(text: str) -> Address:
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def is_local(address: Address) -> bool:
    """Would the kernel deliver it here? Asked each time: laptops change networks during a run."""
    packed = address.packed
    route = struct.pack("BB10xHH", _family(address), 8 * len(packed), 4 + len(packed), _RTA_DST)
    header = struct.pack(
        "IHHII", 16 + len(route) + len(packed), _RTM_GETROUTE, _NLM_F_REQUEST, 0, 0
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(header + route + packed)
        reply = kernel.recv(4096)
    message_type, route_type = struct.unpack_from("4xH17xB", reply)
    # An error means that there is no route, and a local address always has one.
    return bool(message_type == _RTM_NEWROUTE and route_type != _RTN_UNICAST)


def connect(addresses: Sequence[Address], port: int) -> socket.socket:
    """The first address to answer, so that a broken IPv6 route costs a moment and no more."""
    waiting = list(addresses)
    attempts: dict[int, socket.socket] = {}
    poller = select.poll()
    deadline = time.monotonic() + _CONNECT_SECONDS
    failure = errno.ETIMEDOUT
    try:
        while (waiting or attempts) and time.monotonic() < deadline:
            if waiting:
                try:
                    attempt = _begin(waiting.pop(0), port)
                except OSError as error:
                    failure = error.errno or failure
                    continue
                attempts[attempt.fileno()] = attempt
                poller.register(attempt, select.POLLOUT)
            for descriptor, _ in poller.poll(_HEAD_START_MS):
                poller.unregister(descriptor)
                attempt = attempts.pop(descriptor)
                if not (code := attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    attempt.setblocking(True)
                    return attempt
                failure = code
                attempt.close()
    finally:
        for attempt in attempts.values():
            attempt.close()
    raise OSError(failure, os.strerror(failure))


def _begin(address: Address, port: int) -> socket.socket:
    attempt = socket.socket(_family(address), socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A tunnel may stay quiet for ever, so only this notices a server that has vanished.
    attempt.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if (code := attempt.connect_ex((str(address), port))) not in (0, errno.EINPROGRESS):
        attempt.close()
        raise OSError(code, os.strerror(code))
    return attempt


def proxy_login(proxy: Proxy) -> list[tuple[bytes, bytes]]:
    from urllib.parse import unquote_to_bytes

    user, _, password = proxy.login.partition(":")
    token = binascii.b2a_base64(unquote_to_bytes(f"{user}:{password}"), newline=False)
    return [(b"Proxy-Authorization", b"Basic " + token)] if proxy.login else []


def through(proxy: Proxy, authority: str | None) -> socket.socket:
    """A connection to an upstream proxy, or through it to a host that it resolves."""
    try:
        server = connect(resolve(proxy.host), proxy.port)
    except OSError as error:
        raise OSError(error.errno, f"the proxy {proxy.host}: {error.strerror}") from None
    try:
        if authority:
            _open_tunnel(server, proxy, authority.encode())
    except OSError:
        server.close()
        raise
    return server


def _open_tunnel(server: socket.socket, proxy: Proxy, authority: bytes) -> None:
    from stockade.gateway.protocols.http1 import RequestHead, Writer  # h11 is slow to import
    from stockade.gateway.transport.http1 import Reader

    headers = Headers([(b"Host", authority), *proxy_login(proxy)])
    request = RequestHead(b"CONNECT", authority, b"1.1", headers)
    server.settimeout(_CONNECT_SECONDS)
    server.sendall(Writer(request).head)
    try:
        # A byte at a time: what follows the head is the server's greeting.
        status = Reader(server, request).response(step=1).status
    except (ValueError, EOFError):
        status = 0
    server.settimeout(None)
    if status // 100 != 2:
        answer = status or "with no status"
        raise OSError(errno.ECONNREFUSED, f"the proxy {proxy.host} answered {answer}")
