"""From a Plan to a released command, and back to an exit status.

A launch forks, changes signal handlers and gives up its streams, so a process runs one plan.
"""

import os
import resource
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import prctl

from stockade.plan.model import Plan
from stockade.records.audit import AuditLog
from stockade.runtime import bubblewrap, checks, faults, home, root
from stockade.runtime.network import Network
from stockade.runtime.sandbox import Sandbox
from stockade.runtime.sources import Sources
from stockade.runtime.supervisor import GRACE_SECONDS, Supervisor
from stockade.runtime.terminal import Terminal
from stockade.state import State


class Outcome(NamedTuple):
    status: int
    timed_out: bool
    exec_error: int


def run(
    plan: Plan,
    argv: Sequence[str],
    state: State,
    folder: str,
    log: AuditLog,
    warn: Callable[[str], None],
) -> Outcome:
    if fault := faults.kernel_fault(os.uname().release):
        raise fault
    bwrap = bubblewrap.inspect(plan.hostile.require("bwrap", "bubblewrap"), state)
    state.record_writable(m.source for m in plan.mounts if m.writable and m.source == m.target)
    prctl.set_child_subreaper(1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files[1], open_files[1]))
    limit = plan.policy.time.value if plan.policy.time else None

    with ExitStack() as stack:
        network = Network(plan, state, folder, log, stack)
        plan = network.plan
        home.prepare(plan, stack, warn)
        sources = Sources(folder, stack)
        if os.getuid() == 0:
            plan = root.disown_system(plan, sources, state)
        terminal = Terminal.open(stack)
        sandbox = Sandbox(plan, bwrap, sources, terminal, stack)
        gate, pidfd = sandbox.wait_for_gate()
        init = checks.namespaces(gate)

        network.attach(_namespace(gate, "net", stack))
        if os.getuid() == 0:
            root.seal_kernel_files(plan, _namespace(gate, "mnt", stack))
        checks.privileges(gate, init, sandbox.filters)
        checks.network(gate)
        checks.mounts(gate, plan, sources, terminal.slave if terminal else None)
        network.check()

        prctl.set_dumpable(0)
        network.start_gateway()
        stack.callback(sandbox.stop)  # before anything else, also when the boundary has failed
        resource.prlimit(gate, resource.RLIMIT_NOFILE, open_files)
        sandbox.guard(init, limit and limit + GRACE_SECONDS)
        log.write("start", program=argv[0], workspace=plan.workspace)
        supervisor = Supervisor(gate, pidfd, sandbox.keeper, terminal, stack)
        sandbox.release(argv)
        _give_up_streams(terminal)
        status = supervisor.wait(network.helpers, limit)
        return Outcome(status, supervisor.timed_out, sandbox.exec_error())


def _namespace(gate: int, name: str, stack: ExitStack) -> int:
    descriptor = os.open(f"/proc/{gate}/ns/{name}", os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor


def _give_up_streams(terminal: Terminal | None) -> None:
    """When the command closes a pipe, the other end should see it closed."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        if not terminal or stream not in terminal.streams:
            os.dup2(null, stream)
    os.close(null)
