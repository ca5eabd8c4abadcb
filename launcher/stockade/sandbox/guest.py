"""A second kernel inside an ordinary checked sandbox. What gVisor and a virtual machine share.

The sandbox is released idle, and boots the guest. Only once that is seen from outside is there a
Checked, whose command goes to a starter in the guest.
"""

import errno
import json
import os
import select
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.linux.children import wait_readable
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox import inside
from stockade.sandbox.bubblewrap.backend import Bubblewrap
from stockade.sandbox.bubblewrap.live import ENDING, Gate
from stockade.sandbox.handle import ANSWER_SECONDS, Starter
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

_BOOT_SECONDS = 180  # under software emulation, on a busy machine
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Kernel(Protocol):
    """One kind of guest."""

    name: str
    program: str  # on the host. A process inside must be running it.
    door: tuple[str, int]  # where the guest's init listens
    owner_is_root: bool  # of the user's files, as the guest sees them
    own_loopback: bool

    def mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]: ...

    def argv(self, launch: Launch) -> list[str]: ...


class Guest:
    """The Backend."""

    def __init__(self, outer: Bubblewrap, kernel: Kernel) -> None:
        self._outer, self._kernel = outer, kernel
        self.overlay_fault = outer.overlay_fault

    def own_mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]:
        kernel = self._kernel
        assert plan.tier
        os.umask(umask := os.umask(0o077))
        settings = {
            "user": (os.getuid(), os.getgid()),
            "owner_is_root": kernel.owner_is_root,
            "door": kernel.door,
            "filters": [program.hex() for program in plan.tier.filters],
            "umask": umask,
            "open_files": self._outer.open_files,
        }
        told = file(plan, inside.SETTINGS, json.dumps(settings).encode())
        return [told, *kernel.mounts(plan, mounts)]

    def start(self, launch: Launch, stack: ExitStack) -> Waiting:
        return _Waiting(self._outer.start(launch, stack), launch, self._kernel, stack)


def file(plan: Plan, target: str, content: bytes) -> Mount:
    return Mount(Type.FILE, target, plan.policy.isolation.origin, folder=False, content=content)


class _Waiting:
    def __init__(self, outer: Waiting, launch: Launch, kernel: Kernel, stack: ExitStack) -> None:
        self._outer, self._launch, self._kernel, self._stack = outer, launch, kernel, stack
        self.stop = outer.stop

    def mount_guard(self, init: int, zones: dict[str, bool]) -> MountGuard:
        return self._outer.mount_guard(init, zones)

    @contextmanager
    def built(self, seconds: float | None) -> Iterator[tuple[int, int]]:
        self._seconds = seconds  # they count from the release, and not from before the boot
        with self._outer.built(None) as built:
            yield built

    def check(self) -> Checked:
        gate, kernel = self._outer.check(), self._kernel
        assert isinstance(gate, Gate)
        null = [os.open(f"/proc/{gate.init}/root{os.devnull}", os.O_RDWR) for _ in range(3)]
        gate.release(Command((), {}, "/", null))
        console = self._fork(gate, *kernel.argv(self._launch))
        with open(_BOOT_ID, "rb") as ours:
            if self._ready(console) == ours.read().strip() or not _runs(gate.init, kernel.program):
                raise StockadeError(
                    f"the sandbox failed its check: {kernel.name} is not running in it",
                    hint=f"the command was not started; is {kernel.program} the real one?",
                )
        if kernel.own_loopback:
            published = [port.inside for port, _ in self._launch.plan.policy.gateway.publish]
            self._ready(self._fork(gate, "ports", published))
        return _Command(gate, self._launch, kernel, console, self._seconds, self._stack)

    def _fork(self, gate: Gate, *arguments: object) -> int:
        """Returns the pipe with its output."""
        with ExitStack() as stack:
            output = os.dup(gate.fork(stack, boot, *arguments)[1])
        self._stack.callback(os.close, output)
        os.set_blocking(output, False)
        return output

    def _ready(self, output: int) -> bytes:
        """The rest of the line that says so. Nothing of the command's has run yet."""
        said, deadline = b"", time.monotonic() + _BOOT_SECONDS
        while b"\n" not in (rest := said.partition(inside.READY)[2]):
            left = deadline - time.monotonic()
            if left < 0 or not wait_readable([output], left) or not (more := os.read(output, 4096)):
                hint = " ".join(said[-1000:].decode(errors="replace").split())
                raise StockadeError(f"{self._kernel.name} did not start", hint=hint)
            said = said[-8192:] + more
        return rest.partition(b"\n")[0].strip()


def _runs(init: int, program: str) -> bool:
    """By the sandbox's own /proc, which is the host kernel's."""
    wanted, proc = os.stat(program), f"/proc/{init}/root/proc"
    for name in filter(str.isdigit, os.listdir(proc)):
        with suppress(OSError):
            if os.path.samestat(os.stat(f"{proc}/{name}/exe"), wanted):
                return True
    return False


class _Command:
    """Checked, and Running once it is released."""

    def __init__(
        self,
        gate: Gate,
        launch: Launch,
        kernel: Kernel,
        console: int,
        seconds: float | None,
        stack: ExitStack,
    ) -> None:
        self._gate, self._launch, self._kernel, self._console = gate, launch, kernel, console
        self._seconds = seconds
        self.pid, self.helpers, self.killed_for_memory = (
            gate.init,
            gate.helpers,
            gate.killed_for_memory,
        )
        self.kill_within, self.new_terminal = gate.kill_within, gate.new_terminal
        self._front = self._idle = self._ending = False
        self._stopped: int | None = None
        self._error = 0
        self._starter = self._new_starter(stack)
        self._events = stack.enter_context(select.epoll())
        self._events.register(gate.ended, select.EPOLLIN)
        self._events.register(self._starter.answers, select.EPOLLIN)
        self._events.register(console, select.EPOLLHUP)
        self.ended = self._events.fileno()
        self._stack = stack

    def new_starter(self, stack: ExitStack) -> list[int]:
        variables = {os.fsencode(n): os.fsencode(v) for n, v in self._launch.environment.items()}
        return self._gate.fork(
            stack, boot, "proxy", variables, os.fsencode(self._launch.plan.start)
        )

    def _new_starter(self, stack: ExitStack) -> Starter:
        with ExitStack() as passing:
            new = Starter(*map(os.dup, self.new_starter(passing)))
        stack.callback(new.close)
        if (new.receive(ANSWER_SECONDS) or (0, 0))[0] != starter.READY:
            raise StockadeError(f"{self._kernel.name} does not answer")
        return new

    def bring_to_foreground(self) -> None:
        self._front = True
        self._starter.tell("foreground")

    def release(self, command: Command) -> Running:
        if self._seconds:
            self.kill_within(self._seconds)
        self._idle, terminal = not command.argv, self._launch.terminal
        if self._idle:  # any `kill` in the guest can end its starter, and that ends no run
            self._events.unregister(self._starter.answers)
        else:
            passed = [*command.streams, *([terminal.slave] if terminal else ())]
            argv, places = list(map(os.fsencode, command.argv)), [0, 1, 2, 3 if terminal else None]
            details = (
                "quiet run",
                argv,
                dict[bytes, bytes](),
                os.fsencode(command.folder),
                places,
                self._front,
            )
            self._starter.send("start", *details, descriptors=passed)
        for descriptor in command.streams:
            os.close(descriptor)
        return self

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        if number == signal.SIGCONT:
            self._stopped = None
        if not self._idle:
            self._starter.tell("signal", int(number), to_group)
        elif number in ENDING and not self._ending:
            self._ending = True
            self.kill_within(GRACE_SECONDS)
            with suppress(StockadeError, OSError):
                self._starter = self._new_starter(self._stack)
                self._starter.tell("end all")
                self._events.register(self._starter.answers, select.EPOLLIN)

    def stopped_by(self) -> int | None:
        return self._stopped

    def status(self) -> int | None:
        if wait_readable([self._gate.ended], 0):
            return self._gate.status()
        match self._starter.receive(0) if self._ending or not self._idle else None:
            case (starter.STOPPED, number):
                self._stopped = number
            case (starter.EXITED | starter.EXITED_LEAVING, status) if status < 256:
                return status
            case (starter.NO_PROGRAM | starter.NO_FOLDER, code) if 0 < code < 256:
                self._error = code
                return 127 if code == errno.ENOENT else 126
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
        hint = " ".join(os.read(self._console, 1 << 16)[-1000:].decode(errors="replace").split())
        if self.killed_for_memory():
            return 128 + signal.SIGKILL
        raise StockadeError(f"{self._kernel.name} died, so the run was stopped", hint=hint)

    def exec_error(self) -> int:
        return self._error


def version_of(program: str, state: State) -> str:
    """What it says of itself."""
    import subprocess

    def ask() -> str:
        try:
            done = subprocess.run(
                [program, "--version"], env={}, input=b"", capture_output=True, timeout=20
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise StockadeError(f"{program} cannot be run: {error}") from None
        return (done.stdout or done.stderr).decode(errors="replace").partition("\n")[0]

    found = os.stat(program)
    return state.cached((program, found.st_ino, found.st_size, found.st_ctime_ns), ask)
