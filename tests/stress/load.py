"""Clients for use inside a sandbox."""

import resource
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import cache

PROXY = ("127.0.0.1", 61080)
ROUTES = ("connect", "socks", "direct")
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def pause(word="ready"):
    """Lets the test look from outside."""
    print(word, flush=True)
    input()


def read_head(peer):
    head = b""
    while b"\r\n\r\n" not in head and (data := peer.recv(4096)):
        head += data
    return head


def ask(host, port):
    """A connection to the proxy, and its answer to CONNECT."""
    peer = socket.create_connection(PROXY, 60)
    peer.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    return peer, read_head(peer)


def connect(route, host, port):
    if route == "direct":
        return socket.create_connection((host, port), 60)
    if route == "connect":
        peer, answer = ask(host, port)
        assert answer.startswith(b"HTTP/1.1 200"), answer
        return peer
    peer = socket.create_connection(PROXY, 60)
    peer.sendall(b"\5\1\0\5\1\0\3%c%s%s" % (len(host), host.encode(), port.to_bytes(2)))
    with peer.makefile("rb") as answer:
        assert answer.read(12).startswith(b"\5\0\5\0")
    return peer


def get(peer, target="/empty"):
    peer.sendall(f"GET {target} HTTP/1.1\r\nHost: api.test\r\n\r\n".encode())
    answer = read_head(peer)
    assert answer.startswith(b"HTTP/1.1 200"), answer


@cache
def _context():
    return ssl.create_default_context()


def secured(peer):
    return _context().wrap_socket(peer, server_hostname="api.test")


def refused(host):
    peer, answer = ask(host, 443)
    peer.close()
    assert answer.startswith(b"HTTP/1.1 403"), answer


def hundred_requests(number):
    """Half on new connections, over every route, and half on open ones."""
    for turn in range(48):
        with connect(ROUTES[turn % 3], "api.test", 80) if turn % 4 else plain() as peer:
            get(peer, "http://api.test/empty")
    with connect(ROUTES[number % 3], "api.test", 80) as peer:
        for _ in range(25):
            get(peer)
    with secured(connect(ROUTES[number % 3], "api.test", 443)) as peer:
        for _ in range(25):
            get(peer)
    refused(f"name{number}.test")
    refused("other.test")


def plain():
    return socket.create_connection(PROXY, 60)


def each(job, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(job, items))
