"""From a Plan to a released command, and back to an exit status.

A launch forks, changes signal handlers and gives up its streams, so a process runs one plan.
"""

import os
import resource
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import prctl

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import Child
from stockade.plan.model import Plan, Type
from stockade.run import agents, home, streams
from stockade.run.network import Network
from stockade.run.terminal import Terminal
from stockade.sandbox.bubblewrap import binary, faults, root
from stockade.sandbox.bubblewrap.backend import Sandbox
from stockade.sandbox.bubblewrap.sources import Sources
from stockade.state.audit import AuditLog
from stockade.state.folder import State


class Outcome(NamedTuple):
    status: int
    timed_out: bool
    exec_error: int
    interrupted: bool  # by Ctrl-C on a terminal


def run(
    plan: Plan,
    argv: Sequence[str],
    state: State,
    folder: str,
    log: AuditLog,
    warn: Callable[[str], None],
    at_gate: Callable[[int], None] | None,
) -> Outcome:
    if fault := faults.kernel_fault(os.uname().release):
        raise fault
    bwrap = binary.inspect(plan.untrusted.require("bwrap", "bubblewrap"), state)
    state.record_writable(
        m.target
        for m in plan.mounts
        if m.writable and m.source == m.target and m.type is not Type.DEVICE
    )
    prctl.set_child_subreaper(1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files[1], open_files[1]))
    limit = plan.policy.time.value if plan.policy.time else None

    with ExitStack() as stack:
        network = Network(plan, state, folder, log, warn, stack)
        plan = streams.with_input_file(network.plan)
        words = agents.command(plan, argv)
        if warning := agents.missing_login(plan, argv[0]):
            warn(warning)
        last = stack.enter_context(ExitStack())  # closes when every process is gone
        if plan.policy.workspace.value == "review":
            from stockade.run import overlays

            plan = overlays.prepare(plan, bwrap, state, folder, warn)
        home.prepare(plan, stack, warn)
        sources = Sources(folder, stack)
        if os.getuid() == 0:
            plan = root.disown_system(plan, sources, state)
        terminal = Terminal.open(stack)
        sandbox = Sandbox(plan, bwrap, sources, terminal, stack)
        # These load while bubblewrap builds the sandbox.
        from stockade.run import watcher
        from stockade.run.supervisor import GRACE_SECONDS, Supervisor
        from stockade.sandbox.bubblewrap import checks

        watching = watcher.Watcher(plan, sources, state, folder, log)
        stack.callback(watching.finish)
        stack.callback(sandbox.stop)
        gate, pidfd = sandbox.wait_for_gate()
        with sandbox.while_waiting(pidfd):
            init = checks.namespaces(gate)

            sandbox.guard(init, limit and limit + GRACE_SECONDS)
            watching.guard(init)
            with _sealing_mounts(plan, _namespace(gate, "mnt", stack)):
                network.attach(_namespace(gate, "net", stack))
                checks.privileges(gate, init, sandbox.filters)
                checks.network(gate)
            checks.mounts(gate, plan, sources, terminal.slave if terminal else None)
            network.check()
            agents.seed(plan, gate)
            if plan.policy.limits.keys() & {"memory", "processes"}:
                from stockade.sandbox import cgroup

                cgroup.Group(plan, [init, gate], last).enforce()

            prctl.set_dumpable(0)
            network.start_gateway()
            stack.callback(sandbox.stop)  # before anything else, also when the boundary has failed
            resource.prlimit(gate, resource.RLIMIT_NOFILE, open_files)
            watching.begin()
            passed = streams.for_command(plan, gate, terminal, stack)
            log.write("start", program=argv[0], workspace=plan.workspace)
            supervisor = Supervisor(gate, pidfd, sandbox.keeper, terminal, stack)
            if at_gate:
                at_gate(gate)
            sandbox.release(words, passed)
        streams.give_up(terminal)
        status = supervisor.wait([*network.helpers, watching.child], limit)
        keyed = terminal is not None and (terminal.interrupted or supervisor.got_interrupt)
        interrupted = keyed and status == 128 + signal.SIGINT
        return Outcome(status, supervisor.timed_out, sandbox.exec_error(), interrupted)


@contextmanager
def _sealing_mounts(plan: Plan, namespace: int) -> Iterator[None]:
    """What bubblewrap leaves undone. A mount that the host adds later would arrive writable."""
    as_root = os.getuid() == 0  # in the sandbox's user namespace, anyone may seem to be

    def seal() -> None:
        kernel.enter(namespace)
        kernel.mount("", "/", kernel.MS_REC | kernel.MS_PRIVATE)
        if as_root:
            root.seal_kernel_files(plan)

    helper = Child("sealing the mounts", seal, [namespace])
    try:
        yield
    finally:
        failure = helper.failure()
    if failure:
        hint = "start Stockade as an ordinary user" if as_root else faults.ASK_DOCTOR
        raise StockadeError(f"cannot seal the sandbox's mounts: {failure}", hint=hint)


def _namespace(gate: int, name: str, stack: ExitStack) -> int:
    descriptor = os.open(f"/proc/{gate}/ns/{name}", os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor
