"""Messages to and from a live run's watcher, by a socket that no sandbox can see."""

import json
import socket
from contextlib import suppress

from stockade.linux import rpc
from stockade.typed import Any

_NAME = "watcher"


class Channel:
    """One connection. A message is a list that starts with a word."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self.descriptor = peer.fileno()

    def send(self, *message: object) -> None:
        """It never waits: the other side may be suspended, or gone."""
        with suppress(ConnectionError, BlockingIOError):
            self._peer.send(json.dumps(message).encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def receive(self) -> list[Any]:
        """Empty once the other side has gone."""
        with suppress(ConnectionError):
            return list(json.loads(self._peer.recv(1 << 18) or b"[]"))
        return []

    def close(self) -> None:
        self._peer.close()


def remove(folder: str) -> None:
    rpc.remove(f"{folder}/{_NAME}")


def listen(folder: str) -> socket.socket:
    return rpc.listen(f"{folder}/{_NAME}", socket.SOCK_SEQPACKET)


def connect(folder: str) -> Channel:
    """If no watcher listens, it is like one that has gone."""
    try:
        return Channel(rpc.connect(f"{folder}/{_NAME}", socket.SOCK_SEQPACKET))
    except (FileNotFoundError, ConnectionError):
        return Channel(socket.socketpair(type=socket.SOCK_SEQPACKET)[0])
