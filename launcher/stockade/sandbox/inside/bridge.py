"""The guest's end of a link. It forks a starter, and gives it pipes and a pty for the streams."""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import time

from . import DOOR, INPUT, ports, starter
from .link import Ignoring, Link, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_AFTER_THE_END = 1 << 20  # more than a pipe holds, so the rest is from what was left behind
_SEEK_SET, _SEEK_CUR = 0, 1
_BEFORE_THE_END = [b"%c" % kind for kind in (starter.READY, starter.STARTED, starter.STOPPED)]
_LOOK_SECONDS = 0.1  # at the terminal's mode
_STALL_SECONDS, _DRAIN_SECONDS = 2, 20
# FIN_WAIT1, CLOSE_WAIT, LAST_ACK and CLOSING. Behind those, `ports` may still hold data.
_CLOSING = ("04", "08", "09", "0B")


def serve(peer: _socket.socket, gvisor: bool) -> None:
    posix.setsid()
    link, messages = Link(peer, 1 << 30), list[bytes]()
    while not messages:
        messages = link.turn([], None)[1]
    first, *details = marshal.loads(messages[0])
    (requests, requested), (answers, answering) = _socket.socketpair(), posix.pipe()
    if not posix.fork():
        try:
            starter.serve(requested.detach(), answering, *details)
        finally:
            posix._exit(0)
    requested.close()
    posix.close(answering)
    _Bridge(link, requests, answers, gvisor, ends_machine=first and not gvisor).serve()


class _GvisorsTerminal(Stream):
    """Its pty takes a key such as Ctrl-C as both a signal and input, in any mode, and never
    sends SIGWINCH. So the starter sends the signals, and the pty is kept from seeing such keys.
    """

    def __init__(self, master: int, requests: _socket.socket) -> None:
        super().__init__(master, reads=True, writes=True)
        self._requests = requests

    def resized(self) -> None:
        starter.send(self._requests, ("signal front", _signal.SIGWINCH))

    def write(self, data: bytearray) -> int:
        import termios

        keys = {termios.VINTR: _signal.SIGINT, termios.VQUIT: _signal.SIGQUIT}
        keys[termios.VSUSP] = _signal.SIGTSTP
        *modes, characters = termios.tcgetattr(self.descriptor)
        signals = {ord(characters[place]): number for place, number in keys.items()}
        if plain := next((n for n, key in enumerate(data) if key in signals), len(data)):
            return super().write(data[:plain])
        if data[0] and modes[3] & termios.ISIG:
            starter.send(self._requests, ("signal front", signals[data[0]]))
            return 1
        others = [bytes([data[0] ^ 1]) if n in keys else c for n, c in enumerate(characters)]
        termios.tcsetattr(self.descriptor, termios.TCSANOW, [*modes, others])
        try:
            return super().write(data[:1])
        finally:  # its reader may have changed the modes already
            *modes, now = termios.tcgetattr(self.descriptor)
            kept = [characters[n] if n in keys and c == others[n] else c for n, c in enumerate(now)]
            termios.tcsetattr(self.descriptor, termios.TCSANOW, [*modes, kept])


class _Bridge:
    def __init__(
        self, link: Link, requests: _socket.socket, answers: int, gvisor: bool, ends_machine: bool
    ) -> None:
        self._gvisor, self._ends_machine = gvisor, ends_machine
        self._link, self._requests, self._answers = link, requests, answers
        self._held: bytes | None = None  # an answer that waits for the output before it
        self._terminal, self._by_line = 0, False
        self._owed: dict[int, int] = {}
        self._file: int | None = None  # the command's input, whose position follows each answer

    def serve(self) -> None:
        """Until the other end closes the link."""
        link, listening = self._link, [self._answers]
        while True:
            seconds = _LOOK_SECONDS if self._terminal in link.streams else None
            ready, requests = link.turn(listening * (self._held is None), seconds)
            for request in requests:
                try:
                    self._obey(marshal.loads(request))
                except ConnectionError:
                    continue  # the answers tell of the starter's end
            self._follow_mode()
            if ready:
                self._held = posix.read(self._answers, starter.ANSWER_BYTES)
                listening *= bool(self._held)
                self._owed = {n: s.moved + _MOST_AFTER_THE_END for n, s in link.streams.items()}
            if self._held is not None and self._drained():
                link.confirm()
                if self._ends_machine and self._held[:1] not in _BEFORE_THE_END:
                    posix.sync()  # of files that are still mapped
                    _let_connections_drain()
                    link.send(bytes([starter.OUT_OF_MEMORY]) + _killed_for_memory().to_bytes(4))
                if self._held and self._file is not None:
                    self._held += posix.lseek(self._file, 0, _SEEK_CUR).to_bytes(8)
                link.send(self._held)
                self._held = None

    def _follow_mode(self) -> None:
        if stream := self._link.streams.get(self._terminal):
            import termios

            by_line = bool(termios.tcgetattr(stream.descriptor)[3] & termios.ICANON)
            if by_line != self._by_line:
                self._by_line = by_line
                self._link.send(bytes([starter.BY_LINE]) + by_line.to_bytes(4))

    def _drained(self) -> bool:
        for number, until in list(self._owed.items()):
            stream = self._link.streams.get(number)
            while stream and stream.reads and stream.moved < until:
                if not stream.room:
                    return self._held is not None and self._held[:1] == b"%c" % starter.STARTED
                if not self._link.read(number, stream):
                    break
            del self._owed[number]
        return True

    def _obey(self, request: "tuple[Any, ...]") -> None:
        match request:
            case []:
                self._requests.shutdown(_socket.SHUT_WR)
            case ["size", number, size]:
                import termios

                if stream := self._link.streams.get(number):
                    termios.tcsetwinsize(stream.descriptor, size)
                    stream.resized()
            case ["end all"]:
                _end_all()  # this starter retires too, and the news of that ends the run
            case ["start", *details, (*numbers, settings, position), front]:
                ends = self._open(numbers, settings)
                if position is not None:
                    self._file, numbers[0] = posix.open(INPUT, posix.O_RDONLY), 0
                    posix.lseek(self._file, position, _SEEK_SET)
                    ends[0] = posix.dup(self._file)
                places = [None if n is None else list(ends).index(n) for n in numbers]
                starter.send(self._requests, ("start", *details, places, front), [*ends.values()])
                for descriptor in ends.values():
                    posix.close(descriptor)
            case _:
                starter.send(self._requests, request)

    def _open(self, numbers: list[int | None], settings: "Any") -> dict[int, int]:
        """The command's end of each stream."""
        ends = {}
        for place, number in reversed(list(enumerate(numbers))):
            if number is None or number in ends:
                continue
            if place == 3:
                import termios

                self._terminal = number
                ours, ends[number] = posix.openpty()
                termios.tcsetattr(ends[number], termios.TCSANOW, settings[0])
                termios.tcsetwinsize(ours, settings[1])
            else:
                ours, ends[number] = posix.pipe()[:: 1 if place else -1]
            posix.set_blocking(ours, False)
            self._link.streams[number] = (
                _GvisorsTerminal(ours, self._requests)
                if place == 3 and self._gvisor
                else Stream(ours, reads=bool(place), writes=place in (0, 3))
            )
        return ends


def _let_connections_drain() -> None:
    """What a command has sent is lost with the machine, unless it has left."""
    last, changed = [""], time.monotonic()
    deadline = changed + _DRAIN_SECONDS
    while time.monotonic() < min(changed + _STALL_SECONDS, deadline):
        rows = (row for row in ports.sockets() if not row[1].endswith(f":{DOOR[1]:04X}"))
        if not (queues := [row[4] for row in rows if row[4].strip("0:") or row[3] in _CLOSING]):
            return
        if queues != last:
            last, changed = queues, time.monotonic()
        time.sleep(0.02)


def _killed_for_memory() -> int:
    with open("/proc/vmstat", "rb", buffering=0) as file:
        return int(file.read().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)


def _end_all() -> None:
    """For an idle guest. Returns when each starter has retired, and its bridge has said so."""
    with Ignoring():
        for number in (_signal.SIGTERM, _signal.SIGCONT):
            posix.kill(-1, number)
    while True:
        found = starter.processes()
        sessions = {fields[3] for fields in found.values() if fields[0] != b"Z"}
        if sessions <= {b"0", found[1][3], found[posix.getpid()][3]}:  # the kernel's, and ours
            return
        time.sleep(0.05)
