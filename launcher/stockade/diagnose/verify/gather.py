"""Sets up the canaries, runs every probe in one sandbox, and takes it all away again."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from stockade.diagnose import unmatched
from stockade.diagnose.verify import files, inside, network, process, tools
from stockade.diagnose.verify.model import PROCESSES, Evidence
from stockade.errors import StockadeError
from stockade.host.facts import HostFacts
from stockade.linux import kernel
from stockade.plan import own
from stockade.policy.model import Policy
from stockade.run.session import Request, Run

_GROUPS = ("read", "write", "protected", "variable", "socket", "syscall", "privilege", "network")


def gather(
    policy: Policy, host: HostFacts, tell: Callable[..., None]
) -> tuple[list[Evidence], list[dict[str, Any]]]:
    """The evidence, and the rules that match nothing and so have no probe."""
    compared = list(tools.compare(policy, host, tell))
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
        asked, answered = (
            stack.enter_context(open(kernel.memfd_create("probes"), "w+b", 0)) for _ in range(2)
        )
        argv = [own.interpreter(), "-IS", "-c", inspect.getsource(inside), "0"]
        streams = {0: asked.fileno(), 1: answered.fileno()}
        request = Request(policy, argv, streams=streams, finds_downloads=False, probing=True)
        run = Run(request, host)
        plan = run.plan
        shared = [*files.probes(plan, [canary]), *process.probes(plan)]
        lists = [[*shared, *each.probes(plan.policy)] for each in listeners]
        asked.write(json.dumps([[probe.action for probe in each] for each in lists]).encode())
        asked.seek(0)
        evidence = _carry_out(run, tell)
        answered.seek(0)
        seen = [
            [probe.observe(result) for probe, result in zip(probes, found, strict=True)]
            for probes, found in zip(lists, json.load(answered), strict=True)
        ]
        for probe, *observed in zip(lists[0], *seen, strict=True):
            by_process = dict(zip(PROCESSES, observed, strict=True))
            evidence.append(Evidence(probe.group, probe.subject, probe.expected, by_process))
    evidence.sort(key=lambda each: _GROUPS.index(each.group))
    return [*evidence, *compared], unmatched.rules(plan)


def _carry_out(run: Run, tell: Callable[..., None]) -> list[Evidence]:
    """Returns what is seen from outside."""
    evidence: list[Evidence] = []
    try:
        status = run.execute(tell, lambda gate: evidence.extend(network.namespace(gate))).status
    finally:
        if not run.forget():  # the probes make no file, so it is the user's
            tell("a protected file appeared meanwhile", f"see: stockade diff {run.record.id}")
    if status:
        raise StockadeError(
            f"the probes ended with status {status}, so nothing is verified",
            hint="the policy's limits and system calls must let Python start two children",
        )
    return evidence
