"""The file in which the sandbox reads why something was refused, and what the user can do.

It says only what the sandbox could find out by trying. So it never tells which of the host's
ports are in use.
"""

import os
import threading
import time
from collections import deque
from contextlib import suppress

from stockade.gateway.notes import REFUSALS_HEAD, Notes
from stockade.gateway.rules.decide import ALLOW_FLAG
from stockade.messages import printable
from stockade.policy.hosts import join_port
from stockade.policy.model import Managed
from stockade.state import events

MAX_BYTES = 64 * 1024
_KEPT, _MAX_LINE = 25, 600  # when it is full it starts again, with about half as much at most
_REPEAT_SECONDS = 5
_THEIRS = "only the administrator can change that"


class Refusals:
    """Writes from any thread. A failure to write ends nothing: the audit log is the record."""

    def __init__(self, notes: Notes, managed: Managed) -> None:
        self._notes, self.managed = notes, managed
        self._lock = threading.Lock()
        self._latest: deque[tuple[tuple[str, ...], float, bytes]] = deque(maxlen=_KEPT)
        self._size = len(REFUSALS_HEAD)

    def remedy(self, key: str, arguments: str) -> str:
        """What to tell the user to do, where `stockade allow` adds to that key."""
        return self.managed.forbids(key) or f"the user can run: {self._notes.allow} {arguments}"

    def note(self, event: events.Event) -> None:
        if isinstance(event, events.Decided) and event.decision == events.DENY:
            what = join_port(event.host, event.port) if event.port else event.host
            if isinstance(event, events.Request):
                what += f" {event.method} {event.path or ''}".rstrip()[:200]
            self.add(f"refused {what}: {event.reason}", *self._advice(event))
        elif isinstance(event, events.Unreachable) and event.route != "publish":
            what = join_port(event.host, event.port)
            self.add(f"{what} is allowed, but cannot be reached: {event.reason}")
        elif isinstance(event, events.Ask):
            what = join_port(event.host, event.port)
            self.add(f"{what} waits for an answer", "the user can run: stockade approve")
        elif isinstance(event, events.Quarantine):
            self.add(
                f"{event.path} was moved away, since the host would load or run it: {event.rule}",
                f"to bring it back, the user can run: stockade apply --protected {self._notes.run}",
            )
        elif isinstance(event, events.Allow):
            host, *limits = event.value.split()  # a path may hold a token
            self._granted(f"{host} is allowed now" + ", for some requests" * bool(limits))
        elif isinstance(event, events.Publish):
            self._granted(event.address)

    def _advice(self, event: events.Decided) -> list[str]:
        if (hint := event.hint or "").startswith(ALLOW_FLAG):
            target = hint.removeprefix(ALLOW_FLAG)
            more = ["for a port other than 443 and 80, with :PORT after the name"]
            remedy = self.remedy("network.allow", target.removesuffix("[:PORT]"))
            return [remedy, *more * target.endswith("[:PORT]")]
        if hint.startswith(_THEIRS):
            return [hint]
        if event.rule and not hint and event.rule.rpartition(":")[0] in self.managed.files:
            return [f"the rule is {event.rule}; {_THEIRS}"]
        if event.rule:
            change = hint or f"the rule is {event.rule}"
            return [f"{change}; the user would have to change the policy and start a new run"]
        return [hint] if hint else []

    def _granted(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._notes.boundary, f"- {printable(text)}\n".encode())
        self.add(text)

    def add(self, *lines: str) -> None:
        now = time.monotonic()
        with self._lock, suppress(OSError):
            if any(was == lines and now < at + _REPEAT_SECONDS for was, at, _ in self._latest):
                return
            cut = (printable(line).encode()[:_MAX_LINE].decode(errors="ignore") for line in lines)
            entry = (time.strftime("%H:%M:%S ") + "\n    ".join(cut) + "\n").encode()
            self._latest.append((lines, now, entry))
            if self._size + len(entry) > MAX_BYTES:
                os.ftruncate(self._notes.refusals, 0)
                self._size, kept = 0, (each for _, _, each in self._latest)
                entry = b"".join((REFUSALS_HEAD, b"(older entries were dropped)\n", *kept))
            self._size += os.write(self._notes.refusals, entry)
