"""A starter, as a process outside the sandbox holds it. The other side is inside/starter.py."""

import errno
import os
import select
import signal
import socket
from collections.abc import Mapping, Sequence

from stockade.sandbox.inside import starter
from stockade.typed import NamedTuple

ANSWER_SECONDS = 30


class Order(NamedTuple):
    """A command to start. A stream that is None is the sandbox's /dev/null."""

    argv: Sequence[str]
    streams: Sequence[int | None]
    variables: Mapping[str, str] = {}  # on top of the sandbox's own
    folder: str = ""  # from where the run started
    job: str = "run"  # or `read` or `write`, of the file `argv[0]`, through the one stream
    terminal: int | None = None


class Starter:
    """It owns the two descriptors."""

    session = 0  # inside

    def __init__(self, requests: int, answers: int) -> None:
        self._requests = socket.socket(fileno=requests)
        self._requests.settimeout(ANSWER_SECONDS)
        self.answers = open(answers, "rb", 0)  # noqa: SIM115
        os.set_blocking(answers, False)
        self._poller = select.poll()  # not select(), which fails past 1,023 descriptors
        self._poller.register(answers, select.POLLIN)

    def send(self, *message: object, descriptors: Sequence[int] = ()) -> None:
        starter.send(self._requests, message, descriptors)

    def start(self, order: Order, front: bool) -> None:
        wanted = (*order.streams, order.terminal)
        passed = [each for each in {*wanted} if each is not None]
        places = [None if each is None else passed.index(each) for each in wanted]
        variables = {os.fsencode(n): os.fsencode(value) for n, value in order.variables.items()}
        argv, folder = list(map(os.fsencode, order.argv)), os.fsencode(order.folder)
        self.send("start", order.job, argv, variables, folder, places, front, descriptors=passed)

    def tell(self, *message: object) -> None:
        """A short message, which is lost if the starter has gone or does not read."""
        self._requests.setblocking(False)
        try:
            self.send(*message)
        except OSError:
            pass
        finally:
            self._requests.settimeout(ANSWER_SECONDS)

    def receive(self, seconds: float) -> tuple[int, int] | None:
        """None if nothing has come in that time. Once it has gone, the kind is 0."""
        if not self._poller.poll(seconds * 1000):
            return None
        if (data := self.answers.read(starter.ANSWER_BYTES)) is None:
            return None
        return (data[0], int.from_bytes(data[1:])) if len(data) == starter.ANSWER_BYTES else (0, 0)

    def close(self) -> None:
        self._requests.close()
        self.answers.close()

    __del__ = close


class StartedJob:
    """A starter's command, as job control sees it."""

    _front = False
    _stopped: int | None = None

    def _tell(self, *message: object) -> None:
        raise NotImplementedError

    def bring_to_foreground(self) -> None:
        self._front = True
        self._tell("foreground")

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        if number == signal.SIGCONT:
            self._stopped = None
        self._tell("signal", int(number), to_group)

    def stopped_by(self) -> int | None:
        return self._stopped


def status_for(code: int) -> int:
    """Of a command that failed to start with that errno, as a shell has it."""
    return 127 if code == errno.ENOENT else 126
