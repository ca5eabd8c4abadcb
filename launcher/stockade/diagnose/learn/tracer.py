"""Runs a command under strace.

It attaches from outside, so the sandbox needs no ptrace and cannot reach the trace. That cannot see
into a guest. There it runs beside the command, which could forge the trace.
"""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from stockade.diagnose.learn import trace
from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import START_SECONDS, Child, die_with
from stockade.run import agents
from stockade.run.command import Outcome
from stockade.run.session import Run
from stockade.sandbox.bubblewrap import checks

_LONGEST_LINE = 1 << 16


def run(this: Run, warn: Callable[[str], None]) -> tuple[Outcome, list[trace.Attempt]]:
    plan = this.plan
    strace = plan.untrusted.require("strace", "strace")
    refused = plan.policy.seccomp.value.refuse
    optional = [f"?{name}" for name in refused]  # strace may be older than the policy
    traced = (*trace.CALLS, *["socket"] * plan.gvisor, *optional)
    options = [*trace.OPTIONS, "--signal=none", f"--trace={','.join(traced)}"]
    options.append(f"--raw={','.join(optional) or 'none'}")
    if plan.tier:
        return _in_guest(this, warn, [strace, *options])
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


def _in_guest(
    this: Run, warn: Callable[[str], None], strace: list[str]
) -> tuple[Outcome, list[trace.Attempt]]:
    plan, argv, name = this.plan, this.request.argv, f".stockade-trace-{os.urandom(4).hex()}"
    calls = plan.policy.seccomp
    if "ptrace" in calls.value.refuse:
        hint = "learn with --seccomp default"
        raise StockadeError("in a guest, learn needs ptrace", where=calls.origin, hint=hint)
    if not plan.rules.verdict(strace[0]).access.visible:
        hint = f"add: --read {os.path.dirname(os.path.dirname(strace[0]))}"
        raise StockadeError(f"{strace[0]} is not visible inside the sandbox", hint=hint)
    if plan.policy.agent_for(argv[0]):
        argv = agents.command(plan, argv)
    # With -DD the command stays its starter's child. The shell's search for it is traced too.
    words = [*strace, "-DD", "-o", f"/var/tmp/{name}", "/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    this.request = this.request._replace(argv=words)
    opened: list[int] = []

    def remove(tmp: int) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=tmp)

    def create(init: int) -> None:
        stack.callback(os.close, tmp := os.open(f"/proc/{init}/root/var/tmp", os.O_PATH))
        opened.append(os.open(name, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=tmp))
        stack.callback(os.close, opened[0])
        stack.callback(remove, tmp)

    with ExitStack() as stack:
        outcome = this.execute(warn, create)
        if not os.fstat(opened[0]).st_size or not os.fstatvfs(opened[0]).f_bavail:
            raise StockadeError("the trace is incomplete", hint="is the sandbox's /var/tmp full?")
        found = trace.attempts(_lines(opened[0]), plan.start, calls.value.refuse)
    return outcome, [each for each in found if "\0" not in each.target and each.port < 1 << 16]


def _lines(descriptor: int) -> Iterator[str]:
    """No more than was written, however long the command has made the file."""
    left = os.fstat(descriptor).st_blocks * 512 + _LONGEST_LINE
    with open(descriptor, encoding="latin-1", closefd=False) as file:
        while left > 0 and (line := file.readline(_LONGEST_LINE)):
            left -= len(line)
            yield line
