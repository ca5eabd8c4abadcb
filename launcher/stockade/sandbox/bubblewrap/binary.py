"""What a bubblewrap binary offers, and the arguments that make it build a plan."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox.bubblewrap import faults
from stockade.state.folder import State

OLDEST = (0, 6, 1)
NAMESPACES = {
    "pid": "--unshare-pid",
    "user": "--unshare-user",
    "net": "--unshare-net",
    "ipc": "--unshare-ipc",
    "uts": "--unshare-uts",
    "cgroup": "--unshare-cgroup",
}
_UPGRADE = "install bubblewrap 0.6.1 or newer, from your distribution or conda-forge"


class Bubblewrap(NamedTuple):
    path: str
    version: tuple[int, ...]
    options: frozenset[str]


def inspect(path: str, state: State) -> Bubblewrap:
    """Ask the binary itself, because distributions backport options."""
    status = os.stat(path)
    key = (path, status.st_ino, status.st_size, status.st_ctime_ns)
    version, options = state.cached(key, lambda: _ask(path))
    return Bubblewrap(path, version, options)


def _ask(path: str) -> tuple[tuple[int, ...], frozenset[str]]:
    import subprocess

    def output(option: str) -> str:
        try:
            done = subprocess.run(
                [path, option], env={}, input=b"", capture_output=True, timeout=10
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise StockadeError(f"bubblewrap cannot be run: {error}", hint=_UPGRADE) from None
        return (done.stdout + done.stderr).decode(errors="replace").strip()

    reply = output("--version")
    found = re.match(r"bubblewrap (\d+)\.(\d+)\.(\d+)", reply)
    if not found:
        raise faults.explain(f"{path} --version said: {reply[:300] or 'nothing'}", path)
    version = tuple(map(int, found.groups()))
    if version < OLDEST:
        raise StockadeError(f"{found[0]} at {path} is older than 0.6.1", hint=_UPGRADE)
    return version, frozenset(re.findall(r"--[a-z0-9-]+", output("--help")))


def arguments(
    plan: Plan, bubblewrap: Bubblewrap, source: Callable[[Mount], str], filters: Sequence[object]
) -> Iterator[list[str]]:
    """One group of words for each step."""
    yield [*NAMESPACES.values()]
    # The filter refuses them too, which is all that an older bubblewrap has.
    if not plan.policy.seccomp.value.user_namespaces and "--disable-userns" in bubblewrap.options:
        yield ["--disable-userns"]
    yield ["--cap-drop", "ALL", "--die-with-parent", "--chdir", "/"]
    sealed = ["/"]
    for mount in plan.mounts:
        if mount.type is Type.LINK:
            if not plan.in_kept_home(mount):
                yield ["--symlink", mount.source, mount.target]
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
