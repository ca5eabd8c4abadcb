"""The gateway's lines in the audit log, whose number the sandbox chooses.

No event is dropped to save room, or a flood could hide one. Only a refusal or error that is already
in the log many times is counted instead, and a log that still reaches its limit ends the run.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stockade.gateway import EXIT_LOG_FULL, EXIT_NO_LOG
from stockade.policy.model import DEFAULT_LOG_LIMIT
from stockade.state.audit import AuditLog

_ONE_BY_ONE = 100
_THEN_EVERY_SECONDS = 10
_REMEMBERED = 1024

_Refusal = tuple[str, tuple[tuple[str, object], ...]]  # the event, and its fields


class _Repeats:
    def __init__(self) -> None:
        self.seen = self.unwritten = 0
        self.written_at = 0.0


class Journal:
    def __init__(self, log: AuditLog, limit: float = DEFAULT_LOG_LIMIT) -> None:
        self._log = log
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

    def write(self, event: str, **fields: object) -> None:
        with self._or_exit():
            if fields.get("decision") == "deny" or event == "error":
                self._count((event, tuple(fields.items())))
            else:
                self._log.write(event, **fields)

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
            count = {"count": repeats.unwritten} if repeats.unwritten > 1 else {}
            self._log.write(refusal[0], **dict(refusal[1]), **count)
            repeats.unwritten, repeats.written_at = 0, time.monotonic()
