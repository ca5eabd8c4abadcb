"""Carries a starter's requests, answers and streams over one connection to a guest.

Each stream has a window of its own, so one that nobody reads holds up no other, and no signal.
"""

import os
import select
import socket
import struct

MESSAGE, _DATA, _TAKEN, _END, _UNWANTED = range(5)
_HEAD = struct.Struct("!BII")  # the kind, the stream, and a length or a count
_WINDOW = 1 << 18
_BLOCK = 1 << 16


class Stream:
    """A descriptor at this end. It is closed when both its directions are done."""

    def __init__(self, descriptor: int, *, reads: bool, writes: bool) -> None:
        self.descriptor, self.reads, self.writes = descriptor, reads, writes
        self.room = _WINDOW  # what the other end will still take
        self.unwritten = bytearray()
        self.ending = False
        self.moved = 0
        # A descriptor of the user's cannot be made non-blocking. This much never waits.
        self.most = select.PIPE_BUF if os.get_blocking(descriptor) else _BLOCK


class Link:
    """`most` is the longest message that the other end may send."""

    def __init__(self, peer: socket.socket, most: int) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.setblocking(False)
        self._peer, self._most = peer, max(most, _BLOCK)
        self._in, self._out = bytearray(), bytearray()
        self.streams: dict[int, Stream] = {}

    @property
    def sending(self) -> bool:
        return bool(self._out)

    def send(self, data: bytes, kind: int = MESSAGE, number: int = 0) -> None:
        self._out += _HEAD.pack(kind, number, len(data)) + data

    def turn(self, others: list[int], seconds: float | None) -> tuple[list[int], list[bytes]]:
        """Returns the others that are readable, and messages. Raises OSError once it is broken.

        It stops at a message, since what follows may be for a stream that the message opens.
        """
        if messages := self._parse():
            return [], messages
        peer, streams = self._peer.fileno(), list(self.streams.items())
        readers = [s.descriptor for _, s in streams if s.reads and s.room]
        writers = [s.descriptor for _, s in streams if s.unwritten] + [peer] * self.sending
        readable, writable, _ = select.select([peer, *others, *readers], writers, [], seconds)
        for number, stream in streams:
            if stream.descriptor in writable:
                self._write(number, stream)
            if stream.descriptor in readable:
                self.read(number, stream)
        if peer in writable:
            del self._out[: self._peer.send(self._out)]
        if peer in readable:
            if not (data := self._peer.recv(_WINDOW)):
                raise ConnectionError
            self._in += data
        messages = self._parse()
        for number, stream in streams:
            if not stream.reads and not (stream.writes and (stream.unwritten or not stream.ending)):
                os.close(self.streams.pop(number).descriptor)
        return [each for each in others if each in readable], messages

    def _parse(self) -> list[bytes]:
        while len(self._in) >= _HEAD.size:
            kind, number, size = _HEAD.unpack_from(self._in)
            length = 0 if kind == _TAKEN else size
            if length > self._most:
                raise ConnectionError
            if len(self._in) < (end := _HEAD.size + length):
                break
            data = bytes(self._in[_HEAD.size : end])
            del self._in[:end]
            if kind == MESSAGE:
                return [data]
            if not (stream := self.streams.get(number)):
                continue
            if kind == _DATA and stream.writes:
                stream.unwritten += data
                if len(stream.unwritten) > _WINDOW:
                    raise ConnectionError
            stream.room = min(_WINDOW, stream.room + size * (kind == _TAKEN))
            stream.ending |= kind == _END
            stream.reads &= kind != _UNWANTED
        return []

    def read(self, number: int, stream: Stream) -> bool:
        """Returns whether there was data."""
        try:
            data = os.read(stream.descriptor, min(stream.room, _BLOCK))
        except BlockingIOError:
            return False
        except OSError:  # a pty whose other end is closed
            data = b""
        stream.room -= len(data)
        stream.moved += len(data)
        self.send(data, _DATA, number) if data else self.end(number, stream)
        return bool(data)

    def end(self, number: int, stream: Stream) -> None:
        """Read no more of it."""
        stream.reads = False
        self.send(b"", _END, number)

    def _write(self, number: int, stream: Stream) -> None:
        try:
            written = os.write(stream.descriptor, stream.unwritten[: stream.most])
        except BlockingIOError:
            return
        except OSError:
            stream.writes = False
            stream.unwritten.clear()
            self.send(b"", _UNWANTED, number)
            return
        del stream.unwritten[:written]
        self._out += _HEAD.pack(_TAKEN, number, written)
