"""Connections that wait for a person's answer, under `unlisted: ask`."""

import threading
from collections import Counter
from collections.abc import Callable

_Place = tuple[str, int]
_MAX_WAITING = 256  # the rest of the gateway's threads stay free for allowed hosts


class Questions:
    """The connections that wait, by host and port."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._changed = threading.Condition()
        self._waiting: Counter[_Place] = Counter()
        self._refusals: Counter[_Place] = Counter()

    def wait(self, target: _Place, allowed: Callable[[], bool]) -> str | None:
        """None once a rule allows it; otherwise why it is refused."""
        with self._changed:
            if self._waiting.total() >= _MAX_WAITING:
                return "too many connections wait for an answer"
            before = self._refusals[target]
            self._waiting[target] += 1
            answered = self._changed.wait_for(
                lambda: allowed() or self._refusals[target] > before, self._seconds
            )
            self._waiting -= Counter([target])
        if allowed():
            return None
        return "the user refused it" if answered else f"nobody approved it in {self._seconds:g}s"

    def waiting(self) -> list[_Place]:
        with self._changed:
            return list(self._waiting)

    def reconsider(self, refused: _Place | None = None) -> None:
        with self._changed:
            self._refusals.update([refused] if refused else [])
            self._changed.notify_all()
