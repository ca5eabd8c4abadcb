"""strace attaches from outside, so the sandbox needs no ptrace and cannot reach the trace."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack

from stockade.diagnose.learn import trace
from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import START_SECONDS, Child, die_with
from stockade.run.command import Outcome
from stockade.run.session import Run
from stockade.sandbox.bubblewrap import checks


def run(this: Run, warn: Callable[[str], None]) -> tuple[Outcome, list[trace.Attempt]]:
    plan = this.plan
    if plan.tier:
        raise StockadeError(
            "learn traces from outside, and cannot see into a kernel of the sandbox's own",
            where=plan.policy.isolation.origin,
            hint=plan.policy.managed.forbids("isolation")
            or "add --isolation namespaces: the rules that it finds hold under any isolation",
        )
    strace = plan.untrusted.require("strace", "strace")
    refused = plan.policy.seccomp.value.refuse
    optional = [f"?{name}" for name in refused]  # strace may be older than the policy
    options = [*trace.OPTIONS, "--signal=none", f"--trace={','.join((*trace.CALLS, *optional))}"]
    options.append(f"--raw={','.join(optional) or 'none'}")
    launcher = os.getpid()
    tracers: list[Child] = []

    def follow(gate: int) -> None:
        die_with(launcher)
        command = [strace, *options, "-o", "/dev/stdout", "-p", str(gate)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env={}, encoding="latin-1") as done:
            found = trace.attempts(done.stdout or (), plan.start, refused)
        if done.returncode:
            raise StockadeError(f" strace ended with status {done.returncode}")
        json.dump(found, report)
        report.flush()

    def attach(gate: int) -> None:
        tracers.append(tracer := Child("strace", lambda: follow(gate), [report.fileno()]))
        stack.callback(tracer.stop)
        deadline = time.monotonic() + START_SECONDS
        while checks.status(gate)["TracerPid"] == "0":
            if tracer.ended(0.005) or time.monotonic() > deadline:
                raise StockadeError(
                    f"strace could not attach, so the command was not run: {tracer.last_words()}",
                    hint="it takes strace 5.15 or newer, and kernel.yama.ptrace_scope below 3",
                )

    with open(kernel.memfd_create("attempts"), "w+") as report, ExitStack() as stack:
        outcome = this.execute(warn, attach)
        [tracer] = tracers
        if not tracer.ended(START_SECONDS) or tracer.status():
            raise StockadeError(f"the trace is incomplete: {tracer.last_words()}")
        report.seek(0)
        return outcome, [trace.Attempt(*each) for each in json.load(report)]
