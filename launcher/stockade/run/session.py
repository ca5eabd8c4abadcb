"""One run from end to end: its folder, its plan, its launch and the closing line of its log."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from stockade.errors import EXIT_REFUSED, StockadeError
from stockade.git.command import Git
from stockade.host.untrusted import Untrusted
from stockade.plan.build import build
from stockade.plan.model import Plan
from stockade.policy.model import Places, Policy
from stockade.run import launch
from stockade.run.launch import Outcome
from stockade.state import audit, runs
from stockade.state.folder import State
from stockade.workspace.live import beside_runs

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


def recover(state: State) -> list[runs.Record]:
    """Finish the runs that a crash left unswept."""
    if not state.unswept():
        return []
    from stockade.linux import forks

    # In a fork, since it may join a user namespace, from which no sandbox could be started.
    names = forks.call("sweeping up after a crash", lambda: _recover(state))
    return [runs.read(state.join("runs", name)) for name in names]


def _recover(state: State) -> list[str]:
    from stockade.workspace.protect import cleanup

    git = Git(Untrusted(state.writable_places()).program)
    with ExitStack() as stack:
        stack.enter_context(beside_runs(state, join=True))

        def report_to(run: str) -> Callable[..., None]:
            descriptor = audit.open_log(state.join("runs", run, audit.FILE_NAME))
            stack.callback(os.close, descriptor)
            return audit.AuditLog(run, [descriptor]).write

        return cleanup.recover(state, git, report_to)


class Run:
    def __init__(self, state: State, resumed: runs.Record | None = None) -> None:
        self._state = state
        name = audit.new_run_id()
        self.record = resumed or runs.Record(name, state.join("runs", name), {})
        self._log_start = os.path.getsize(resumed.log_path) if resumed else 0

    def incidents(self) -> Iterator[dict[str, Any]]:
        """Of this launch alone."""
        if os.path.exists(self.record.log_path):
            yield from audit.incidents(self.record.log_path, self._log_start)

    def execute(
        self,
        policy: Policy,
        places: Places,
        argv: Sequence[str],
        log_copy: str | None,
        warn: Callable[[str], None],
        at_gate: Callable[[int], None] | None = None,
        *,
        probe: bool = True,
    ) -> Outcome:
        with ExitStack() as stack:
            copies = []
            if log_copy in _STREAMS:
                copies.append(os.dup(_STREAMS[log_copy]))
                log_copy = None
            elif log_copy:
                # It must exist before the plan is made, so that the plan can protect it.
                Untrusted.of(policy, places, self._state).follow(log_copy, "--audit")
                copies.append(audit.open_log(log_copy))
            for descriptor in copies:
                stack.callback(os.close, descriptor)
            name = self.record.id
            plan = build(policy, places, self._state, command=argv[0], run=name, audit=log_copy)
            return self.launch(plan, argv, warn, copies, at_gate, probe=probe)

    def launch(
        self,
        plan: Plan,
        argv: Sequence[str],
        warn: Callable[[str], None],
        log_copies: Sequence[int] = (),
        at_gate: Callable[[int], None] | None = None,
        *,
        probe: bool = False,
    ) -> Outcome:
        """`at_gate` gets the pid of the checked process, just before it becomes the command.

        With `probe`, registries are first asked where their downloads come from.
        """
        record, state = self.record, self._state
        for warning in plan.warnings:
            warn(warning)
        os.makedirs(record.folder, 0o700, exist_ok=True)
        with ExitStack() as stack:
            record.hold(stack)
            facts = {"workspace": plan.workspace, "program": argv[0], "started": time.time()}
            record.save(**facts, mode=plan.policy.workspace.value, status=None)
            log = audit.AuditLog(record.id, [audit.open_log(record.log_path), *log_copies])
            stack.callback(os.close, log.descriptors[0])
            try:
                if probe and plan.policy.registries:
                    from stockade.run import downloads

                    allow = (*plan.policy.allow, *downloads.download_rules(plan, state, log))
                    plan = plan._replace(policy=plan.policy._replace(allow=allow))
                outcome = launch.run(plan, argv, state, record.folder, log, warn, at_gate)
            except Exception as error:
                with suppress(OSError, StockadeError):
                    recover(state)  # in case it was the watcher that died
                    log.write("end", status=EXIT_REFUSED, error=str(error))
                    record.save(status=EXIT_REFUSED)
                raise
            log.write("end", status=outcome.status)
            record.save(status=outcome.status)
            return outcome
