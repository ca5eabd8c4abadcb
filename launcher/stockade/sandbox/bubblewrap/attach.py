"""Adds mounts to a sandbox that is already built, from a process that has forked for that."""

import os
import stat
from collections.abc import Iterable

from stockade.linux import kernel
from stockade.plan.model import Mount, Type
from stockade.sandbox.bubblewrap.sources import Sources, open_real


def attach(mounts: Iterable[Mount], sources: Sources, namespace: int) -> None:
    """Each is made in a copy of the host's mounts, and then moved into the sandbox's.

    The process ends up in the sandbox's mount namespace.
    """
    kernel.enter_owner(namespace)
    kernel.unshare(kernel.CLONE_NEWNS)
    os.open("/proc/self/ns/mnt", os.O_RDONLY)  # or leaving the copy would wait for its removal
    copies = []
    for mount in sorted(mounts, key=lambda each: each.target):
        point = os.fstat(open_real(mount.target))
        copy = kernel.open_tree(_source(mount, sources, folder=stat.S_ISDIR(point.st_mode)))
        # A link too: an inner bubblewrap would try to add these flags, and fail by following it.
        kernel.mount_setattr(copy, read_only=not (mount.buried or mount.writable))
        copies.append((mount.target, point, copy))
    kernel.setns(namespace)
    for target, point, copy in copies:
        # A link suits whatever file is there, and in a review that is the overlay's.
        link = stat.S_ISLNK(os.fstat(copy).st_mode)
        if not link and not os.path.samestat(point, os.lstat(target)):
            raise OSError(f"{target} changed again")
        kernel.move_mount(copy, target)


def _source(mount: Mount, sources: Sources, *, folder: bool) -> int:
    if mount.type is Type.REDIRECT:
        return os.open(sources.link(mount.source), os.O_PATH | os.O_NOFOLLOW)
    if mount.buried or mount.type is Type.BIND:
        return open_real(mount.target if mount.buried else mount.source)
    if not folder:
        return open_real(sources.stored(mount.content))
    kernel.mount("hidden", mount.target, 0, "tmpfs")
    return open_real(mount.target)
