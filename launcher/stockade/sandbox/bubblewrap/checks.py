"""Looks at the waiting gate from outside. Nothing here takes bubblewrap's or the gate's word."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from stockade.errors import StockadeError
from stockade.fs.paths import lineage
from stockade.linux import mountinfo
from stockade.linux.children import pids
from stockade.linux.mountinfo import Entry
from stockade.plan.devices import STANDARD
from stockade.plan.model import Mount, Type
from stockade.policy.model import Origin
from stockade.sandbox.bubblewrap import root
from stockade.sandbox.bubblewrap.binary import NAMESPACES
from stockade.sandbox.bubblewrap.sources import Sources

_CAPABILITIES = ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")
_FILESYSTEMS = {Type.TMPFS: "tmpfs", Type.DEV: "tmpfs", Type.PROC: "proc"}
# With some modules loaded, the kernel puts these in every new namespace, down and with no route.
_TUNNEL_STUBS = "tunl0 sit0 gre0 gretap0 erspan0 ip_vti0 ip6_vti0 ip6tnl0 ip6gre0"


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise StockadeError(
            f"the sandbox failed its check: {fault}",
            hint="the command was not started; see whether bwrap on PATH is the real bubblewrap",
        )


def status(process: int | str) -> dict[str, str]:
    with open(f"/proc/{process}/status", "rb", buffering=0) as file:
        lines = file.read().decode(errors="replace").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def namespaces(init: int) -> dict[str, str]:
    """Those of the sandbox's first process. No helper may enter one before this has passed."""
    ours, theirs = _namespaces("self"), _namespaces(init)
    for name in theirs:
        _require(ours[name] != theirs[name], f"it shares the launcher's {name} namespace")
    _require(pids(init)[-1] == 1, "it joined an existing pid namespace")
    return theirs


def _namespaces(process: int | str) -> dict[str, str]:
    return {name: os.readlink(f"/proc/{process}/ns/{name}") for name in (*NAMESPACES, "mnt")}


def parent(process: int) -> int:
    return int(status(process)["PPid"])


def membership(gate: int, init: int, checked: dict[str, str]) -> None:
    """Ties the gate to the process that bubblewrap named, and to what `namespaces` returned."""
    _require(parent(gate) == init, "its gate is no child of its pid namespace's first process")
    for found in map(_namespaces, (gate, init)):
        for name in checked:
            _require(found[name] == checked[name], f"it has more than one {name} namespace")


def privileges(gate: int, init: int, filters: list[int], listeners: list[int]) -> None:
    """Each of the `listeners` stands for one more filter, which only reports calls."""
    for listener in listeners:
        real = os.readlink(f"/proc/self/fd/{listener}") == "anon_inode:seccomp notify"
        _require(real, "its seccomp filters are not in place")
    expected = str(int(status("self")["Seccomp_filters"]) + len(filters) + len(listeners))
    for facts in map(status, (gate, init)):
        _require(not any(int(facts[key], 16) for key in _CAPABILITIES), "it holds capabilities")
        _require(facts["NoNewPrivs"] == "1", "it may gain privileges")
        _require(facts["Seccomp_filters"] == expected, "its seccomp filters are not in place")
    for descriptor in filters:
        # The offset is shared with bubblewrap's copy, so this tells our filters from any others.
        read = os.lseek(descriptor, 0, os.SEEK_CUR) == os.fstat(descriptor).st_size
        _require(read, "its seccomp filters are not the plan's")


def network(gate: int) -> None:
    with open(f"/proc/{gate}/net/dev") as file:
        links = {line.partition(":")[0].strip() for line in file if ":" in line}
    extra = links - {"lo", *_TUNNEL_STUBS.split()}
    _require(not extra, f"it has network links besides loopback: {', '.join(sorted(extra))}")


def mounts(gate: int, wanted: Sequence[Mount], sources: Sources, terminal: int | None) -> None:
    table, host = mountinfo.read(gate), mountinfo.read("self")
    planned = [mount for mount in wanted if mount.type is not Type.LINK]
    by_number = {entry.number: entry for entry in table}
    host_devices = {entry.device for entry in host}
    checked: set[int] = set()

    def top(path: str) -> tuple[Entry, os.stat_result]:
        """The mount that the sandbox sees at a path."""
        descriptor = os.open(f"/proc/{gate}/root{path}", os.O_PATH | os.O_NOFOLLOW)
        try:
            entry = by_number.get(mountinfo.number_of(descriptor))
            _require(entry and entry.target == path, f"{path} is not mounted")
            assert entry
            checked.add(entry.number)
            return entry, os.fstat(descriptor)
        finally:
            os.close(descriptor)

    for mount in (Mount(Type.TMPFS, "/", Origin("the root")), *planned):
        if mount.buried:
            continue
        entry, found = top(mount.target)
        if mount.type is Type.REDIRECT:
            right = os.path.samestat(found, os.lstat(sources.link(mount.source)))
            _require(right, f"{mount.target} shows something other than planned")
            continue
        _require(mount.writable or not entry.writable, f"{mount.target} is writable")
        flags = {"nosuid"} if mount.type is Type.DEVICE else {"nosuid", "nodev"}
        _require(flags <= {*entry.options}, f"{mount.target} allows devices")
        if mount.type is Type.OVERLAY:
            # An overlay's top shows the times of its upper folder, and nobody can set a ctime.
            upper = os.stat(f"{mount.layer}/files")
            right = entry.filesystem == "overlay" and found.st_ctime_ns == upper.st_ctime_ns
        elif mount.type in _FILESYSTEMS:
            right = (
                entry.filesystem == _FILESYSTEMS[mount.type] and entry.device not in host_devices
            )
        else:
            right = os.path.samestat(found, sources.status(mount))
        if mount.size:
            room = os.statvfs(f"/proc/{gate}/root{mount.target}")
            right = right and 0 < (room.f_blocks - 1) * room.f_frsize < mount.size
        _require(right, f"{mount.target} shows something other than planned")

    devices = {path: os.stat(path) for path in STANDARD}
    if terminal is not None:
        devices["/dev/console"] = os.fstat(terminal)
    for path, device in devices.items():
        _require(top(path)[1].st_rdev == device.st_rdev, f"{path} is another device")
    _require(top("/dev/pts")[0].device not in host_devices, "it has the host's terminals")
    if os.getuid() == 0:
        for path in (*root.devices(wanted), *root.shared_in_proc(f"/proc/{gate}/root/proc")):
            _require(not top(path)[0].writable, f"root could change {path}")

    expected = Counter(("/", "/dev/pts", *devices, *(mount.target for mount in planned)))
    inherited = Counter(_submounts(planned, sources, host))
    proc = top("/proc")[0]
    for entry in table:
        _require(not entry.follows, f"the host's new mounts would appear in {entry.target}")
        keys = [(entry.target, entry.device, entry.root, w) for w in (entry.writable, True)]
        key = next((key for key in keys if inherited[key] > 0), None)
        if key and entry.number not in checked:
            inherited[key] -= 1
        elif entry.writable and inherited[entry.target, entry.device, entry.root, False] > 0:
            raise StockadeError(
                f"{entry.target} is a mount that cannot be made read-only",
                hint="grant a folder that does not hold it, or deny its parent",
            )
        elif not _seals_proc(entry, proc, host_devices):
            expected[entry.target] -= 1
    for target, balance in expected.items():
        _require(balance >= 0, f"it has a mount at {target} that the plan lacks")
        _require(balance <= 0, f"a mount at {target} is missing")


def _submounts(
    planned: list[Mount], sources: Sources, host: list[Entry]
) -> Iterator[tuple[str, str, str, bool]]:
    """A bind brings along what the host has mounted below its source."""
    below: dict[str, list[Entry]] = {}
    for entry in host:
        for folder in lineage(os.path.dirname(entry.target)):
            below.setdefault(folder, []).append(entry)
    for mount in planned:
        if mount.type is Type.BIND and mount.folder:
            source = sources.path(mount)
            for entry in below.get(source, ()):
                target = mount.target + entry.target.removeprefix(source)
                yield target, entry.device, entry.root, mount.writable


def _seals_proc(entry: Entry, proc: Entry, host_devices: set[str]) -> bool:
    """Is it a read-only cover on part of /proc, which shows nothing new?"""
    if entry.writable or not entry.target.startswith("/proc/"):
        return False
    if entry.device == proc.device:
        return entry.root == entry.target.removeprefix("/proc")
    return entry.filesystem == "tmpfs" and entry.device not in host_devices
