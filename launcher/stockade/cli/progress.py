"""What a person sees while a graph runs. All that an agent prints is escaped, after its name."""

import os
import sys
import termios
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TextIO

from stockade.graph.execute.runner import Status
from stockade.messages import printable
from stockade.run import handoffs
from stockade.state.graphs import Handoff
from stockade.state.runs import Record

Closing = Callable[[Record, Callable[..., None]], None]


class Progress:
    """The runner's Observer for a terminal or a log."""

    def __init__(self, stream: TextIO, closing: Closing) -> None:
        self._stream = stream
        self._closing = closing
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._started: dict[str, float] = {}

    def write(self, lines: Iterable[str] = ()) -> None:
        """In place of the status line, which the next refresh draws again."""
        text = "".join(f"{printable(line)}\n" for line in lines)
        print("\r\x1b[K" * self._live + text, end="", file=self._stream, flush=True)

    def _tell(self, agent: str, message: str, *details: str) -> None:
        self.write([f"{agent}: {message}", *(f"{agent}:   {detail}" for detail in details)])

    def changed(self, agent: str, status: Status) -> None:
        self._started[agent] = time.monotonic()
        first, *rest = status.detail.split("\n")
        self._tell(agent, f"{status.word}: {first}" if first else status.word, *rest)

    def printed(self, agent: str, lines: list[str]) -> None:
        self.write(f"{agent} | {line.expandtabs()}" for line in lines)

    def ended(self, agent: str, record: Record) -> None:
        self._closing(record, lambda *lines: self._tell(agent, *lines))

    def refresh(self, statuses: Mapping[str, Status]) -> None:
        if not self._live:
            return
        counts = Counter(status.word for status in statuses.values())
        running = (
            f"{name} {time.monotonic() - self._started[name]:.0f}s"
            for name, status in statuses.items()
            if status.word == "running"
        )
        line = f"[{', '.join(f'{n} {word}' for word, n in counts.items())}] {', '.join(running)}"
        width = os.get_terminal_size(self._stream.fileno()).columns or 80
        print(f"\r\x1b[K{printable(line)[: width - 1]}", end="", file=self._stream, flush=True)

    def ask(self, handoff: Handoff) -> bool | None:
        if not (sys.stdin.isatty() and self._stream.isatty()):
            return None
        self.write(handoffs.lines(handoff))
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys pressed earlier answer nothing
        print("  Approve? yes, no or later [later]: ", end="", file=self._stream, flush=True)
        answer = sys.stdin.readline().strip().lower()
        return {"y": True, "yes": True, "n": False, "no": False}.get(answer)
