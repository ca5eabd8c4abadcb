"""Moves bytes between two sockets, with no time limit and each direction closing on its own."""

import socket
import threading
import time
from contextlib import suppress

CHUNK = 256 * 1024
_REQUEST_SECONDS = 30


class Greeting:
    """Reads the start of a connection. One time limit covers it all, so dripping gains nothing."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._deadline = time.monotonic() + _REQUEST_SECONDS

    def read(self) -> bytes:
        self._client.settimeout(max(0.001, self._deadline - time.monotonic()))
        data = self._client.recv(16384)
        self._client.settimeout(None)
        if not data:
            raise EOFError
        return data


def abort(*sockets: socket.socket) -> None:
    """Wake whichever thread still waits on them."""
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(CHUNK):
            try:
                sink.sendall(data)
            except OSError:
                # The sink has stopped reading, but its last words may still be on their way back.
                source.shutdown(socket.SHUT_RD)
                return
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        abort(source, sink)


def tunnel(client: socket.socket, server: socket.socket, early: bytes = b"") -> None:
    if early:
        server.sendall(early)
    upload = threading.Thread(target=copy, args=(client, server), daemon=True)
    upload.start()
    copy(server, client)
    upload.join()
