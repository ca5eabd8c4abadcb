"""The gateway's lines in the audit log, whose number the sandbox chooses.

No event is dropped to save room, or a flood could hide one. Only a refusal or error that is already
in the log many times is counted instead, and a log that still reaches its limit ends the run.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stockade.gateway import EXIT_LOG_FULL, EXIT_NO_LOG
from stockade.gateway.rules.decide import Decision, Target
from stockade.policy.hosts import join_port
from stockade.policy.model import DEFAULT_LOG_LIMIT
from stockade.state import events
from stockade.state.audit import AuditLog

_ONE_BY_ONE = 100
_THEN_EVERY_SECONDS = 10
_REMEMBERED = 1024

_Refusal = events.Decided | events.Error


class Refused(Exception):
    """The policy does not allow a connection or a request."""

    @classmethod
    def of(cls, subject: object, decision: Decision) -> "Refused":
        return cls("; ".join(filter(None, (f"{subject}: {decision.reason}", decision.hint))))


class Unreachable(Exception):
    """The policy allows a connection, and the network does not."""


class _Repeats:
    def __init__(self) -> None:
        self.seen = self.unwritten = 0
        self.written_at = 0.0


class Journal:
    """Writes the gateway's events, from any thread."""

    def __init__(
        self,
        log: AuditLog,
        limit: float = DEFAULT_LOG_LIMIT,
        tell: Callable[[events.Event], None] = lambda _: None,
    ) -> None:
        """`tell` gets each event too, once it is logged."""
        self._log, self._tell = log, tell
        # The other half of a small disk stays for the quarantine, and for the user.
        self._room = min(limit, log.free_space() / 2)
        self._lock = threading.Lock()
        self._refusals: dict[_Refusal, _Repeats] = {}  # the longest unseen first

    @contextmanager
    def _or_exit(self) -> Iterator[None]:
        """Nothing passes unrecorded, and the run ends with the gateway."""
        with self._lock:
            try:
                yield
                if self._log.written > self._room:
                    self._write_counts()
                    os._exit(EXIT_LOG_FULL)
            except OSError:
                os._exit(EXIT_NO_LOG)

    def write(self, event: events.Event) -> None:
        with self._or_exit():
            if isinstance(event, events.Error) or (
                isinstance(event, events.Decided) and event.decision == events.DENY
            ):
                self._count(event)
            else:
                self._log.record(event)
        self._tell(event)

    def connect(self, target: Target, decision: Decision, *, withdraws: bool = False) -> None:
        self.write(events.Connect(*_decided(target, decision), withdraws=withdraws))

    def lookup(self, name: str, decision: Decision) -> None:
        self.write(events.Lookup(*_decided(Target("dns", name, 0), decision)))

    def request(
        self,
        target: Target,
        decision: Decision,
        method: str,
        path: str | None,
        status: int | None,
        credential: str | None,
    ) -> None:
        self.write(events.Request(*_decided(target, decision), method, path, status, credential))

    def refuse(self, target: Target, decision: Decision, *, withdraws: bool = False) -> Refused:
        self.connect(target, decision, withdraws=withdraws)
        _, host, port = target
        return Refused.of(join_port(host, port) if port else host, decision)

    def unreachable(self, target: Target, reason: str) -> Unreachable:
        route, host, port = target
        self.write(events.Unreachable(route, str(host), port, reason))
        return Unreachable(f"{join_port(host, port)}: {reason}")

    def fault(self, error: BaseException) -> None:
        """Log an exception that nothing expected. Its own words could quote a header or a body."""
        import traceback

        frames = list(traceback.walk_tb(error.__traceback__))
        places = [f"{os.path.basename(f.f_code.co_filename)}:{line}" for f, line in frames]
        self.write(events.Error(f"{type(error).__name__} at {' > '.join(places[-4:])}"))

    def finish(self) -> None:
        with self._or_exit():
            self._write_counts()

    def _count(self, refusal: _Refusal) -> None:
        repeats = self._refusals[refusal] = self._refusals.pop(refusal, _Repeats())
        repeats.seen += 1
        repeats.unwritten += 1
        due = time.monotonic() > repeats.written_at + _THEN_EVERY_SECONDS
        if repeats.seen <= _ONE_BY_ONE or due:
            self._write_count(refusal, repeats)
        if len(self._refusals) > _REMEMBERED:
            oldest = next(iter(self._refusals))
            self._write_count(oldest, self._refusals.pop(oldest))

    def _write_counts(self) -> None:
        for refusal, repeats in self._refusals.items():
            self._write_count(refusal, repeats)

    def _write_count(self, refusal: _Refusal, repeats: _Repeats) -> None:
        if repeats.unwritten:
            self._log.record(refusal._replace(count=repeats.unwritten))
            repeats.unwritten, repeats.written_at = 0, time.monotonic()


def _decided(
    target: Target, decision: Decision
) -> tuple[str, str, int, str, str, str | None, str | None]:
    verdict = events.ALLOW if decision.allowed else events.DENY
    rule, hint = decision.rule and str(decision.rule.origin), decision.hint or None
    return target.route, str(target.host), target.port, verdict, decision.reason, rule, hint
