"""A thread for each job. One that is done waits a little, since handing over is cheaper."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_LINGER_SECONDS = 0.5


class Workers:
    """No job ever waits for another, and no thread keeps the process from ending."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle: list[None] = []  # one for each thread that no job is meant for

    def start(self, job: Callable[[], None]) -> None:
        """Raises RuntimeError if the machine allows no more threads."""
        if not self._reserve():
            threading.Thread(target=self._work, daemon=True).start()
        self._jobs.put(job)

    def _reserve(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_LINGER_SECONDS)()
                self._idle.append(None)
            except Empty:
                if self._reserve():
                    return
