"""A sandbox's life: from a Plan to a checked boundary with its helpers, and back to nothing.

It forks, and changes this process's signals and limits, so a process holds one sandbox.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from stockade.git.command import Git
from stockade.linux import inotify, kernel
from stockade.linux.children import Child
from stockade.plan.model import Plan, Type
from stockade.policy.model import Policy
from stockade.run import home, streams
from stockade.run.context import Context
from stockade.run.network import Network
from stockade.run.terminal import Terminal
from stockade.sandbox.bubblewrap.backend import Bubblewrap
from stockade.sandbox.interface import Backend, Checked, Launch
from stockade.state.folder import State
from stockade.typed import NamedTuple


class Sandbox(NamedTuple):
    """A live sandbox that is ready for a command. It must end when one of the helpers does."""

    launch: Launch
    checked: Checked
    helpers: list[Child]
    terminal: Terminal | None
    has_credentials: bool


@contextmanager
def sandbox(plan: Plan, run: Context, meanwhile: Callable[[], object]) -> Iterator[Sandbox]:
    """`meanwhile` is called when there is nothing to do but wait."""
    backend = _backend(plan, run.state)
    run.state.writable.add(
        m.target
        for m in plan.mounts
        if m.writable and m.source == m.target and m.type is not Type.DEVICE
    )
    inotify.share_with(len(run.state.unswept()))
    kernel.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with ExitStack() as stack:
        if plan.policy.seccomp.value.user_namespaces and not plan.tier:
            from stockade.run import nesting

            stack.enter_context(nesting.noticing_moves(plan, run.log.record))
        network = Network(plan, _with_downloads(plan, run), run, stack)
        launch, terminal = _prepare(plan, network, backend, run, stack)
        waiting = backend.start(launch, stack)
        from stockade.run.watcher import Watcher  # all this while the sandbox is built

        watcher = Watcher(plan, waiting, run)
        stack.callback(watcher.finish)
        network.prepare()
        stack.callback(waiting.stop)
        meanwhile()
        if plan.policy.agents:
            from stockade.run import seeds
        with waiting.built() as (init, namespace):
            watcher.guard(init)
            network.attach(namespace)
            checked = waiting.check()
            network.check()
            home.seed(plan, checked.pid)
            if plan.policy.agents:
                seeds.write(plan, checked.pid, run)
            if network.credentials:
                network.credentials.settle(checked.pid)
            kernel.forbid_tracing()
            network.start_gateway(checked.pid)
            stack.callback(watcher.let_go)
            stack.callback(waiting.stop)  # before anything else, also when the boundary has failed
            watcher.begin(checked.forks)
            helpers = [*checked.helpers, *network.helpers, watcher.child]
            yield Sandbox(
                launch, checked, helpers, terminal, bool(network.policy.gateway.credentials)
            )
            killed = checked.killed_for_memory()
    if killed:  # only now is the terminal the user's again
        size, origin = plan.policy.limits["memory"]
        what = "1 process was" if killed == 1 else f"{killed} processes were"
        run.warn(f"{what} killed at the memory limit of {size / 2**20:g}M ({origin})")


def empty_layers(plan: Plan, run: Context) -> None:
    """For a review whose sandbox is on another machine, and whose changes are brought here."""
    from stockade.run import overlays

    overlays.layered(plan, plan.mounts, Bubblewrap(plan.untrusted, run.state), run)


def _backend(plan: Plan, state: State) -> Backend:
    outer = Bubblewrap(plan.untrusted, state)
    if not plan.tier:
        return outer
    from stockade.sandbox.guest import Guest
    from stockade.sandbox.gvisor import Gvisor
    from stockade.sandbox.vm.qemu import Qemu

    return Guest(outer, (Gvisor if plan.gvisor else Qemu)(plan, state))


def _with_downloads(plan: Plan, run: Context) -> Policy:
    if not (plan.policy.registries and run.finds_downloads):
        return plan.policy
    from stockade.run import downloads

    return downloads.allowed(plan, run.state, run.log)


def _prepare(
    plan: Plan, network: Network, backend: Backend, run: Context, stack: ExitStack
) -> tuple[Launch, Terminal | None]:
    """Makes what the plan could only name."""
    for folder in plan.missing_folders:
        os.makedirs(folder, exist_ok=True)
    if plan.watch.baseline.copies:
        from stockade.workspace.protect import copies

        for copy in plan.watch.baseline.copies:
            copies.prepare(copy, Git(plan.untrusted.program), run.state, run.folder, stack)
    mounts = (*plan.mounts, *streams.input_mounts(), *network.mounts)
    credentials = network.credentials
    environment = plan.environment.variables(
        os.environ, credentials.placeholders if credentials else ()
    )
    if credentials:
        mounts = credentials.filled(mounts)
    if plan.policy.workspace.value == "review":
        from stockade.run import overlays

        mounts = overlays.layered(plan, mounts, backend, run)
    home.prepare(plan, mounts, stack, run.warn)
    mounts = (*mounts, *backend.own_mounts(plan, mounts))
    terminal = None if run.idle else Terminal.open(stack)
    return Launch(plan, mounts, environment, run.folder, terminal), terminal
