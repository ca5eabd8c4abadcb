"""What the API returns, and how a finished process becomes a result."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from stockade.messages import say
from stockade.state import audit, events

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Refusal:
    """A connection or request that was refused, or a file that was quarantined."""

    kind: str  # network or file
    subject: str  # HOST:PORT, a name that was looked up, or a path
    reason: str


@dataclass(frozen=True)
class Explanation:
    """The policy's verdict on one subject, and the rule that gave it."""

    subject: str
    kind: str  # path, host or variable
    verdict: str
    reason: str
    rule: str | None
    hint: str | None


class Process(subprocess.Popen[Any]):
    """A running command. `kill` ends all that it has started; other signals go to it alone."""

    run_id: str
    _log: str
    _log_start = 0

    @property
    def refused(self) -> list[Refusal]:
        """So far."""
        return refusals(self._log, self._log_start)

    def _communicate(self, input: Any, *deadline: Any) -> Any:
        """Popen's own, which takes a pipe that it has polled to be still ready."""
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError):
                self.stdin.flush()
        with unblocked(self.stdin, self.stdout, self.stderr):
            while True:
                with suppress(BlockingIOError):
                    return super()._communicate(input, *deadline)  # type: ignore[misc]
                self._communication_started = True
                input = input if self.stdin and not self.stdin.closed else None


@contextmanager
def unblocked(*pipes: IO[Any] | None) -> Iterator[None]:
    """A command can open our end of its pipe through /proc, and empty or fill it after our poll."""
    changed = [
        pipe for pipe in pipes if pipe and not pipe.closed and os.get_blocking(pipe.fileno())
    ]
    for pipe in changed:
        os.set_blocking(pipe.fileno(), False)
    try:
        yield
    finally:
        for pipe in changed:
            if not pipe.closed:
                os.set_blocking(pipe.fileno(), True)


class Result(subprocess.CompletedProcess[Any]):
    """A finished run, with its id and what it was refused."""

    run_id: str
    refused: list[Refusal]

    def check_returncode(self) -> None:
        with of_run(self.run_id):
            super().check_returncode()


def refusals(log: str, start: int = 0) -> list[Refusal]:
    found = []
    for event in audit.incidents(log, say, start):
        if isinstance(event, events.Quarantine):
            found.append(Refusal("file", event.path, event.rule))
        elif isinstance(event, events.Decided) and event.decision == events.DENY:
            host = f"[{event.host}]" if ":" in event.host and event.port else event.host
            subject = f"{host}:{event.port}" if event.port else host
            found.append(Refusal("network", subject, event.reason))
    return found


@contextmanager
def of_run(run_id: str | None) -> Iterator[None]:
    """Gives whatever is raised the run's id."""
    try:
        yield
    except BaseException as error:
        with suppress(AttributeError):
            error.run_id = run_id  # type: ignore[attr-defined]
        raise


def with_pipes(options: dict[str, Any], input: object, capture_output: bool) -> dict[str, Any]:
    """The options that `subprocess.run` would give to Popen."""
    if capture_output:
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return options | ({} if input is None else {"stdin": subprocess.PIPE})


def complete(process: Process, input: str | bytes | None, timeout: float | None) -> Result:
    with process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        except BaseException:
            process.kill()
            raise
    result = Result(process.args, process.returncode, stdout, stderr)
    result.run_id, result.refused = process.run_id, process.refused
    return result
