"""The gateway's listeners. Some come and go while it runs."""

import select
import socket
from collections.abc import Iterator

from stockade.gateway.transport.netns import Endpoint


class Listeners:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._open: dict[int, tuple[socket.socket, Endpoint]] = {}

    def add(self, doors: dict[socket.socket, Endpoint]) -> None:
        for listener, door in doors.items():
            listener.setblocking(False)
            self._open[listener.fileno()] = (listener, door)
            self._poller.register(listener, select.EPOLLIN)

    def close(self, listener: socket.socket) -> None:
        self._poller.unregister(listener)
        del self._open[listener.fileno()]
        listener.close()

    def __contains__(self, place: tuple[str, int]) -> bool:
        return any((door.host, door.port) == place for _, door in list(self._open.values()))

    def ready(self, seconds: float | None) -> Iterator[tuple[socket.socket, Endpoint]]:
        for descriptor, _ in self._poller.poll(seconds):
            if found := self._open.get(descriptor):
                yield found
