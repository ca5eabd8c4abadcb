"""Stands in for a starter, and passes everything on to a real one in the guest.

A descriptor cannot cross into a guest, so each becomes a stream of the link. From the guest it
takes only bytes for those streams, and answers.
"""

import marshal
import os
import socket
import termios
import tty
from contextlib import suppress
from typing import Any

from . import DOOR, FOR_STARTER, starter
from .link import Link, Stream

_LOOK_SECONDS = 0.05  # at the terminal's size: the signal goes to a session that this is not in
_MAX_ANSWERS = 100


def serve(requests: int, answers: int, environment: dict[bytes, bytes], folder: bytes) -> None:
    with suppress(OSError), socket.create_connection(DOOR) as peer:
        peer.sendall(FOR_STARTER)
        link = Link(peer, starter.ANSWER_BYTES)
        link.send(marshal.dumps((environment, folder)))
        _Proxy(link, socket.socket(fileno=requests), answers).serve()


class _Proxy:
    def __init__(self, link: Link, requests: socket.socket, answers: int) -> None:
        self._link, self._requests, self._answers = link, requests, answers
        self._next = 0
        self._terminal: int | None = None
        self._size = (0, 0)
        self._input: int | None = None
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
        return answer[:1] == b"%c" % starter.STARTED or not unwritten

    def _pass_answer(self, answer: bytes) -> bool:
        over = answer[:1] not in (b"%c" % kind for kind in _WHILE_NEEDED)
        for number in (self._input, self._terminal) if over else ():
            if number is not None and (stream := self._link.streams.get(number)) and stream.reads:
                self._link.end(number, stream)
        if len(answer) == starter.ANSWER_BYTES:
            with suppress(BrokenPipeError):
                os.write(self._answers, answer)
            return True
        os.close(self._answers)
        return False

    def _follow_size(self) -> None:
        stream = self._link.streams.get(self._terminal or 0)
        if stream and (size := termios.tcgetwinsize(stream.descriptor)) != self._size:
            self._size = size
            self._link.send(marshal.dumps(("size", self._terminal, size)))

    def _pass_request(self) -> bool:
        request, passed = starter.receive(self._requests)
        if request and request[0] == "start":
            *details, places, front = request[1:]
            request = ("start", *details, self._open(passed, places), front)
        self._link.send(marshal.dumps(request))
        for descriptor in passed:
            os.close(descriptor)
        return bool(request)

    def _open(self, passed: list[int], places: list[int | None]) -> list[Any]:
        """The number of each stream and of the terminal, and then the terminal's settings."""
        *streams, terminal = (None if n is None else passed[n] for n in places)
        self._terminal = self._input = settings = None
        if terminal is not None:
            self._size = termios.tcgetwinsize(terminal)
            settings = termios.tcgetattr(terminal), self._size
            tty.setraw(terminal, termios.TCSANOW)  # the guest's own does the editing
            self._terminal = self._add(terminal, reads=True, writes=True)
        numbers: list[int | None] = []
        for place, descriptor in enumerate(streams):
            if descriptor is None or os.path.samestat(os.fstat(descriptor), os.stat(os.devnull)):
                numbers.append(None)
            elif terminal is not None and os.path.sameopenfile(descriptor, terminal):
                numbers.append(self._terminal)
            elif place == 2 and streams[1] and os.path.sameopenfile(descriptor, streams[1]):
                numbers.append(numbers[1])
            else:
                numbers.append(self._add(descriptor, reads=not place, writes=bool(place)))
        self._input = numbers[0]
        return [*numbers, self._terminal, settings]

    def _add(self, descriptor: int, *, reads: bool, writes: bool) -> int:
        self._next += 1
        self._link.streams[self._next] = Stream(os.dup(descriptor), reads=reads, writes=writes)
        return self._next


_WHILE_NEEDED = (starter.READY, starter.STARTED, starter.STOPPED, starter.EXITED_LEAVING)
