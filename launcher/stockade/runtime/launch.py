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
from stockade.runtime.bridge import Bridge
from stockade.runtime.children import Child, die_with
from stockade.runtime.sandbox import Sandbox
from stockade.runtime.sources import Sources
from stockade.runtime.supervisor import GRACE_SECONDS, Supervisor
from stockade.runtime.terminal import Terminal
from stockade.state import State

# What a command sent just before it exited may still be inside socat.
_FLUSH_SECONDS = 0.5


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
    socat = plan.hostile.require("socat", "socat")
    state.record_writable(m.source for m in plan.mounts if m.writable and m.source == m.target)
    prctl.set_child_subreaper(1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files[1], open_files[1]))
    limit = plan.policy.time.value if plan.policy.time else None

    with ExitStack() as stack:
        home.prepare(plan, stack, warn)
        sources = Sources(state, stack)
        if os.getuid() == 0:
            plan = root.disown_system(plan, sources, state)
        terminal = Terminal.open(stack)
        sandbox = Sandbox(plan, bwrap, sources, terminal, stack)
        gate, pidfd = sandbox.wait_for_gate()
        init = checks.namespaces(gate)

        helpers = stack.enter_context(ExitStack())
        bridges = []
        for listener in plan.listeners:
            bridges.append(Bridge(socat, listener, _namespace(gate, "net", stack), folder, stack))
            helpers.callback(bridges[-1].child.stop, _FLUSH_SECONDS)
        if os.getuid() == 0:
            root.seal_kernel_files(_namespace(gate, "mnt", stack))
        checks.privileges(gate, init, sandbox.filters)
        checks.network(gate)
        checks.mounts(gate, plan, sources, terminal.slave if terminal else None)
        for bridge in bridges:
            bridge.check()

        prctl.set_dumpable(0)
        gateway = _start_gateway(plan, bridges, log)
        stack.callback(gateway.stop)
        stack.callback(helpers.close)  # before the gateway, which carries their last bytes
        stack.callback(sandbox.stop)  # before anything else, also when the boundary has failed
        resource.prlimit(gate, resource.RLIMIT_NOFILE, open_files)
        sandbox.guard(init, limit and limit + GRACE_SECONDS)
        log.write("start", program=argv[0], workspace=plan.workspace)
        supervisor = Supervisor(gate, pidfd, sandbox.keeper, terminal, stack)
        sandbox.release(argv)
        _give_up_streams(terminal)
        status = supervisor.wait([gateway, *(bridge.child for bridge in bridges)], limit)
        return Outcome(status, supervisor.timed_out, sandbox.exec_error())


def _namespace(gate: int, name: str, stack: ExitStack) -> int:
    descriptor = os.open(f"/proc/{gate}/ns/{name}", os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor


def _start_gateway(plan: Plan, bridges: list[Bridge], log: AuditLog) -> Child:
    launcher = os.getpid()
    listeners = {bridge.socket: bridge.listener for bridge in bridges}

    def serve() -> None:
        die_with(launcher)
        # Its sockets already queue connections, so these imports need not delay the command.
        from stockade.gateway import server

        server.serve(listeners, plan.policy, log)

    return Child("the gateway", serve, [*(each.fileno() for each in listeners), *log.descriptors])


def _give_up_streams(terminal: Terminal | None) -> None:
    """When the command closes a pipe, the other end should see it closed."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        if not terminal or stream not in terminal.streams:
            os.dup2(null, stream)
    os.close(null)
