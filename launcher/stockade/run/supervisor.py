"""Runs beside a released command: the time limit, the helpers' lives, and callers from outside."""

import signal
import time
from collections.abc import Sequence

from stockade.errors import EXIT_TIME_LIMIT, StockadeError
from stockade.gateway import EXIT_LOG_FULL, EXIT_NO_LOG
from stockade.linux.children import Child, wait_readable
from stockade.run.calls import Calls
from stockade.run.jobs import JobControl
from stockade.run.prompt import Prompt
from stockade.sandbox.interface import GRACE_SECONDS, Checked, Running

_KILLED = 128 + signal.SIGKILL


class Supervisor:
    """Afterwards `timed_out` or `stopped` says whether it ended the command itself.

    It is made before the release, since a released command may already have run for a while.
    """

    def __init__(
        self, job: Checked, limit: float | None, control: JobControl, prompt: Prompt
    ) -> None:
        self._job, self._control, self._prompt = job, control, prompt
        self.timed_out = self.stopped = False
        self._deadline = limit and time.monotonic() + limit
        if limit:
            job.kill_within(limit + GRACE_SECONDS)

    def wait(self, running: Running, helpers: Sequence[Child], calls: Calls) -> int:
        deadline, prompt = self._deadline, self._prompt
        watched = [running.ended, calls.descriptor, *calls.owner, *(h.pidfd for h in helpers)]
        while True:
            seconds = min(3600, max(0, deadline - time.monotonic())) if deadline else 3600
            ready = self._control.poll(
                [*watched, *prompt.interest()], seconds, relay=not prompt.open
            )
            for helper in helpers:
                if helper.pidfd in ready:
                    raise _died(helper)
            late = deadline and time.monotonic() >= deadline
            # A launcher that was suspended finds that the command ended by itself, or was killed.
            ended = running.ended in ready or (late and wait_readable([running.ended], 0))
            status = running.status() if ended else None
            if late and status in (None, _KILLED):
                self.timed_out, deadline = not self.stopped, None
                self._end()
            if status is not None:
                return EXIT_TIME_LIMIT if self.timed_out or self.stopped else status
            if ready.intersection(calls.owner):
                return 0
            if calls.descriptor in ready:
                calls.answer(running, self._stop)
            self._control.attend(ready, relay=not prompt.attend(ready))

    def _stop(self) -> None:
        if not (self.stopped or self.timed_out):
            self.stopped = True
            self._job.kill_within(GRACE_SECONDS)
            self._end()

    def _end(self) -> None:
        """The back end kills after the grace period."""
        self._prompt.dismiss()
        self._job.send_signal(signal.SIGTERM)
        self._job.send_signal(signal.SIGCONT, to_group=True)


def _died(helper: Child) -> StockadeError:
    if helper.status() == EXIT_NO_LOG:
        return StockadeError(
            "the audit log cannot be written, so the run was stopped", hint="free some disk space"
        )
    if helper.status() == EXIT_LOG_FULL:
        return StockadeError(
            "the audit log reached its limit, so the run was stopped",
            hint="it may take limits.log, 1G by default, and at most half of the free disk space",
        )
    status = helper.status()
    words = helper.last_words() if status >= 0 else f"signal {-status} ended it"
    return StockadeError(f"{helper.name} died, so the run was stopped", hint=words)
