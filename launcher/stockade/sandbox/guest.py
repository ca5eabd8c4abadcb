"""A second kernel inside an ordinary checked sandbox. What gVisor and a virtual machine share.

The sandbox is released idle, and boots the guest. Only once that is seen from outside is there a
Checked, whose command goes to a starter in the guest.
"""

import marshal
import os
import resource
import select
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib.machinery import PathFinder

from stockade.errors import StockadeError
from stockade.linux.children import wait_readable
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox import inside
from stockade.sandbox.bubblewrap.backend import Bubblewrap
from stockade.sandbox.bubblewrap.binary import output_of
from stockade.sandbox.bubblewrap.live import ENDING, Gate
from stockade.sandbox.handle import ANSWER_SECONDS, Order, StartedJob, Starter, status_for
from stockade.sandbox.inside import boot, starter
from stockade.sandbox.interface import (
    GRACE_SECONDS,
    Checked,
    Command,
    Launch,
    MountGuard,
    Running,
    Waiting,
)
from stockade.state.folder import State
from stockade.typed import Protocol

BOOT_SECONDS = 180  # under software emulation, on a busy machine
_INHERITED = (
    resource.RLIMIT_CPU,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_CORE,
    resource.RLIMIT_STACK,
    resource.RLIMIT_DATA,
    resource.RLIMIT_AS,
)
_SEED_BYTES = 64
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Kernel(Protocol):
    """One kind of guest."""

    name: str
    program: str  # on the host. A process inside must be running it.
    door: tuple[str, int]  # where the guest's init listens
    own_loopback: bool
    asleep: bool  # it starts from a snapshot. `mounts` decides that.

    def mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]: ...

    def argv(self) -> list[str]: ...

    def wake(self, machine: Starter, stack: ExitStack) -> None:
        """One that is asleep waits to be sent its standard input and its snapshot, as pipes."""


class Guest:
    """The Backend."""

    def __init__(self, outer: Bubblewrap, kernel: Kernel) -> None:
        self._outer, self._kernel = outer, kernel
        self.overlay_fault = outer.overlay_fault

    def own_mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]:
        kernel = self._kernel
        assert plan.tier
        needed = kernel.mounts(plan, mounts)
        os.umask(umask := os.umask(0o077))
        settings = {
            "user": (os.getuid(), os.getgid()),
            "gvisor": plan.gvisor,
            "door": kernel.door,
            "filters": plan.tier.filters,
            "umask": umask,
            "seed": os.urandom(_SEED_BYTES * kernel.asleep),
            "limits": {kind: resource.getrlimit(kind) for kind in _INHERITED}
            | {resource.RLIMIT_NOFILE: self._outer.open_files},
        }
        bundle = (_code(".boot"), _modules(), settings)
        told = file(plan, inside.BUNDLE, marshal.dumps(bundle))  # type: ignore[arg-type]
        return [told, *needed]

    def start(self, launch: Launch, stack: ExitStack) -> Waiting:
        return _Waiting(self._outer.start(launch, stack), launch, self._kernel, stack)


@cache
def _code(name: str) -> object:
    spec = (
        PathFinder.find_spec(inside.__name__ + name, inside.__path__) if name else inside.__spec__
    )
    return spec.loader.get_code(spec.name)  # type: ignore[union-attr]


def _modules(names: Sequence[str] = inside.MODULES) -> dict[str, object]:
    return {name: _code(name) for name in names}


def file(plan: Plan, target: str, content: bytes) -> Mount:
    return Mount(Type.FILE, target, plan.policy.isolation.origin, folder=False, content=content)


class _Waiting:
    def __init__(self, outer: Waiting, launch: Launch, kernel: Kernel, stack: ExitStack) -> None:
        self._outer, self._launch, self._kernel, self._stack = outer, launch, kernel, stack
        self.built, self.stop = outer.built, outer.stop

    def mount_guard(self, init: int, zones: dict[str, bool]) -> MountGuard:
        return self._outer.mount_guard(init, zones)

    def check(self) -> Checked:
        gate, kernel = self._outer.check(), self._kernel
        assert isinstance(gate, Gate)
        null = [os.open(f"/proc/{gate.init}/root{os.devnull}", os.O_RDWR) for _ in range(3)]
        gate.release(Command((), {}, "/", null))
        return _Command(gate, self._launch, kernel, self._stack)


def wait_for(words: bytes, output: int, name: str) -> bytes:
    """Returns the rest of their line. Nothing of the command's has run yet."""
    said, deadline = b"", time.monotonic() + BOOT_SECONDS
    while b"\n" not in (rest := said.partition(words)[2]):
        left = deadline - time.monotonic()
        if left < 0 or not wait_readable([output], left) or not (more := os.read(output, 4096)):
            raise StockadeError(f"{name} did not start", hint=_last_words(said))
        said = said[-8192:] + more
    return rest.partition(b"\n")[0].strip()


def _last_words(said: bytes) -> str:
    return " ".join(said[-1000:].decode(errors="replace").split())


def _runs(init: int, program: str) -> bool:
    """By the sandbox's own /proc, which is the host kernel's."""
    wanted, proc = os.stat(program), f"/proc/{init}/root/proc"
    for name in filter(str.isdigit, os.listdir(proc)):
        with suppress(OSError):
            if os.path.samestat(os.stat(f"{proc}/{name}/exe"), wanted):
                return True
    return False


class _Command(StartedJob):
    """Checked, and Running once it is released. Making one boots the guest and checks it."""

    def __init__(self, gate: Gate, launch: Launch, kernel: Kernel, stack: ExitStack) -> None:
        self._gate, self._launch, self._kernel, self._stack = gate, launch, kernel, stack
        self.pid, self.helpers = gate.init, gate.helpers
        self.forks: list[int] = []
        self._error = self._killed = 0
        self.killed_for_memory = lambda: gate.killed_for_memory() + self._killed
        self.kill_within, self.new_terminal = gate.kill_within, gate.new_terminal
        self._idle = self._ending = False
        how = kernel.argv(), launch.plan.gvisor, kernel.asleep
        machine = self._fork(_modules(inside.KERNEL_MODULES), "kernel", *how)
        self._console = machine.answers.fileno()
        # These two get ready during the boot.
        self._starter, self._ports = self._fork(*self._proxy(first=True)), None
        if kernel.own_loopback:
            published = [port.inside for port, _ in launch.plan.policy.gateway.publish]
            self._ports = self._fork(_modules(), "ports", published)
        self._events = stack.enter_context(select.epoll())
        self._events.register(gate.ended, select.EPOLLIN)
        self._events.register(self._starter.answers, select.EPOLLIN)
        self._events.register(self._console, select.EPOLLHUP)
        self.ended = self._events.fileno()
        kernel.wake(machine, stack)
        self._see_it_running()

    def _fork(self, *arguments: object) -> Starter:
        with ExitStack() as passing:
            new = Starter(*map(os.dup, self._gate.fork(passing, boot, *arguments)))
        self._stack.callback(new.close)
        return new

    def _proxy(self, *, first: bool = False) -> tuple[object, ...]:
        variables = {os.fsencode(n): os.fsencode(v) for n, v in self._launch.environment.items()}
        return _modules(), "proxy", variables, os.fsencode(self._launch.plan.start), first

    def new_starter(self, stack: ExitStack) -> list[int]:
        return self._gate.fork(stack, boot, *self._proxy())

    def _greet(self) -> None:
        if (self._starter.receive(ANSWER_SECONDS) or (0, 0))[0] != starter.READY:
            raise StockadeError(f"{self._kernel.name} does not answer")

    def _see_it_running(self) -> None:
        kernel, answer = self._kernel, wait_for(inside.READY, self._console, self._kernel.name)
        with open(_BOOT_ID, "rb") as ours:
            if answer == ours.read().strip() or not _runs(self.pid, kernel.program):
                raise StockadeError(
                    f"the sandbox failed its check: {kernel.name} is not running in it",
                    hint=f"the command was not started; is {kernel.program} the real one?",
                )
        self._starter.tell()
        if self._ports:
            self._ports.tell()
            wait_for(inside.READY, self._ports.answers.fileno(), kernel.name)
        self._greet()

    def _tell(self, *message: object) -> None:
        self._starter.tell(*message)

    def release(self, command: Command) -> Running:
        self._idle, terminal = not command.argv, self._launch.terminal
        if self._idle:  # any `kill` in the guest can end its starter, and that ends no run
            self._events.unregister(self._starter.answers)
        else:
            order = Order(command.argv, command.streams, {}, command.folder, "quiet run")
            self._starter.start(
                order._replace(terminal=terminal.slave if terminal else None), self._front
            )
        for descriptor in command.streams:
            os.close(descriptor)
        return self

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        if not self._idle:
            super().send_signal(number, to_group=to_group)
        elif number in ENDING and not self._ending:
            self._ending = True
            self.kill_within(GRACE_SECONDS)
            with suppress(StockadeError, OSError):
                self._starter = self._fork(*self._proxy())
                self._greet()
                self._starter.tell("end all")
                self._events.register(self._starter.answers, select.EPOLLIN)

    def status(self) -> int | None:
        if wait_readable([self._gate.ended], 0):
            return self._gate.status()
        match self._starter.receive(0) if self._ending or not self._idle else None:
            case (starter.STOPPED, number):
                self._stopped = number
            case (starter.OUT_OF_MEMORY, count):
                self._killed = count * ("memory" in self._launch.plan.policy.limits)
            case (starter.EXITED | starter.EXITED_LEAVING, status) if status < 256:
                return status
            case (starter.NO_PROGRAM | starter.NO_FOLDER, code) if 0 < code < 256:
                self._error = code
                return status_for(code)
            case (kind, _) if kind != starter.STARTED:
                return self._lost(1)
        return self._lost(0) if self._has_died(0) else None

    def _has_died(self, seconds: float) -> bool:
        (poller := select.poll()).register(self._console, select.POLLHUP)
        return bool(poller.poll(seconds * 1000))

    def _lost(self, seconds: float) -> int:
        """The command has no starter any more, or no kernel."""
        if self._ending:
            return 128 + signal.SIGTERM
        if not self._has_died(seconds):
            return 128 + signal.SIGKILL  # the run ends, so that becomes true
        if wait_readable([self._gate.ended], 1):
            return self._gate.status()
        hint = _last_words(os.read(self._console, 1 << 16))
        if self._gate.killed_for_memory():
            return 128 + signal.SIGKILL
        raise StockadeError(f"{self._kernel.name} died, so the run was stopped", hint=hint)

    def exec_error(self) -> int:
        return self._error


def version_of(program: str, state: State) -> str:
    """What it says of itself."""
    found = os.stat(program)
    key = (program, found.st_ino, found.st_size, found.st_ctime_ns)
    said = state.cached(key, lambda: output_of(program, "--version", "install it again"))
    return said.partition("\n")[0]
