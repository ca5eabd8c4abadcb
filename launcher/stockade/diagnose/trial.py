"""Launches a plan for `verify` or `learn`, which look at the sandbox from outside as it starts."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import EXIT_REFUSED, StockadeError
from stockade.messages import say
from stockade.plan.model import Plan
from stockade.records import audit
from stockade.records.runs import Record
from stockade.runtime import checks, launch
from stockade.state import State


class _Log(audit.AuditLog):
    """A launch writes `start` when its checks have passed, and releases the command after that."""

    def __init__(self, record: Record, at_gate: Callable[[int], None]) -> None:
        super().__init__(record.id, [audit.open_log(record.log_path)])
        self._at_gate = at_gate

    def write(self, event: str, **fields: object) -> None:
        if event == "start":
            self._at_gate(_gate())
        super().write(event, **fields)


def _gate() -> int:
    """Until its release, it is the only descendant that bubblewrap's first process has."""
    facts = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            facts[name] = checks.status(name)
    ours = {str(os.getpid())}
    while children := {pid for pid, status in facts.items() if status["PPid"] in ours} - ours:
        ours |= children
    for pid in ours:
        if facts[pid]["NSpid"].split()[1:][-1:] == ["2"]:
            return int(pid)
    raise StockadeError("the sandbox's waiting process was not found")


@contextmanager
def _redirected(streams: Mapping[int, int]) -> Iterator[None]:
    """A launch gives up its streams, and the report is still to be printed."""
    saved = [os.dup(stream) for stream in range(3)]
    try:
        for stream, descriptor in streams.items():
            os.dup2(descriptor, stream)
        yield
    finally:
        for stream, descriptor in enumerate(saved):
            os.dup2(descriptor, stream)
            os.close(descriptor)


def run(
    plan: Plan,
    argv: Sequence[str],
    state: State,
    record: Record,
    streams: Mapping[int, int],
    at_gate: Callable[[int], None],
) -> launch.Outcome:
    """`at_gate` gets the pid of the process that is about to become the command."""
    for warning in plan.warnings:
        say(warning)
    os.makedirs(record.folder, 0o700)
    with ExitStack() as stack:
        record.hold(stack)
        record.save(workspace=plan.workspace, program=argv[0], started=time.time())
        record.save(mode=plan.policy.workspace.value, status=None)
        log, status = _Log(record, at_gate), EXIT_REFUSED
        stack.callback(os.close, *log.descriptors)
        try:
            with _redirected(streams):
                outcome = launch.run(plan, argv, state, record.folder, log, say)
            status = outcome.status
        finally:
            log.write("end", status=status)
            record.save(status=status)
    return outcome
