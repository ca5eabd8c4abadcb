"""Stands in for a starter, and passes everything on to a real one in the guest.

A descriptor cannot cross into a guest, so each becomes a stream of the link. From the guest it
takes only bytes for those streams, and answers.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _stat
import marshal
import posix

from . import DOOR, FOR_STARTER, INPUT, starter
from .link import Ignoring, Link, Stream, dial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOOK_SECONDS = 0.05  # at the terminal's size: the signal goes to a session that this is not in
_MAX_ANSWERS = 100
_POSITION_BYTES = 8
_EXTPROC = 0o200000
_PEEK_BYTES = 1 << 16
_SEEK_SET, _SEEK_CUR = 0, 1


def serve(
    requests: int, answers: int, environment: dict[bytes, bytes], folder: bytes, first: bool
) -> None:
    """The first is for the run's own command. It waits out the boot, until an empty request."""
    caller = _socket.socket(fileno=requests)
    ignored = {n for n in _signal.valid_signals() if _signal.getsignal(n) == _signal.SIG_IGN}
    ignored -= {_signal.SIGPIPE, _signal.SIGXFSZ}  # Python's own doing
    if first:
        starter.receive(caller)
    with Ignoring():
        (peer := dial(*DOOR)).sendall(FOR_STARTER)
        link = Link(peer, starter.ANSWER_BYTES + _POSITION_BYTES)
        link.send(marshal.dumps((first, environment, folder, b"", ignored if first else ())))
        _Proxy(link, caller, answers).serve()


def _identity(file: int | str) -> tuple[int, int] | None:
    with Ignoring():
        return (found := posix.stat(file)).st_dev, found.st_ino
    return None


class _File(Stream):
    def peek(self) -> bytes:
        return posix.pread(self.descriptor, _PEEK_BYTES, posix.lseek(self.descriptor, 0, _SEEK_CUR))

    def skip(self, count: int) -> None:
        posix.lseek(self.descriptor, count, _SEEK_CUR)


class _Pipe(Stream):
    def peek(self) -> bytes:
        copy, copying = posix.pipe()
        try:
            count = starter.libc(
                "tee", self.descriptor, copying, _PEEK_BYTES, posix.SPLICE_F_NONBLOCK
            )
            return posix.read(copy, count)
        finally:
            posix.close(copy)
            posix.close(copying)

    def skip(self, count: int) -> None:
        """It does not wait, since another reader may have been there first."""
        with Ignoring(), open("/dev/null", "wb", buffering=0) as null:
            posix.splice(self.descriptor, null.fileno(), count, flags=posix.SPLICE_F_NONBLOCK)


class _Proxy:
    def __init__(self, link: Link, requests: _socket.socket, answers: int) -> None:
        self._link, self._requests, self._answers = link, requests, answers
        self._next = 0
        self._terminal: int | None = None
        self._size = (0, 0)
        self._input: int | None = None
        self._file: int | None = None  # an input that the guest opens for itself
        self._held: list[bytes] = []

    def serve(self) -> None:
        link, asking, answering = self._link, [self._requests.fileno()], True
        while answering or link.streams:
            seconds = None if self._terminal is None else _LOOK_SECONDS
            ready, answers = link.turn(asking, seconds)
            if ready and not self._pass_request():
                asking = []
            self._held += answers
            if len(self._held) > _MAX_ANSWERS:
                return
            while answering and self._held and self._is_due(self._held[0]):
                answering = self._pass_answer(self._held.pop(0))
            self._follow_size()

    def _is_due(self, answer: bytes) -> bool:
        """Output comes before the news of an end. But nobody reads it until the news of a start."""
        unwritten = any(stream.unwritten for stream in self._link.streams.values())
        return answer[:1] in (b"%c" % starter.STARTED, b"%c" % starter.BY_LINE) or not unwritten

    def _pass_answer(self, answer: bytes) -> bool:
        if answer[:1] == b"%c" % starter.BY_LINE:
            self._show_mode(by_line=any(answer[1:]))
            return True
        answer, position = answer[: starter.ANSWER_BYTES], answer[starter.ANSWER_BYTES :]
        if position and self._file is not None:
            with Ignoring(OverflowError):
                posix.lseek(self._file, int.from_bytes(position), _SEEK_SET)
        over = answer[:1] not in (b"%c" % kind for kind in _WHILE_NEEDED)
        for number in (self._input, self._terminal) if over else ():
            if number is not None and (stream := self._link.streams.get(number)) and stream.reads:
                self._link.end(number, stream)
        if len(answer) == starter.ANSWER_BYTES:
            with Ignoring():
                posix.write(self._answers, answer)
            return True
        posix.close(self._answers)
        return False

    def _show_mode(self, *, by_line: bool) -> None:
        """The launcher prints its hints only between lines."""
        if stream := self._link.streams.get(self._terminal or 0):
            import termios

            modes = termios.tcgetattr(stream.descriptor)
            modes[3] = modes[3] & ~_EXTPROC | _EXTPROC * by_line
            termios.tcsetattr(stream.descriptor, termios.TCSANOW, modes)

    def _follow_size(self) -> None:
        if stream := self._link.streams.get(self._terminal or 0):
            import termios

            if (size := termios.tcgetwinsize(stream.descriptor)) != self._size:
                self._size = size
                self._link.send(marshal.dumps(("size", self._terminal, size)))

    def _pass_request(self) -> bool:
        request, passed = starter.receive(self._requests)
        if request and request[0] == "start":
            *details, places, front = request[1:]
            request = ("start", *details, self._open(passed, places), front)
        self._link.send(marshal.dumps(request))
        for descriptor in passed:
            posix.close(descriptor)
        return bool(request)

    def _open(self, passed: list[int], places: list[int | None]) -> "list[Any]":
        """The number of each stream and of the terminal, its settings, and a file's position."""
        *streams, terminal = (None if n is None else passed[n] for n in places)
        self._terminal = self._input = settings = position = None
        if terminal is not None:
            import termios
            import tty

            self._size = termios.tcgetwinsize(terminal)
            settings = termios.tcgetattr(terminal), self._size
            tty.setraw(terminal, termios.TCSANOW)  # the guest's own does the editing
            self._terminal = self._add(terminal, reads=True, writes=True)
        numbers: list[int | None] = []
        for place, descriptor in enumerate(streams):
            if descriptor is None or _identity(descriptor) == _identity("/dev/null"):
                numbers.append(None)
            elif not place and _identity(descriptor) == _identity(INPUT):
                self._file, position = posix.dup(descriptor), posix.lseek(descriptor, 0, _SEEK_CUR)
                numbers.append(None)
            elif terminal is not None and _identity(descriptor) == _identity(terminal):
                numbers.append(self._terminal)
            elif place == 2 and streams[1] and _identity(descriptor) == _identity(streams[1]):
                numbers.append(numbers[1])
            else:
                numbers.append(self._add(descriptor, reads=not place, writes=bool(place)))
        self._input = numbers[0]
        return [*numbers, self._terminal, settings, position]

    def _add(self, descriptor: int, *, reads: bool, writes: bool) -> int:
        self._next += 1
        inputs = {_stat.S_IFREG: _File, _stat.S_IFIFO: _Pipe} if reads else {}
        kind = inputs.get(_stat.S_IFMT(posix.fstat(descriptor).st_mode), Stream)
        self._link.streams[self._next] = kind(posix.dup(descriptor), reads=reads, writes=writes)
        return self._next


_WHILE_NEEDED = (
    starter.READY,
    starter.STARTED,
    starter.STOPPED,
    starter.EXITED_LEAVING,
    starter.OUT_OF_MEMORY,
)
