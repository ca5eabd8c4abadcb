"""What a bubblewrap binary offers, and the arguments that make it build a plan."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.host.untrusted import Untrusted
from stockade.linux import mountinfo
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox.bubblewrap import faults
from stockade.state.folder import State
from stockade.typed import NamedTuple

OLDEST = (0, 6, 1)
LARGE_PLAN = 200  # with more mounts than this, most are made by `bulk`
NAMESPACES = {
    "pid": "--unshare-pid",
    "user": "--unshare-user",
    "net": "--unshare-net",
    "ipc": "--unshare-ipc",
    "uts": "--unshare-uts",
    "cgroup": "--unshare-cgroup",
}
_UPGRADE = "install bubblewrap 0.6.1 or newer, from your distribution or conda-forge"


class Binary(NamedTuple):
    """One installed bubblewrap."""

    path: str
    version: tuple[int, ...]
    options: frozenset[str]


def inspect(untrusted: Untrusted, state: State) -> Binary:
    """Ask the binary itself, because distributions backport options."""
    status = os.stat(path := untrusted.require("bwrap", "bubblewrap"))
    key = (path, status.st_ino, status.st_size, status.st_ctime_ns)
    version, options = state.cached(key, lambda: _ask(path))
    return Binary(path, version, options)


def output_of(program: str, option: str, hint: str) -> str:
    import subprocess

    try:
        done = subprocess.run([program, option], env={}, input=b"", capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StockadeError(f"{program} cannot be run: {error}", hint=hint) from None
    return (done.stdout + done.stderr).decode(errors="replace").strip()


def _ask(path: str) -> tuple[tuple[int, ...], frozenset[str]]:
    reply = output_of(path, "--version", _UPGRADE)
    found = re.match(r"bubblewrap (\d+)\.(\d+)\.(\d+)", reply)
    if not found:
        raise faults.explain(f"{path} --version said: {reply[:300] or 'nothing'}", path)
    version = tuple(map(int, found.groups()))
    if version < OLDEST:
        raise StockadeError(f"{found[0]} at {path} is older than 0.6.1", hint=_UPGRADE)
    return version, frozenset(re.findall(r"--[a-z0-9-]+", output_of(path, "--help", _UPGRADE)))


def overlay_fault(bubblewrap: Binary, target: str, layer: str) -> str | None:
    import subprocess

    if "--overlay" not in bubblewrap.options:
        return "this bubblewrap has no overlays"
    if any(within(e.target, target) and e.target != target for e in mountinfo.read("self")):
        return "there is a mount inside it"
    os.mkdir(f"{layer}/work")
    trial = [bubblewrap.path, "--unshare-user", "--ro-bind", "/", "/", "--overlay-src", target]
    trial += ("--overlay", f"{layer}/files", f"{layer}/work", target, "/bin/sh", "-c", "")
    with suppress(OSError):
        os.setxattr(layer, "user.stockade", b"")  # an overlay marks replaced folders so
        if not subprocess.run(trial, env={}, input=b"", capture_output=True).returncode:
            return None
    return "these filesystems do not allow an overlay"


def arguments(
    plan: Plan,
    mounts: Sequence[Mount],
    bubblewrap: Binary,
    source: Callable[[Mount], str],
    filters: Sequence[object],
) -> Iterator[list[str]]:
    """One group of words for each step."""
    yield [*NAMESPACES.values()]
    # The filter refuses them too, which is all that an older bubblewrap has.
    nests = plan.gvisor if plan.tier else plan.policy.seccomp.value.user_namespaces
    if not nests and "--disable-userns" in bubblewrap.options:
        yield ["--disable-userns"]
    if plan.gvisor and os.getuid() == 0:
        yield ["--uid", "1"]  # with no capability, runsc could not map id 0 into its own namespace
    yield ["--cap-drop", "ALL", "--die-with-parent", "--as-pid-1", "--chdir", "/"]
    sealed, kept = ["/"], plan.in_kept_home(m for m in mounts if m.type is Type.LINK)
    for mount in mounts:
        if mount.type is Type.LINK:
            if mount not in kept:
                yield ["--symlink", mount.source, mount.target]
        elif mount.type is Type.REDIRECT:
            continue  # bubblewrap would follow the link, so it is attached before the checks
        elif mount.type is Type.OVERLAY:
            layer = mount.layer or "HELD"
            upper = ("--overlay", f"{layer}/files", f"{layer}/work")
            yield ["--overlay-src", source(mount), *upper, mount.target]
        elif mount.type is Type.DEVICE:
            yield ["--dev-bind", source(mount), mount.target]
        elif mount.type in (Type.BIND, Type.FILE):
            yield ["--bind" if mount.writable else "--ro-bind", source(mount), mount.target]
        else:
            if mount.size and "--size" not in bubblewrap.options:
                hint = "install bubblewrap 0.7 or newer, or remove limits.tmp"
                raise StockadeError("this bubblewrap cannot limit a folder's size", hint=hint)
            size = ["--size", str(mount.size)] if mount.size else []
            shared = ["--perms", "1777"] if mount.target in ("/tmp", "/var/tmp") else []
            yield [*size, *shared, f"--{mount.type.value}", mount.target]
            if not mount.writable and not mount.buried:
                sealed.append(mount.target)  # last, since deeper mounts need points in it
    for target in sealed:
        yield ["--remount-ro", target]
    for descriptor in filters:
        yield ["--add-seccomp-fd", str(descriptor)]
