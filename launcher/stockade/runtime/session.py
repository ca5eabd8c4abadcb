"""One run from end to end: its folder, its plan, its launch and the closing line of its log."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from stockade.errors import EXIT_REFUSED
from stockade.plan.build import build
from stockade.plan.hostile import Hostile
from stockade.policy.model import Places, Policy
from stockade.records import audit, runs
from stockade.runtime import launch
from stockade.state import State


class Run:
    def __init__(self, state: State) -> None:
        self._state = state
        self.id = audit.new_run_id()
        self.folder = state.join("runs", self.id)
        self.log_path = os.path.join(self.folder, audit.FILE_NAME)

    def execute(
        self,
        policy: Policy,
        places: Places,
        argv: Sequence[str],
        log_copy: str | None,
        warn: Callable[[str], None],
    ) -> launch.Outcome:
        with ExitStack() as stack:
            copies = []
            if log_copy:
                # It must exist before the plan is made, so that the plan can protect it.
                hostile = Hostile.of(policy, places, self._state)
                copies.append(audit.open_log(hostile.follow(log_copy, "--audit").path))
                stack.callback(os.close, copies[0])
            plan = build(policy, places, self._state, command=argv[0], run=self.id, audit=log_copy)
            for warning in plan.warnings:
                warn(warning)
            os.makedirs(self.folder, 0o700)
            facts = {"workspace": places.workspace, "program": argv[0], "started": time.time()}
            record = runs.Record(self.id, self.folder, facts)
            record.hold(stack)
            record.save(mode=policy.workspace.value)
            log = audit.AuditLog(self.id, [audit.open_log(self.log_path), *copies])
            stack.callback(os.close, log.descriptors[0])
            try:
                outcome = launch.run(plan, argv, self._state, self.folder, log, warn)
            except Exception as error:
                with suppress(OSError):
                    log.write("end", status=EXIT_REFUSED, error=str(error))
                raise
            log.write("end", status=outcome.status)
            record.save(status=outcome.status)
            return outcome
