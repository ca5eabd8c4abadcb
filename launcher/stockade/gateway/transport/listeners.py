"""The gateway's listeners. Some come and go while it runs."""

import select
import socket
from collections.abc import Callable, Iterator

from stockade.gateway.transport.netns import Endpoint


class Listeners:
    """The listening sockets, each with what a connection to it asks for."""

    def __init__(self) -> None:
        self._poller = select.epoll()
        self._open: dict[int, tuple[socket.socket, Endpoint]] = {}
        self._followed: dict[int, Callable[[int], None]] = {}

    def add(self, listeners: dict[socket.socket, Endpoint]) -> None:
        for listener, endpoint in listeners.items():
            listener.setblocking(False)
            self._open[listener.fileno()] = (listener, endpoint)
            self._poller.register(listener, select.EPOLLIN)

    def follow(self, descriptor: int, reader: Callable[[int], None]) -> None:
        """Have `ready` call the reader whenever something other than a socket is readable."""
        self._followed[descriptor] = reader
        self._poller.register(descriptor, select.EPOLLIN)

    def close(self, listener: socket.socket) -> None:
        self._poller.unregister(listener)
        del self._open[listener.fileno()]
        listener.close()

    def __contains__(self, place: tuple[str, int]) -> bool:
        return any(
            (endpoint.host, endpoint.port) == place for _, endpoint in list(self._open.values())
        )

    def ready(self, seconds: float | None) -> Iterator[tuple[socket.socket, Endpoint]]:
        for descriptor, _ in self._poller.poll(seconds):
            if found := self._open.get(descriptor):
                yield found
            elif descriptor in self._followed:
                self._followed[descriptor](descriptor)
