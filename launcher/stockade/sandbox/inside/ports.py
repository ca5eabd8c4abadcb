"""Joins a virtual machine's loopback to the sandbox's, where the proxy and the ports are.

Each side tells the other which ports have listeners, and the other listens on those in their stead.
"""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from . import DOOR, FOR_PORTS, FOR_SERVER, OUTSIDE, READY

_LOOK_SECONDS = 0.25
_MAX_PORTS = 1024
_LOOPBACKS = ("127.0.0.1", "::1")
# As /proc spells 127.0.0.1, ::1, the first within IPv6, and any address.
_LOCAL = ("0100007F", f"{'0' * 24}01000000", f"{'0' * 16}FFFF00000100007F", "0" * 8, "0" * 32)
_LISTEN = "0A"


def _listening() -> set[int]:
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            for fields in map(str.split, list(file)[1:]):
                address, _, port = fields[1].partition(":")
                found |= {int(port, 16)} if fields[3] == _LISTEN and address in _LOCAL else set()
    return found


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(1 << 18):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def _join(client: socket.socket, dial: Callable[[], socket.socket]) -> None:
    with client, suppress(OSError, RuntimeError), dial() as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (back := threading.Thread(target=_copy, args=(server, client), daemon=True)).start()
        _copy(client, server)
        back.join()


class _Mirror:
    def __init__(self, dial: Callable[[int], socket.socket], always: Iterable[int] = ()) -> None:
        self._dial, self._always = dial, set(always)
        self._listeners: dict[socket.socket, int] = {}

    def _stand_in(self, ports: set[int]) -> None:
        for listener in [each for each, port in self._listeners.items() if port not in ports]:
            del self._listeners[listener]
            listener.close()
        for port in ports - set(self._listeners.values()):
            for address, family in zip(_LOOPBACKS, (socket.AF_INET, socket.AF_INET6), strict=True):
                with suppress(OSError, OverflowError):
                    made = socket.create_server((address, port), family=family, backlog=1024)
                    self._listeners[made] = port

    def serve(self, peer: socket.socket, on_joined: Callable[[], object] = lambda: None) -> None:
        """A line of ports is answered by an empty one, once they are listened on."""
        told, unread, due = None, b"", 0.0
        self._stand_in(self._always)
        while True:
            if time.monotonic() >= due:
                due = time.monotonic() + _LOOK_SECONDS
                if (ours := _listening() - set(self._listeners.values())) != told:
                    peer.sendall(b"= %s\n" % b" ".join(b"%d" % n for n in ours))
                    told = ours
            poller, by_number = select.poll(), {s.fileno(): s for s in (peer, *self._listeners)}
            for number in by_number:
                poller.register(number, select.POLLIN)
            ready = [by_number[number] for number, _ in poller.poll(_LOOK_SECONDS * 1000)]
            for listener in (each for each in ready if each is not peer):
                with suppress(OSError, RuntimeError):
                    arguments = listener.accept()[0], partial(self._dial, self._listeners[listener])
                    threading.Thread(target=_join, args=arguments, daemon=True).start()
            if peer in ready:
                if not (data := peer.recv(1 << 16)) or len(unread) > 1 << 20:
                    return
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    if not line:
                        on_joined()
                        on_joined = lambda: None  # noqa: E731
                        continue
                    words = (w for w in line.split()[1 : _MAX_PORTS + 1] if len(w) < 6)
                    self._stand_in(self._always | set(map(int, filter(bytes.isdigit, words))))
                    peer.sendall(b"\n")


def outside(published: list[int]) -> None:
    """Those are listened on from the start, so a server is reached as soon as it is up."""
    dialling = threading.Lock()  # QEMU's listener has a queue of one

    def dial(port: int) -> socket.socket:
        with dialling:
            server = socket.create_connection(DOOR)
            server.sendall(FOR_SERVER + port.to_bytes(2))
            if not server.recv(1):
                server.close()
                raise ConnectionRefusedError
        return server

    def joined() -> None:
        with suppress(BrokenPipeError):
            os.write(1, READY + b"\n")

    mirror = _Mirror(dial, published)
    while True:  # a `kill` in the guest can end its side
        with suppress(OSError), socket.create_connection(DOOR) as peer:
            peer.sendall(FOR_PORTS)
            mirror.serve(peer, joined)
        time.sleep(_LOOK_SECONDS)


def inside(peer: socket.socket) -> None:
    _Mirror(lambda port: socket.create_connection((OUTSIDE, port))).serve(peer)


def to_server(peer: socket.socket) -> None:
    port = int.from_bytes(peer.recv(2, socket.MSG_WAITALL))
    for address in _LOOPBACKS:
        with suppress(OSError):
            server = socket.create_connection((address, port))
            peer.sendall(b"!")
            _join(peer, lambda: server)  # noqa: B023
            return
