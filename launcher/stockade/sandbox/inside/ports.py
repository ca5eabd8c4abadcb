"""Joins a virtual machine's loopback to the sandbox's, where the proxy and the ports are.

Each side tells the other which ports have listeners, and the other listens on those in their stead.
"""

import _socket
import _thread
import posix
import select
import time

from . import DOOR, FOR_PORTS, FOR_SERVER, OUTSIDE, READY, link, starter
from .link import Ignoring

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_LOOK_SECONDS = 0.25
_DNS = 53
_MAX_PORTS = 1024
_LOOPBACKS = ("127.0.0.1", "::1")
# As /proc spells 127.0.0.1, ::1, the first within IPv6, and any address.
_LOCAL = ("0100007F", f"{'0' * 24}01000000", f"{'0' * 16}FFFF00000100007F", "0" * 8, "0" * 32)
_LISTEN = "0A"


def sockets() -> list[list[str]]:
    """The kernel's row for each TCP socket."""
    rows: list[list[str]] = []
    for table in ("tcp", "tcp6"):
        with Ignoring(), open(f"/proc/net/{table}", "rb", buffering=0) as file:
            rows += map(str.split, file.read().decode().splitlines()[1:])
    return rows


def _listening() -> set[int]:
    places = (row[1].partition(":") for row in sockets() if row[3] == _LISTEN)
    return {int(port, 16) for address, _, port in places if address in _LOCAL}


def _copy(source: _socket.socket, sink: _socket.socket) -> None:
    try:
        while data := source.recv(1 << 18):
            sink.sendall(data)
        sink.shutdown(_socket.SHUT_WR)
    except OSError:
        for each in (source, sink):
            with Ignoring():
                each.shutdown(_socket.SHUT_RDWR)


def _join(client: _socket.socket, dial: "Callable[[int], _socket.socket]", port: int) -> None:
    """Both are closed as their last reference goes."""

    def copy_back() -> None:
        _copy(server, client)
        copying.release()

    with Ignoring(RuntimeError):
        server, copying = dial(port), _thread.allocate_lock()
        copying.acquire()
        _thread.start_new_thread(copy_back, ())
        _copy(client, server)
        copying.acquire()


class _Mirror:
    def __init__(
        self, dial: "Callable[[int], _socket.socket]", always: "Iterable[int]" = ()
    ) -> None:
        self._dial, self._always = dial, set(always)
        self._listeners: dict[_socket.socket, int] = {}

    def _stand_in(self, ports: set[int]) -> None:
        for listener in [each for each, port in self._listeners.items() if port not in ports]:
            del self._listeners[listener]
            listener.close()
        for port in ports - set(self._listeners.values()):
            for address in _LOOPBACKS:
                with Ignoring(OverflowError):
                    self._listeners[link.listen(address, port)] = port

    def serve(self, peer: _socket.socket, on_joined: "Callable[[], object]" = lambda: None) -> None:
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
                with Ignoring(RuntimeError):
                    port = self._listeners[listener]
                    _thread.start_new_thread(_join, (link.accept(listener), self._dial, port))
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


def outside(requests: int, published: list[int]) -> None:
    """Those are listened on from the start, so a server is reached as soon as it is up."""
    dialling = _thread.allocate_lock()  # QEMU's listener has a queue of one

    def dial(port: int) -> _socket.socket:
        with dialling:
            server = link.dial(*DOOR)
            server.sendall(FOR_SERVER + port.to_bytes(2))
            if not server.recv(1):
                server.close()
                raise ConnectionRefusedError
        return server

    def joined() -> None:
        with Ignoring():
            posix.write(1, READY + b"\n")

    mirror = _Mirror(dial, published)
    starter.receive(_socket.socket(fileno=requests))  # the guest has booted
    while True:  # a `kill` in the guest can end its side
        with Ignoring():
            (peer := link.dial(*DOOR)).sendall(FOR_PORTS)
            mirror.serve(peer, joined)
        time.sleep(_LOOK_SECONDS)


def _relay_lookups(asked: _socket.socket) -> None:
    (gateway := _socket.socket(type=_socket.SOCK_DGRAM)).connect((OUTSIDE, _DNS))
    askers = {}  # by the query's number
    while True:
        ready = select.select([asked, gateway], [], [])[0]
        with Ignoring(KeyError):
            if asked in ready:
                query, asker = asked.recvfrom(1 << 16)
                askers[query[:2]] = asker
                gateway.send(query)
            if gateway in ready:
                asked.sendto(answer := gateway.recv(1 << 16), askers[answer[:2]])


def inside(peer: _socket.socket) -> None:
    named = False
    with Ignoring(), open("/etc/resolv.conf", "rb", buffering=0) as file:
        named = b"nameserver" in file.read()
    if not named:  # so the C library asks at the loopback
        with Ignoring():
            (asked := _socket.socket(type=_socket.SOCK_DGRAM)).bind((_LOOPBACKS[0], _DNS))
            _thread.start_new_thread(_relay_lookups, (asked,))
    _Mirror(lambda port: link.dial(OUTSIDE, port)).serve(peer)


def to_server(peer: _socket.socket) -> None:
    port = int.from_bytes(peer.recv(2, _socket.MSG_WAITALL))
    for address in _LOOPBACKS:
        with Ignoring():
            server = link.dial(address, port)
            peer.sendall(b"!")
            _join(peer, lambda _: server, port)  # noqa: B023
            return
