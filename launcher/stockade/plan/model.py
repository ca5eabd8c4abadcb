"""The Plan: plain data that `run` executes and `explain` prints."""

from collections.abc import Iterable
from enum import Enum
from os.path import dirname

from stockade.fs.paths import enclosing
from stockade.git.repos import Repo
from stockade.host.certificates import Trust
from stockade.host.untrusted import Untrusted
from stockade.plan.access import Rules
from stockade.plan.environment import Environment
from stockade.policy.model import Origin, PathRule, Policy, Setting
from stockade.state.baseline import Baseline
from stockade.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from stockade.host.git_programs import Signer, SshClient

GIT_WAITS = ("/run/stockade/git-waits", "/run/stockade/git-goes")  # see run/inside_git.py
GIT_UNHINDERED = "/run/stockade/git-vets"  # the config without those two


class Type(Enum):
    """What a mount shows."""

    BIND = "bind"  # a path of the host
    FILE = "file"  # a read-only file whose content the plan gives
    OVERLAY = "overlay"  # a folder of the host, with the changes held back for review
    DEVICE = "device"
    TMPFS = "tmpfs"
    PROC = "proc"
    DEV = "dev"
    REDIRECT = "redirect"  # a symbolic link, mounted over a file of the host's
    LINK = "link"  # no mount: a symbolic link that leads to one


class Mount(NamedTuple):
    """One step in building the sandbox's file tree."""

    type: Type
    target: str
    origin: Origin
    source: str = ""  # a bind's real path, or a link's text
    writable: bool = False
    folder: bool = True
    content: bytes | None = None  # of a FILE; None makes it unreadable
    public: bool = False  # root too may read only what every user may
    buried: bool = False  # covered by a later mount; it only keeps its folder from being renamed
    size: int = 0  # the most that a tmpfs may hold
    layer: str = ""  # where a launch keeps an overlay's changes

    @property
    def of_host(self) -> bool:
        """Does it show the host's own files, at their own path?"""
        return self.type is Type.BIND and self.source == self.target

    @property
    def direct(self) -> bool:
        return self.of_host and self.writable


class Stores(NamedTuple):
    """The machine's files of authorities that programs read whatever the environment says."""

    bundles: tuple[str, ...]
    java: tuple[str, ...]


class NetworkPlan(NamedTuple):
    """What the gateway needs of a plan, beside its policy."""

    resolver: str  # the DNS stub's address inside
    trust: Trust
    stores: Stores


class Watch(NamedTuple):
    """What no mount can prevent, and so is watched for."""

    baseline: Baseline
    folders: list[str]  # that exist now, and in which a protected name could appear
    tracked: dict[Repo, list[str]]  # hidden files that git must pass over
    markers: list[str]  # each `.git` and `HEAD` in those folders
    matches: list[str]  # the protected names there. A few get no mount: see checkouts.py.
    since: int  # when their search began, by the clock that stamps files


class Tier(NamedTuple):
    """The second kernel of `isolation: gvisor` or `vm`."""

    program: str  # runsc or QEMU
    filters: tuple[bytes, ...]  # the policy's, for the guest. The plan's own are for that program.
    kernel: str = ""
    emulated: bool = False


class Plan(NamedTuple):
    """A whole boundary. It holds no secret and no descriptor, and nothing rewrites it."""

    policy: Policy
    rules: Rules
    mounts: tuple[Mount, ...]
    workspace: str
    start: str
    home: str
    home_store: str | None  # where the private home is kept, if it is
    environment: Environment
    filters: tuple[bytes, ...]
    network: NetworkPlan
    watch: Watch
    interpreter: str  # runs the gate
    untrusted: Untrusted
    warnings: tuple[str, ...]
    agent_files: tuple[tuple[str, bytes], ...] = ()  # copies that the private home starts with
    left_out: tuple[str, ...] = ()  # of an agent's set-up, each with what would bring it in
    unmatched: frozenset[PathRule] = frozenset()  # the policy's rules that name nothing at present
    git_left_out: tuple[tuple[str, str, str], ...] = ()  # a git setting, why, and its file
    missing_folders: tuple[str, ...] = ()  # of the host: a launch makes them, to mount them
    tool_files: tuple[tuple[str, str | bytes], ...] = ()  # for the private home: a source, or text
    git: "tuple[Signer | None, SshClient | None]" = (None, None)  # what the gateway runs for git
    tier: Tier | None = None

    @property
    def gvisor(self) -> bool:
        return self.policy.isolation.value == "gvisor"

    @property
    def cgroup_limits(self) -> dict[str, Setting[float]]:
        """A virtual machine is sized by its memory, and by whole processors."""
        vm = self.policy.isolation.value == "vm"
        return {
            name: limit
            for name, limit in self.policy.limits.items()
            if (
                name == "cpus" and limit.value % 1
                if vm
                else name in ("memory", "processes", "cpus")
            )
        }

    def in_kept_home(self, mounts: Iterable[Mount]) -> list[Mount]:
        """Those whose points lie in the private home that outlasts the run."""
        sources = {mount.target: mount.source for mount in self.mounts}
        return [
            mount
            for mount in mounts
            if not mount.buried and mount.target.startswith(f"{self.home}/")
            if sources.get(enclosing(dirname(mount.target), sources) or "", "") == self.home_store
        ]
