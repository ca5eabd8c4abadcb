"""What a person sees while a graph runs. All that an agent prints is escaped, after its name.

A large fleet is told of by numbers, and by its failures. A terminal also gets a live panel.
"""

import os
import sys
import termios
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TextIO

from stockade.graph.check.document import Graph
from stockade.graph.execute.runner import Status
from stockade.messages import printable
from stockade.run import handoffs
from stockade.state import graphs
from stockade.state.runs import Record

Closing = Callable[[Record, Callable[..., None], bool], None]  # the last: is it of a fleet?
MANY = 10  # a fleet of more agents than this is large
_TOLD_IN_FULL = 3  # of the agents of a large fleet about which there is the same to say
_LAST_LINES = 10
_PANEL_LINES, _BAR, _DRAW_SECONDS = 8, 20, 0.1
_SETTLED = ("done", "failed", "skipped")
_WORDS = (*_SETTLED, "interrupted", "running", "retrying", "waiting", "pending")


def _in_words(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[word]} {word}" for word in _WORDS if counts[word])


class Progress:
    """The runner's Observer for a terminal or a log."""

    def __init__(self, stream: TextIO, graph: Graph, closing: Closing) -> None:
        self._stream, self._agents, self._closing = stream, graph.agents, closing
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._words = dict.fromkeys(graph.agents, "pending")
        self._counts = {entry: Counter(pending=len(a)) for entry, a in graph.by_entry().items()}
        self._running: dict[str, float] = {}
        self._said: Counter[tuple[str, str]] = Counter()
        self._in_full: set[str] = set()
        self._drawn, self._drawn_at = 0, 0.0

    def _erase(self) -> str:
        """The cursor rests on the panel's last line."""
        above, self._drawn = self._drawn - 1, 0
        return "" if above < 0 else "\r" + f"\x1b[{above}A" * bool(above) + "\x1b[J"

    def write(self, lines: Iterable[str] = ()) -> None:
        """In place of the panel, which the next refresh draws again."""
        text = "".join(f"{printable(line)}\n" for line in lines)
        print(self._erase() + text, end="", file=self._stream, flush=True)

    def _is_large(self, agent: str) -> bool:
        return self._agents[agent].among > MANY

    def _tell(self, agent: str, message: str, *details: str) -> bool:
        if self._is_large(agent):
            self._said[key := (self._agents[agent].entry, message)] += 1
            if self._said[key] > _TOLD_IN_FULL:
                return False
        self.write([f"{agent}: {message}", *(f"{agent}:   {detail}" for detail in details)])
        return True

    def changed(self, agent: str, status: Status) -> None:
        counts = self._counts[entry := self._agents[agent].entry]
        counts[self._words[agent]] -= 1
        counts[status.word] += 1
        self._words[agent] = status.word
        self._running.pop(agent, None)
        if status.word == "running":
            self._running[agent] = time.monotonic()
        first, *rest = status.detail.split("\n")
        if not (large := self._is_large(agent)) or status.word not in ("running", "done"):
            told = self._tell(agent, f"{status.word}: {first}" if first else status.word, *rest)
            if told and large and status.word == "failed":
                self._in_full.add(agent)
        if large and status.word in _SETTLED:
            settled, total = sum(counts[word] for word in _SETTLED), counts.total()
            new_tenth = settled * 10 // total > (settled - 1) * 10 // total
            if settled == total or (new_tenth and not self._live):
                self.write([f"{entry}: {_in_words(counts)}"])

    def printed(self, agent: str, lines: list[str]) -> None:
        if not self._is_large(agent):
            self._quote(agent, lines)

    def _quote(self, agent: str, lines: list[str]) -> None:
        self.write(f"{agent} | {line.expandtabs()}" for line in lines)

    def ended(self, agent: str, record: Record) -> None:
        if agent in self._in_full and (lines := graphs.kept_output(record)):
            self._quote(agent, lines[-_LAST_LINES:])
            self.write([f"{agent}:   output: {graphs.output_path(record)}"])

        def tell(*lines: str) -> None:
            self._tell(agent, *lines)

        self._closing(record, tell, self._agents[agent].item is not None)

    def close(self) -> None:
        more = {key: n - _TOLD_IN_FULL for key, n in self._said.items() if n > _TOLD_IN_FULL}
        self.write(f"{entry}, {n} more times: {text}" for (entry, text), n in more.items())

    def refresh(self) -> None:
        now = time.monotonic()
        if not self._live or (self._drawn and now < self._drawn_at + _DRAW_SECONDS):
            return
        width, height = os.get_terminal_size(self._stream.fileno())
        fleets = [self._bar(e, counts) for e, counts in self._counts.items() if counts.total() > 1]
        running = (f"{name} {now - since:.0f}s" for name, since in self._running.items())
        total = f"[{_in_words(sum(self._counts.values(), Counter()))}] {', '.join(running)}"
        room = max(0, min(_PANEL_LINES, (height or 24) - 2))
        lines = [printable(line)[: (width or 80) - 1] for line in (*fleets[:room], total)]
        # With wrapping off, a wide character cannot add a line that the next erase would miss.
        panel = "\x1b[?7l" + "\n".join(lines) + "\x1b[?7h"
        print(self._erase() + panel, end="", file=self._stream, flush=True)
        self._drawn, self._drawn_at = len(lines), now

    def _bar(self, entry: str, counts: Counter[str]) -> str:
        filled = _BAR * sum(counts[word] for word in _SETTLED) // counts.total()
        return f"{'#' * filled:.<{_BAR}} {entry}: {_in_words(counts)}"

    def ask(self, handoff: graphs.Handoff) -> bool | None:
        if not (sys.stdin.isatty() and self._stream.isatty()):
            return None
        self.write(handoffs.lines(handoff))
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys pressed earlier answer nothing
        print("  Approve? yes, no or later [later]: ", end="", file=self._stream, flush=True)
        answer = sys.stdin.readline().strip().lower()
        return {"y": True, "yes": True, "n": False, "no": False}.get(answer)
