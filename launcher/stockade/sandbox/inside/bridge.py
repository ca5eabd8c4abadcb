"""The guest's end of a link. It forks a starter, and gives it pipes and a pty for the streams."""

import marshal
import os
import signal
import socket
import termios
import time
from contextlib import suppress
from typing import Any

from . import starter
from .link import Link, Stream

_MOST_AFTER_THE_END = 1 << 20  # more than a pipe holds, so the rest is from what was left behind


def serve(peer: socket.socket) -> None:
    link, messages = Link(peer, 1 << 30), list[bytes]()
    while not messages:
        messages = link.turn([], None)[1]
    (requests, requested), (answers, answering) = socket.socketpair(), os.pipe()
    if not os.fork():
        try:
            starter.serve(requested.detach(), answering, *marshal.loads(messages[0]))
        finally:
            os._exit(0)
    requested.close()
    os.close(answering)
    _Bridge(link, requests, answers).serve()


class _Bridge:
    def __init__(self, link: Link, requests: socket.socket, answers: int) -> None:
        self._link, self._requests, self._answers = link, requests, answers
        self._held: bytes | None = None  # an answer that waits for the output before it
        self._owed: dict[int, int] = {}

    def serve(self) -> None:
        """Until the other end closes the link."""
        link, listening = self._link, [self._answers]
        while True:
            ready, requests = link.turn(listening * (self._held is None), None)
            for request in requests:
                with suppress(ConnectionError):  # the answers tell of the starter's end
                    self._obey(marshal.loads(request))
            if ready:
                self._held = os.read(self._answers, starter.ANSWER_BYTES)
                listening *= bool(self._held)
                self._owed = {n: s.moved + _MOST_AFTER_THE_END for n, s in link.streams.items()}
            if self._held is not None and self._drained():
                link.send(self._held)
                self._held = None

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

    def _obey(self, request: tuple[Any, ...]) -> None:
        match request:
            case []:
                self._requests.shutdown(socket.SHUT_WR)
            case ["size", number, size]:
                if stream := self._link.streams.get(number):
                    termios.tcsetwinsize(stream.descriptor, size)
            case ["end all"]:
                if not os.fork():
                    _end_all()
            case ["start", *details, (*numbers, settings), front]:
                ends = self._open(numbers, settings)
                places = [None if n is None else list(ends).index(n) for n in numbers]
                starter.send(self._requests, ("start", *details, places, front), [*ends.values()])
                for descriptor in ends.values():
                    os.close(descriptor)
            case _:
                starter.send(self._requests, request)

    def _open(self, numbers: list[int | None], settings: Any) -> dict[int, int]:
        """The command's end of each stream."""
        ends = {}
        for place, number in reversed(list(enumerate(numbers))):
            if number is None or number in ends:
                continue
            if place == 3:
                ours, ends[number] = os.openpty()
                termios.tcsetattr(ends[number], termios.TCSANOW, settings[0])
                termios.tcsetwinsize(ours, settings[1])
            else:
                ours, ends[number] = os.pipe()[:: 1 if place else -1]
            os.set_blocking(ours, False)
            self._link.streams[number] = Stream(ours, reads=bool(place), writes=place in (0, 3))
        return ends


def _end_all() -> None:
    """For an idle guest. Once only Stockade's own processes are left, its starters go too."""

    def others() -> bool:
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{name}/comm") as file:
                if not file.read().startswith("stockade-"):
                    return True
        return False

    try:
        for number in (signal.SIGTERM, signal.SIGCONT):
            os.kill(-1, number)
        while others():
            time.sleep(0.05)
        time.sleep(0.2)  # for their statuses to arrive
        os.kill(-1, signal.SIGKILL)
    finally:
        os._exit(0)
