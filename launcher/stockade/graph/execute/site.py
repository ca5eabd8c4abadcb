"""Where agents run: on this machine or on a cluster. The runner knows no more of either."""

from collections.abc import Mapping
from typing import Protocol

from stockade.errors import StockadeError
from stockade.state.runs import Record


class Refused(StockadeError):
    """A failure that another try must not override: a check's refusal, or `stockade stop`."""


class Attempt(Protocol):
    """One try at one agent. Its record is a run of this machine's, wherever it ran."""

    record: Record
    ended: bool

    def poll(self) -> list[str]:
        """Go on without waiting. Returns the lines that it has printed since the last call."""

    def stop(self, *, at_once: bool) -> None:
        """Ask it to end. May be called again."""

    def result(self) -> str:
        """Once it has ended. Raises the reason if there is none."""

    def close(self) -> None: ...


class Site(Protocol):
    """Starts attempts, each with a plan that has just been checked again."""

    jobs: int  # how many it is given at a time

    def start(self, name: str, inputs: Mapping[str, str]) -> Attempt: ...

    def wait(self, seconds: float) -> None:
        """Until one of its attempts may have something new."""
