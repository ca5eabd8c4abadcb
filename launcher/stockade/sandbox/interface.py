"""What a run asks of a back end, and the stages through which a sandbox passes:

Launch --start--> Waiting --check--> Checked --release--> Running
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

from stockade.linux.children import Child
from stockade.plan.model import Mount, Plan
from stockade.typed import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from stockade.linux.activity import Activity

GRACE_SECONDS = 5  # between the SIGTERM that ends a run and its SIGKILL


class Pty(Protocol):
    """The private terminal that a sandbox gets."""

    slave: int

    def rescuer(self, stack: ExitStack) -> tuple[Callable[[], None], list[int]]: ...


class Launch(NamedTuple):
    """A Plan, with what it could only name: real files, placeholders and variables' values."""

    plan: Plan
    mounts: tuple[Mount, ...]
    environment: dict[str, str]
    folder: str  # the run's own
    terminal: Pty | None


class Command(NamedTuple):
    """What to run in a checked sandbox. The release closes the three descriptors."""

    argv: Sequence[str]  # empty for an idle sandbox
    environment: dict[str, str]
    folder: str
    streams: list[int]


class Job(Protocol):
    """A command, as job control sees it."""

    def bring_to_foreground(self) -> None:
        """On its private terminal. This may come before its start."""

    def send_signal(self, number: int, *, to_group: bool = False) -> None: ...

    def stopped_by(self) -> int | None:
        """The signal, or 0 on a kernel that does not say. None unless it is stopped."""


class Running(Protocol):
    """A released command. The sandbox ends with it."""

    def new_starter(self, stack: ExitStack) -> list[int]:
        """The socket and the pipe of one; see inside/starter.py. The stack closes them."""

    def new_terminal(self, stack: ExitStack) -> list[int]:
        """Both ends of a pty of the sandbox's own."""

    @property
    def ended(self) -> int:
        """A descriptor that is readable when `status` may have news."""

    def status(self) -> int | None:
        """None if it has not ended after all."""

    def exec_error(self) -> int:
        """After the end: the errno with which the command failed to start, or 0."""


class Checked(Job, Protocol):
    """A sandbox whose live boundary is the plan's. Through `pid`, /proc leads to its files."""

    pid: int
    helpers: list[Child]  # the back end's own, which the sandbox cannot do without
    forks: list[int]  # the socket that makes init fork, if the command runs beside that init
    killed_for_memory: Callable[[], int]  # how many processes, so far, at `limits.memory`

    def kill_within(self, seconds: float) -> None:
        """It holds even while the launcher is suspended."""

    def release(self, command: Command) -> Running: ...


class Restored(NamedTuple):
    """The paths whose covers the host's saves had detached."""

    covered: list[str]
    doubtful: list[str]  # of those: the sandbox may have used the new file meanwhile
    dropped: list[str]  # not covered again: whatever is there now counts as new


class MountGuard(Protocol):
    """Keeps the mounts in step with the host's own saves."""

    activity: "Activity"

    def interest(self) -> dict[int, int]: ...

    @property
    def waiting(self) -> bool: ...

    def restore(self, ready: dict[int, int] | None) -> Restored:
        """Given what a poll of `interest` found, or None to look."""

    def cover(self, mount: Mount) -> bool:
        """Hide or protect a file that is new. False if the sandbox still has a way to it."""

    def uncover(self, path: str) -> None:
        """Undo `cover`."""

    def show_new(self, path: str) -> None:
        """Have the mount of a granted file show the file that has that name now."""

    def filesystem(self, path: str) -> str: ...

    def follow_renames(self) -> None: ...

    def join(self) -> None: ...

    def close(self) -> None: ...


class Waiting(Protocol):
    """A sandbox that is being built, and that nothing can be run in."""

    def mount_guard(self, init: int, zones: dict[str, bool]) -> MountGuard:
        """For a process that was forked after the start."""

    def built(self) -> AbstractContextManager[tuple[int, int]]:
        """Waits for its mounts. Gives the pid of its first process, and its network namespace."""

    def check(self) -> Checked:
        """Waits for the gate, which may still be starting."""

    def stop(self) -> None:
        """Returns when every process inside is gone. May be called twice."""


class Backend(Protocol):
    """One way to build a boundary."""

    def overlay_fault(self, target: str, layer: str) -> str | None:
        """Why it cannot lay a layer's folder over one of the host's, if it cannot."""

    def own_mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]:
        """What it needs inside, beside those of a launch."""

    def start(self, launch: Launch, stack: ExitStack) -> Waiting: ...
