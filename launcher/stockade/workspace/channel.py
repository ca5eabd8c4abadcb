"""Messages to and from a live run's watcher, by a socket that no sandbox can see."""

import json
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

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


def _at(folder: str, use: Callable[[str], None]) -> None:
    descriptor = os.open(folder, os.O_PATH)
    try:
        use(f"/proc/self/fd/{descriptor}/{_NAME}")  # a socket's path may have only 107 bytes
    finally:
        os.close(descriptor)


def remove(folder: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, _NAME))


def listen(folder: str) -> socket.socket:
    remove(folder)  # of a run that was killed, and is now resumed
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    _at(folder, listener.bind)
    listener.listen()
    return listener


def connect(folder: str) -> Channel:
    """If no watcher listens, it is like one that has gone."""
    peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        _at(folder, peer.connect)
    except (FileNotFoundError, ConnectionError):
        peer.close()
        peer = socket.socketpair(type=socket.SOCK_SEQPACKET)[0]
    return Channel(peer)
