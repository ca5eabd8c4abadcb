"""Takes away what root would keep without capabilities: it owns the system's files.

As their owner it could read /etc/shadow, set core_pattern, or chmod the host's /dev/null.
"""

import os
import signal
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack

from stockade.linux import kernel
from stockade.linux.children import Child, die_with
from stockade.plan.devices import STANDARD
from stockade.plan.model import Mount, Type
from stockade.plan.mounts import mask
from stockade.policy.model import Origin
from stockade.sandbox.bubblewrap.sources import Sources, open_real

_MASK = "/dev/shm/.unreadable"
_NOT_PUBLIC = Origin("only root may read it")


def disown_system(mounts: Sequence[Mount], sources: Sources, stage: str) -> tuple[Mount, ...]:
    """Show root the system's folders as any other user sees them.

    An id-mapped mount in which no owner is mapped does that at no cost. Where the filesystem or a
    container forbids one, the folder is searched and what is not world-readable gets a mask.
    Returns those masks.
    """
    public = [mount for mount in mounts if mount.public]
    try:
        searched = _map_owners_away(public, sources, stage)
    except OSError:
        searched = public
    taken = {mount.target for mount in mounts}
    return tuple(
        mask(path, _NOT_PUBLIC, folder=folder)
        for mount in searched
        for path, folder in _not_public(_entries(mount.source), taken)
    )


def _map_owners_away(mounts: list[Mount], sources: Sources, stage: str) -> list[Mount]:
    """Returns the mounts for which it cannot be done."""
    # bubblewrap binds by name, so the trees are attached where only this launcher sees them.
    kernel.unshare(kernel.CLONE_NEWNS)
    kernel.mount("", "/", kernel.MS_REC | kernel.MS_SLAVE)
    os.makedirs(stage, exist_ok=True)
    kernel.mount("stage", stage, kernel.MS_NODEV | kernel.MS_NOSUID, "tmpfs")
    left = []
    with ExitStack() as stack:
        nobody = _namespace_without_users(stack)
        stack.callback(os.close, nobody)
        for number, mount in enumerate(mounts):
            real = open_real(mount.source)
            stack.callback(os.close, real)
            tree = kernel.open_tree(real)
            try:
                kernel.mount_setattr(tree, read_only=True, user_namespace=nobody)
            except OSError:
                os.close(tree)
                left.append(mount)
                continue
            (os.mkdir if mount.folder else os.mknod)(f"{stage}/{number}")
            kernel.move_mount(tree, f"{stage}/{number}")
            sources.put(mount, tree)
    return left


def _namespace_without_users(stack: ExitStack) -> int:
    ready, tell = os.pipe()
    launcher = os.getpid()

    def hold() -> None:
        kernel.unshare(kernel.CLONE_NEWUSER)
        die_with(launcher)
        os.write(tell, b"!")
        signal.pause()

    holder = Child("a user namespace", hold, [tell])
    stack.callback(holder.stop)
    os.close(tell)
    try:
        if not os.read(ready, 1):
            raise OSError(holder.last_words())
        for table in ("uid_map", "gid_map"):
            with open(f"/proc/{holder.pid}/{table}", "w") as file:
                file.write("65534 65534 1")  # a map may not be empty
        return os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
    finally:
        os.close(ready)
        kernel.pidfd_send_signal(holder.pidfd, signal.SIGKILL)  # it ends while the trees are made


def _not_public(paths: Iterable[str], skipped: Container[str]) -> Iterator[tuple[str, bool]]:
    """What other users may not read at or below those paths, and whether each is a folder."""
    for path in paths:
        if path in skipped:
            continue
        try:
            mode = os.lstat(path).st_mode
        except FileNotFoundError:
            continue
        needed = stat.S_IROTH | stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
        if mode & needed != needed:
            yield path, stat.S_ISDIR(mode)
        elif stat.S_ISDIR(mode):
            yield from _not_public(_entries(path), skipped)


def _entries(folder: str) -> list[str]:
    entries = os.scandir(folder) if os.path.isdir(folder) else ()
    return [entry.path for entry in entries if not entry.is_symlink()]


def shared_in_proc(proc: str) -> list[str]:
    """What in /proc belongs to the whole machine, not to a process."""
    entries = (entry for entry in os.scandir(proc) if not entry.is_symlink())
    return [f"/proc/{entry.name}" for entry in entries if not entry.name.isdigit()]


def devices(mounts: Sequence[Mount]) -> list[str]:
    return [*STANDARD, *(mount.target for mount in mounts if mount.type is Type.DEVICE)]


def _make_read_only(path: str) -> None:
    # The kernel does not let a user namespace clear these, and statvfs numbers them alike.
    flags = os.statvfs(path).f_flag & (kernel.MS_NOSUID | kernel.MS_NODEV | kernel.MS_NOEXEC)
    kernel.mount("", path, kernel.MS_REMOUNT | kernel.MS_BIND | kernel.MS_RDONLY | flags)


def private_in_proc(init: int) -> list[tuple[str, bool]]:
    """For a fork: what only root may read in a sandbox's /proc, and whether each is a folder."""
    os.chdir(f"/proc/{init}/root")  # so that no lookup depends on that process
    found = _not_public((f".{path}" for path in shared_in_proc("proc")), {"./proc/sys/net"})
    return [(path.removeprefix("."), folder) for path, folder in found]


def seal_kernel_files(mounts: Sequence[Mount], private: Iterable[tuple[str, bool]]) -> None:
    """Runs in the sandbox's mounts, as bubblewrap cannot make a usable device read-only."""
    for device in devices(mounts):
        _make_read_only(device)
    for path in shared_in_proc("/proc"):
        kernel.mount(path, path, kernel.MS_BIND)
        _make_read_only(path)
    os.mknod(_MASK, stat.S_IFREG)
    for path, folder in private:
        if folder:
            kernel.mount("hidden", path, kernel.MS_RDONLY, "tmpfs")
        else:
            kernel.mount(_MASK, path, kernel.MS_BIND)
            _make_read_only(path)
    os.unlink(_MASK)
