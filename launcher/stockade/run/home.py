"""Prepares mount points in the private home, which earlier sandboxes could write.

bubblewrap before 0.12 follows links when it creates a mount point, so each one is made here first,
one name at a time, following none.
"""

import fcntl
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from stockade.fs import tree
from stockade.plan.model import Mount, Plan, Type
from stockade.state.homes import MOUNT_POINTS, MountPoint, mount_points
from stockade.typed import IO


def prepare(
    plan: Plan, mounts: Sequence[Mount], stack: ExitStack, warn: Callable[[str], None]
) -> None:
    store = plan.home_store
    if not store:
        return
    os.makedirs(store, 0o700, exist_ok=True)
    os.chmod(store, 0o700)
    beside = os.path.dirname(store)
    # Removing a mount point detaches it in every sandbox, so only a run that is alone tidies up.
    in_use = stack.enter_context(open(f"{beside}/lock", "a"))  # noqa: SIM115
    with open(f"{beside}/{MOUNT_POINTS}", "a+") as made:
        fcntl.flock(made, fcntl.LOCK_EX)
        with suppress(BlockingIOError):
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_unused(store, made)
        fcntl.flock(in_use, fcntl.LOCK_SH)
        for mount in plan.in_kept_home(mounts):
            _make_point(store, mount.target.removeprefix(plan.home), mount, made, warn)


def _remove_unused(store: str, made: IO[str]) -> None:
    """An empty ~/.gitconfig left by an earlier grant would look like the agent's own."""
    made.seek(0)
    for name, link in mount_points(reversed(made.readlines())):
        with suppress(OSError):
            path = store + name
            if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
                continue
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                os.rmdir(path)
            elif os.readlink(path) == link if link else status.st_size == 0:
                os.unlink(path)
    made.truncate(0)


def _make_point(
    store: str, relative: str, mount: Mount, made: IO[str], warn: Callable[[str], None]
) -> None:
    names = relative.strip("/").split("/")
    parent = os.open(store, tree.FOLDER)
    for depth, name in enumerate(names, 1):
        last = depth == len(names)
        link = mount.source if last and mount.type is Type.LINK else ""
        wanted = (
            stat.S_IFLNK if link else stat.S_IFDIR if mount.folder or not last else stat.S_IFREG
        )
        path = "/" + "/".join(names[:depth])
        found = 0
        with suppress(FileNotFoundError):
            found = stat.S_IFMT(os.lstat(name, dir_fd=parent).st_mode)
        if found != wanted or (link and os.readlink(name, dir_fd=parent) != link):
            if link and found == wanted:  # a tool inside has switched it, and the host's counts
                os.unlink(name, dir_fd=parent)
            elif found:
                aside = f"{name[:200]}.displaced-{os.urandom(3).hex()}"
                os.rename(name, aside, src_dir_fd=parent, dst_dir_fd=parent)
                warn(f"~{path} in the private home was in the way of a mount; it is now {aside}")
            made.write(MountPoint(path, link).line())
            if link:
                os.symlink(link, name, dir_fd=parent)
            elif wanted == stat.S_IFDIR:
                os.mkdir(name, 0o700, dir_fd=parent)
            else:
                os.mknod(name, 0o600, dir_fd=parent)
        if not last:
            child = os.open(name, tree.FOLDER, dir_fd=parent)
            os.close(parent)
            parent = child
            if (mode := os.fstat(parent).st_mode) & 0o700 != 0o700:
                os.chmod(f"/proc/self/fd/{parent}", mode | 0o700)
    os.close(parent)


def seed(plan: Plan, gate: int) -> None:
    """The files of toolchains."""
    if plan.tool_files:
        from stockade.run import toolfiles

        toolfiles.bring(plan, gate)
