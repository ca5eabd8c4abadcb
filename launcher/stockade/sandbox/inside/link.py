"""Carries a starter's requests, answers and streams over one connection to a guest.

Each stream has a window of its own, so one that nobody reads holds up no other, and no signal.

The start of an input is only offered: it stays in its source until the command has read it. So
what the command leaves is still there for the next reader.
"""

import _socket
import _struct
import posix
import select

MESSAGE, _DATA, _TAKEN, _END, _UNWANTED, _OFFER = range(6)
_HEAD = _struct.Struct("!BII")  # the kind, the stream, and a length or a count
_WINDOW = 1 << 18
_BLOCK = 1 << 16
_MOST_UNSENT = 1 << 20
_MOST_OFFERED = 1 << 20  # an offer waits for its answer, which is too slow for a long input
_LOOK_SECONDS = 0.001, 0.05  # at an offer, first and at most: nothing tells of a read
_FIONREAD = 0x541B


class Ignoring:
    """Suppresses OSError, and those."""

    def __init__(self, *others: type[Exception]) -> None:
        self._kinds: tuple[type[Exception], ...] = (OSError, *others)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: object, __: object) -> bool:
        return isinstance(error, self._kinds)


def _new_socket(address: str) -> _socket.socket:
    new = _socket.socket(_socket.AF_INET6 if ":" in address else _socket.AF_INET)
    new.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)  # accepted ones inherit it
    return new


def dial(address: str, port: int) -> _socket.socket:
    (new := _new_socket(address)).connect((address, port))
    return new


def listen(address: str, port: int) -> _socket.socket:
    (new := _new_socket(address)).setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    new.bind((address, port))
    new.listen(1024)
    return new


def accept(listener: _socket.socket) -> _socket.socket:
    return _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]


class Stream:
    """A descriptor at this end. It is closed when both its directions are done."""

    def __init__(self, descriptor: int, *, reads: bool, writes: bool) -> None:
        self.descriptor, self.reads, self.writes = descriptor, reads, writes
        self.room = _WINDOW  # what the other end will still take
        self.unwritten = bytearray()
        self.ending = False
        self.moved = 0
        self.offered = 0  # read or written here, and not yet known to have reached the command
        self.takes_offer = False
        # A descriptor of the user's cannot be made non-blocking. This much never waits.
        self.most = select.PIPE_BUF if posix.get_blocking(descriptor) else _BLOCK

    def write(self, data: bytearray) -> int:
        return posix.write(self.descriptor, data)

    def resized(self) -> None:
        """Of a terminal."""

    def peek(self) -> bytes | None:
        """What `read` would give, where that can be had without taking it."""
        return None

    def skip(self, count: int) -> None:
        """Takes that much of what `peek` gave."""


class Link:
    """`most` is the longest message that the other end may send."""

    def __init__(self, peer: _socket.socket, most: int) -> None:
        peer.setblocking(False)
        self._peer, self._most = peer, max(most, _BLOCK)
        self._in, self._out = bytearray(), bytearray()
        self._patience = _LOOK_SECONDS[0]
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
        # Each read and write adds to what is sent, and the other end may grant room and not read.
        served = [s for _, s in streams if len(self._out) < _MOST_UNSENT]
        readers = [s.descriptor for s in served if s.reads and s.room and not s.offered]
        if any(s.takes_offer and s.offered for _, s in streams):
            self._patience = min(self._patience * 2, _LOOK_SECONDS[1])
            seconds = self._patience / 2
        writers = [s.descriptor for s in served if s.unwritten] + [peer] * self.sending
        readable, writable, _ = select.select([peer, *others, *readers], writers, [], seconds)
        for number, stream in streams:
            if stream.descriptor in writable:
                self._write(number, stream)
            if stream.descriptor in readable:
                self.read(number, stream)
        self.confirm()
        if peer in writable:
            del self._out[: self._peer.send(self._out)]
        if peer in readable:
            if not (data := self._peer.recv(_WINDOW)):
                raise ConnectionError
            self._in += data
        messages = self._parse()
        for number, stream in streams:
            if not stream.reads and not (stream.writes and (stream.unwritten or not stream.ending)):
                posix.close(self.streams.pop(number).descriptor)
        return [each for each in others if each in readable], messages

    def confirm(self) -> None:
        """Says how much of each offer has been read."""
        for number, stream in self.streams.items():
            if stream.takes_offer and stream.offered:
                import fcntl

                [left] = _struct.unpack("i", fcntl.ioctl(stream.descriptor, _FIONREAD, bytes(4)))
                if (taken := stream.offered - left) > 0:
                    self._out += _HEAD.pack(_TAKEN, number, taken)
                    stream.offered, self._patience = left, _LOOK_SECONDS[0]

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
            if kind == _TAKEN and stream.reads and stream.offered:
                stream.skip(min(size, stream.offered))
                stream.offered -= min(size, stream.offered)
            if kind in (_DATA, _OFFER) and stream.writes:
                stream.takes_offer = kind == _OFFER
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
            if stream.moved < _MOST_OFFERED and (data := stream.peek()):
                stream.offered = len(data)
            else:
                data = posix.read(stream.descriptor, min(stream.room, _BLOCK))
        except BlockingIOError:
            return False
        except OSError:  # a pty whose other end is closed
            data = b""
        stream.room -= len(data)
        stream.moved += len(data)
        kind = _OFFER if stream.offered else _DATA
        self.send(data, kind, number) if data else self.end(number, stream)
        return bool(data)

    def end(self, number: int, stream: Stream) -> None:
        """Read no more of it."""
        stream.reads = False
        self.send(b"", _END, number)

    def _write(self, number: int, stream: Stream) -> None:
        try:
            written = stream.write(stream.unwritten[: stream.most])
        except BlockingIOError:
            return
        except OSError:
            stream.writes = False
            stream.unwritten.clear()
            self.confirm()
            self.send(b"", _UNWANTED, number)
            return
        del stream.unwritten[:written]
        if stream.takes_offer:
            stream.offered += written
        else:
            self._out += _HEAD.pack(_TAKEN, number, written)
