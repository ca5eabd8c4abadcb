"""Makes the masks, read-only binds and pins of a large plan, after bubblewrap has made the rest.

bubblewrap takes 9,000 arguments, and reads the whole mount table again for each mount. The checks
do not care who made a mount, and verify these like the others.
"""

import os
from collections.abc import Sequence

from stockade.errors import StockadeError
from stockade.fs.paths import enclosing, lineage
from stockade.linux import kernel, mountinfo
from stockade.plan.model import Mount, Type
from stockade.sandbox.bubblewrap.sources import Sources, open_real
from stockade.typed import NamedTuple

_MAX_EARLY = 2000  # a mount needs up to four of bubblewrap's arguments
_BATCH = 256  # descriptors that are open at once
_SPARE = "/dev"  # it always exists, and no grant is in it or above it
_UNPLANNED = 200  # room for devices and for the covers in /proc


class Split(NamedTuple):
    """A plan's mounts by who makes them, each group in the plan's order."""

    early: list[Mount]  # bubblewrap's
    late: list[Mount]
    pins: dict[str, list[Mount]]  # late too, by the writable folder that holds them


def split(mounts: Sequence[Mount]) -> Split:
    shown = {mount.target: mount for mount in mounts if not mount.buried}
    needed = {
        folder
        for mount in shown.values()
        if not _can_wait(mount, shown.get(_above(mount, shown)))
        for folder in lineage(mount.target)
    }
    parts = Split([], [], {})
    for mount in mounts:
        if mount.buried and mount.type is Type.TMPFS:
            parts.pins.setdefault(_above(mount, shown), []).append(mount)
        else:
            (parts.early if mount.target in needed else parts.late).append(mount)
    if len(parts.early) > _MAX_EARLY:
        raise StockadeError(
            f"the policy needs {len(parts.early)} mounts for what it grants, "
            f"and {_MAX_EARLY} is the most",
            hint="grant whole folders in place of their files",
        )
    return parts


def _above(mount: Mount, shown: dict[str, Mount]) -> str:
    return enclosing(os.path.dirname(mount.target), shown) or ""


def _can_wait(mount: Mount, base: Mount | None) -> bool:
    """Does it only restrict something that is already there to be mounted on?"""
    if mount.writable or mount.public or mount.type not in (Type.BIND, Type.FILE, Type.TMPFS):
        return False
    if not base or base.public or base.type not in (Type.BIND, Type.OVERLAY):
        return False
    point = base.source + mount.target.removeprefix(base.target)
    return base.source == base.target or os.path.lexists(point)


def check_room(mounts: Sequence[Mount]) -> None:
    """Past its limit the kernel says only that no space is left."""
    with open("/proc/sys/fs/mount-max") as file:
        most = int(file.read())
    if (needed := len(mounts) + len(mountinfo.read("self")) + _UNPLANNED) > most:
        raise StockadeError(
            f"the policy needs about {needed} mounts, and this machine allows {most}",
            hint="name whole folders in place of their files, or raise fs.mount-max with sysctl",
        )


def attach(parts: Split, sources: Sources, namespace: int) -> None:
    """For a process that has forked for this. It ends up in a copy of the host's mounts.

    The mounts are copied there, because copying one takes time for each mount on its source.
    """
    kernel.enter_owner(namespace)
    kernel.unshare(kernel.CLONE_NEWNS)
    host = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    contents = {mount.content for mount in parts.late if mount.type is Type.FILE}
    files = {content: open_real(sources.stored(content)) for content in contents}
    kernel.mount("hidden", _SPARE, 0, "tmpfs")
    os.chmod(_SPARE, 0o755)
    empty = open_real(_SPARE)

    def copy(mount: Mount) -> int:
        if mount.type is Type.BIND:
            tree = kernel.open_tree(source := open_real(mount.source))
            os.close(source)
        else:
            tree = kernel.open_tree(files[mount.content] if mount.type is Type.FILE else empty)
        kernel.mount_setattr(tree, read_only=True)
        return tree

    def place(mounts: list[Mount]) -> None:
        for start in range(0, len(mounts), _BATCH):
            kernel.setns(host)
            trees = [(mount.target, copy(mount)) for mount in mounts[start : start + _BATCH]]
            kernel.setns(namespace)
            for target, tree in trees:
                try:
                    kernel.move_mount(tree, target)
                except OSError as error:
                    raise OSError(f"{target}: {error.strerror}") from None
                os.close(tree)

    kernel.setns(namespace)
    for folder, pins in parts.pins.items():
        # Pins belong on the buried mount of the folder, so the one that covers it steps aside.
        cover = os.open(folder, os.O_PATH | os.O_NOFOLLOW)
        kernel.move_mount(cover, _SPARE)
        place(pins)
        kernel.move_mount(cover, folder)
        os.close(cover)
    place(parts.late)
    kernel.setns(host)
