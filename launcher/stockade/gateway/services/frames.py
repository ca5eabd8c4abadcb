"""The answer to git/inside.py: a program's output, errors and exit status, on one connection."""

import socket

from stockade.messages import printable

_OUTPUT, _ERRORS, _STATUS = b"\1", b"\2", b"\3"


class Frames:
    """Each is its kind, its length in four bytes, and its data."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")

    def _send(self, kind: bytes, data: bytes) -> None:
        self._client.sendall(kind + len(data).to_bytes(4) + data)

    def output(self, data: bytes) -> None:
        self._send(_OUTPUT, data)

    def end(self, status: int = 0, words: str = "") -> None:
        lines = "".join(f"{printable(line)}\n" for line in words.splitlines())
        self._send(_ERRORS, lines.encode(errors="replace"))
        self._send(_STATUS, bytes([status]))
