"""A starter, as a process outside the sandbox holds it. The other side is inside/starter.py."""

import os
import select
import socket
from collections.abc import Sequence

from stockade.sandbox.inside import starter

ANSWER_SECONDS = 30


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
