"""A probe, and the evidence that it yields."""

from collections.abc import Callable
from typing import Any, NamedTuple

PROCESSES = ("command", "grandchild")


class Probe(NamedTuple):
    """One thing to try inside, and what should come of it."""

    group: str
    subject: str
    expected: str
    action: tuple[Any, ...]  # a function of `inside`, and its arguments
    observe: Callable[[Any], str]  # from that function's result, once the sandbox has ended


class Evidence(NamedTuple):
    """What came of one probe."""

    group: str
    subject: str
    expected: str
    observed: dict[str, str]  # by each of PROCESSES, or from "outside"

    @property
    def ok(self) -> bool:
        return set(self.observed.values()) == {self.expected}

    @property
    def summary(self) -> str:
        if len(seen := set(self.observed.values())) == 1:
            return seen.pop()
        return ", ".join(f"{value} ({who})" for who, value in self.observed.items())
