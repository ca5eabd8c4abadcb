"""Sets up the canaries, runs every probe in one sandbox, and takes it all away again."""

import inspect
import json
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from stockade.diagnose import trial, unmatched
from stockade.diagnose.verify import files, inside, network, process
from stockade.diagnose.verify.model import PROCESSES, Evidence, Probe
from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.messages import say
from stockade.plan.build import build
from stockade.plan.model import Plan
from stockade.policy.model import Places, Policy
from stockade.run import session
from stockade.state.folder import State
from stockade.workspace import held

_GROUPS = ("read", "write", "protected", "variable", "socket", "syscall", "privilege", "network")


def gather(
    policy: Policy, places: Places, state: State
) -> tuple[list[Evidence], list[dict[str, Any]]]:
    """The evidence, and the rules that match nothing and so have no probe."""
    run = session.Run(state)
    with ExitStack() as stack:
        # Not TMPDIR, which may be the workspace, or too long for a socket's address.
        folder = stack.enter_context(tempfile.TemporaryDirectory(None, "stockade-verify-", "/tmp"))
        with open(canary := f"{folder}/canary", "x"):
            os.environ[process.CANARY] = os.urandom(16).hex()
        listeners = [network.Listeners(f"{folder}/{name}", stack) for name in PROCESSES]
        policy = policy._replace(
            allow=(*policy.allow, *(each.control for each in listeners)),
            gateway=policy.gateway._replace(  # nobody is there to approve
                ask_timeout=policy.gateway.ask_timeout._replace(value=0.01)
            ),
        )
        plan = build(policy, places, state, run=run.record.id)
        for warning in plan.warnings:
            say(warning)
        # No git runs inside, so the index need not be told to pass over hidden files.
        plan = plan._replace(watch=plan.watch._replace(tracked={}))
        shared = [*files.probes(plan, [canary]), *process.probes(plan)]
        lists = [[*shared, *each.probes(plan.policy)] for each in listeners]
        stack.callback(_forget, run)
        evidence: list[Evidence] = []
        results = _carry_out(plan, lists, run, evidence)
        seen = [
            [probe.observe(result) for probe, result in zip(probes, found, strict=True)]
            for probes, found in zip(lists, results, strict=True)
        ]
        for probe, *observed in zip(lists[0], *seen, strict=True):
            by_process = dict(zip(PROCESSES, observed, strict=True))
            evidence.append(Evidence(probe.group, probe.subject, probe.expected, by_process))
    return sorted(evidence, key=lambda each: _GROUPS.index(each.group)), unmatched.rules(plan)


def _carry_out(
    plan: Plan, lists: list[list[Probe]], run: session.Run, evidence: list[Evidence]
) -> Any:
    with ExitStack() as stack:
        request, reply = (
            stack.enter_context(open(kernel.memfd_create("probes"), "w+b", 0)) for _ in range(2)
        )
        request.write(json.dumps([[probe.action for probe in each] for each in lists]).encode())
        request.seek(0)
        outcome = trial.run(
            plan,
            [plan.interpreter, "-IS", "-c", inspect.getsource(inside), "0"],
            run,
            {0: request.fileno(), 1: reply.fileno()},
            lambda gate: evidence.extend(network.namespace(gate)),
        )
        if outcome.status:
            raise StockadeError(
                f"the probes ended with status {outcome.status}, so nothing is verified",
                hint="the policy's limits and system calls must let Python start two children",
            )
        reply.seek(0)
        return json.load(reply)


def _forget(run: session.Run) -> None:
    if any(event["event"] == "quarantine" for event in run.incidents()):
        # The probes make no file, so it is the user's, and the run's folder has the only copy.
        say("a protected file appeared meanwhile", f"see: stockade diff {run.record.id}")
        return
    if held.exists(run.record.folder):
        held.discard(run.record.folder)
    with suppress(FileNotFoundError):
        shutil.rmtree(run.record.folder)
