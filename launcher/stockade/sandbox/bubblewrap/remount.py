"""Puts masks and read-only mounts back when the host replaces what they covered.

Renaming over a file, or deleting it, detaches the mounts on it in every namespace. Until they are
back the sandbox can use the new file, so any sign that it did is reported.
"""

import os
import select
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, within
from stockade.linux import inotify, kernel, mountinfo, watches
from stockade.linux.activity import Activity
from stockade.linux.children import Child
from stockade.plan.model import Mount, Type
from stockade.sandbox.bubblewrap.attach import attach
from stockade.sandbox.bubblewrap.sources import Sources, open_real
from stockade.sandbox.interface import Restored

# An editor may delete a file and write it again. Later than this, it counts as a new one.
_REWRITE_SECONDS = 0.1
_READER_SECONDS = 0.2
_ATTEMPTS = 5
_PF_EXITING = 4
_TICK_NANOSECONDS = 10_000_000  # by which a file's stamp may lag
_CHANGED = inotify.MODIFY | inotify.ATTRIB


def _exposed(mounts: Sequence[Mount]) -> list[Mount]:
    """The restricting mounts whose points are the host's own files."""
    shown = {mount.target: mount for mount in mounts if not mount.buried}
    return [
        mount
        for mount in mounts
        if not mount.direct and mount.type in (Type.BIND, Type.FILE, Type.TMPFS, Type.REDIRECT)
        if not mount.writable or mount.type is Type.BIND
        if not (mount.buried and mount.type is Type.BIND)
        if (base := enclosing(os.path.dirname(mount.target), shown)) and shown[base].of_host
    ]


def _hides(mount: Mount) -> bool:
    """A mask does, and so does the link that covers a git config with credentials."""
    return mount.type is Type.FILE or (mount.type is Type.REDIRECT and mount.content is not None)


def _beside(path: str) -> str:
    """Enter a file's folder, with no link on the way, and give its name there."""
    folder, name = os.path.split(path)
    os.chdir(folder)
    if os.getcwd() != folder:
        raise OSError(f"{folder} has moved inside the sandbox")
    return name


class Remounter:
    """The MountGuard of a sandbox that bubblewrap built."""

    def __init__(
        self,
        mounts: Sequence[Mount],
        sources: Sources,
        init: int,
        zones: dict[str, bool],
        shared: bool,
    ) -> None:
        """`shared` means that every mount namespace inside follows the sandbox's."""
        self._shared = shared
        self._mounts = {mount.target: mount for mount in _exposed(mounts)}
        self._sources = sources
        self._init = init
        self._zones = zones
        self._namespace = os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY)
        self._table = os.open(f"/proc/{init}/mountinfo", os.O_RDONLY)
        self._missing: dict[str, float] = {}
        self._planned = {mount.target: mount for mount in mounts if not mount.buried}
        self._late: dict[str, int] = {}  # covers that the plan lacks, with their mounts' numbers
        self._moved: set[str] = set()
        self._dropped: list[str] = []
        self._intact = 0  # when no file was last seen uncovered
        self.activity = Activity(init)
        self._unwatched: set[str] = set()
        self._uses = watches.open_events(0)
        for mount in self._mounts.values():
            self._watch(mount)

    def _watch(self, mount: Mount) -> None:
        used = 0 if mount.buried else _CHANGED | (inotify.OPEN if _hides(mount) else 0)
        folder, mask = os.path.dirname(mount.target), inotify.APPEARED | inotify.REMOVED | used
        try:
            self._uses.watch(folder, mask)
        except PermissionError:
            self._unwatched.add(mount.target)
        if not isinstance(self._uses, inotify.Inotify):  # nothing else reports an open
            self._unwatched.add(mount.target)

    @property
    def waiting(self) -> bool:
        return any(time.monotonic() < deadline for deadline in self._missing.values())

    def interest(self) -> dict[int, int]:
        """Every open beside a hidden file is an event, so those wake nobody until one is gone."""
        return {
            self._table: select.POLLPRI,
            self._uses.descriptor: select.POLLIN * bool(self._missing),
        }

    def join(self) -> None:
        """Enter the sandbox's user namespace. From any other, no mount could be put back."""
        kernel.enter_owner(self._namespace)

    def close(self) -> None:
        self._uses.close()

    def _mounted(self) -> dict[str, mountinfo.Entry]:
        return {entry.target: entry for entry in mountinfo.reread(self._table)}

    def filesystem(self, path: str) -> str:
        mounted = self._mounted()
        return mounted[enclosing(os.path.dirname(path), mounted) or "/"].filesystem

    def follow_renames(self) -> None:
        """When a folder is renamed, the mounts in it move along and still protect.

        Nothing pins the folders above a late cover, so the sandbox can do that too.
        """
        table = mountinfo.reread(self._table)
        targets = {entry.number: entry.target for entry in table}
        for target, number in list(self._late.items()):
            if number not in targets:
                self._late[target] = 0  # the host has detached it, and its number will be reused
            elif targets[number] != target and targets[number].endswith(os.path.basename(target)):
                self._drop(target)
        mounted = {entry.target: entry for entry in table}
        for target in self._moved - mounted.keys():
            self._drop(target)
        for target, entry in mounted.items():
            if entry.filesystem != "tmpfs" and not entry.writable and target not in self._zones:
                self._zones[target] = False
                self._moved.add(target)

    def _drop(self, target: str) -> None:
        for table in (self._mounts, self._missing, self._late, self._zones):
            table.pop(target, None)
        self._moved.discard(target)
        self._dropped.append(target)

    def restore(self, ready: dict[int, int] | None) -> Restored:
        began = time.time_ns()
        used = dict(self._restore(table_changed=ready is None or self._table in ready))
        self._intact = began
        dropped, self._dropped = self._dropped, []
        return Restored(list(used), [path for path in used if used[path]], dropped)

    def cover(self, mount: Mount) -> bool:
        self._watch(mount)
        if mount.type is Type.FILE:
            self._sources.stored(mount.content)  # once, and not in each fork
        job = partial(attach, [mount], self._sources, self._namespace)
        failure = Child("mounting", job, [self._namespace]).failure()
        if failure or not (entry := self._mounted().get(mount.target)):
            return False
        self._mounts[mount.target], self._late[mount.target] = mount, entry.number
        self._zones[mount.target] = False
        with suppress(OSError):
            inode = os.lstat(mount.target).st_ino
            return not (any(self._held_open(mount)) or inode in self.activity.mappings())
        return False

    def uncover(self, path: str) -> None:
        def unmount() -> None:
            kernel.enter(self._namespace)
            kernel.unmount(_beside(path))

        if path in self._late:
            Child("unmounting", unmount, [self._namespace]).failure()  # it may have gone already
            self._drop(path)
            self._dropped.remove(path)

    def show_new(self, path: str) -> None:
        mount = self._planned.get(path)
        if not mount or not mount.of_host or path in self._mounts:
            return
        mounted = path in self._mounted()

        def swap() -> None:
            kernel.enter_owner(self._namespace)
            kernel.unshare(kernel.CLONE_NEWNS)
            found = os.fstat(source := open_real(path))
            # Another sandbox may have put a link there, to a file that it cannot read itself.
            if not stat.S_ISREG(found.st_mode) or found.st_nlink != 1:
                raise OSError("it is no longer a regular file with one name")
            kernel.mount_setattr(copy := kernel.open_tree(source), read_only=not mount.writable)
            kernel.setns(self._namespace)
            name = _beside(path)
            if mounted:  # nothing can be mounted on a file that has lost its name
                kernel.unmount(name)
            kernel.move_mount(copy, name)

        if failure := Child("mounting", swap, [self._namespace]).failure():
            raise StockadeError(failure)

    def _restore(self, *, table_changed: bool) -> Iterator[tuple[str, bool]]:
        events = [
            event for event in self._uses.read() if event.path in self._mounts or not event.path
        ]
        moved = any(
            event.mask & (inotify.APPEARED | inotify.REMOVED | inotify.OVERFLOW) for event in events
        )
        if not (moved or table_changed or self._missing):
            return
        if self._late:
            self.follow_renames()
        mounted = self._mounted()
        gone = [mount for mount in self._mounts.values() if mount.target not in mounted]
        back = list(filter(self._wanted, gone))
        if not back:
            return
        self._mount_again(back)
        # A reader of a protected file could open it again for writing, which would be an event.
        deadline = time.monotonic() + _READER_SECONDS
        for mount in (each for each in back if each.type is Type.BIND):
            while any(self._held_open(mount)) and time.monotonic() < deadline:
                time.sleep(0.005)
        events += self._uses.read()
        for mount in back:
            self._missing.pop(mount.target, None)
            self._watch(mount)
            if not mount.buried:
                self._zones[mount.target] = False
                if (
                    mount.type is Type.BIND
                    and any(self._held_open(mount))
                    and self._was_used(mount, events)
                ):
                    raise StockadeError(
                        f"the host replaced {mount.target}, and the sandbox may have used it "
                        "and can still change it, so the run was stopped"
                    )
                yield mount.target, self._was_used(mount, events)

    def _wanted(self, mount: Mount) -> bool:
        """For a mount that is gone: is there something to put it back on?"""
        found = tree.status(mount.target)
        deadline = self._missing.setdefault(mount.target, time.monotonic() + _REWRITE_SECONDS)
        if (
            mount.type is Type.BIND or (mount.target in self._late and not found)
        ) and time.monotonic() > deadline:
            # Whoever makes it now, it is an absent protected file like any other.
            self._drop(mount.target)
            return False
        parent = enclosing(os.path.dirname(mount.target), self._zones) or ""
        covered = parent in self._mounts and self._mounts[parent].type is Type.TMPFS
        return found is not None and not covered

    def _mount_again(self, mounts: list[Mount]) -> None:
        failure = ""
        for _ in range(_ATTEMPTS):  # the host may be replacing it several times in a row
            failure = Child(
                "mounting",
                partial(attach, mounts, self._sources, self._namespace),
                [self._namespace],
            ).failure()
            mounted = self._mounted()
            self._late |= {t: mounted[t].number for t in self._late if t in mounted}
            mounts = [m for m in mounts if m.target not in mounted and tree.status(m.target)]
            if not mounts:
                return
        raise StockadeError(
            f"the host replaced {mounts[0].target}, and it could not be covered again, "
            "so the run was stopped",
            hint=failure,
        )

    def _was_used(self, mount: Mount, events: list[inotify.Event]) -> bool:
        if any(map(self._has_own_mounts, self.activity.processes())):
            return True  # even if it has slept, it can use the file from now on
        if self.activity.slept_since(self._intact):
            return False
        if mount.target in self._unwatched:
            return True  # without events, nothing shows that it was not
        found = tree.status(mount.target)
        if found and stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
            return True
        if any(self._held_open(mount)) or mount.type is Type.TMPFS:
            return True  # what was opened in a whole folder cannot be known
        # Events do not say who caused them, so all but those of the replacement count.
        masks = [event.mask for event in events if event.path in (mount.target, "")]
        start = next((n for n, mask in enumerate(masks) if mask & inotify.APPEARED), -1)
        saves = [n for n, mask in enumerate(masks) if mask & inotify.APPEARED]
        if mount.type is Type.BIND and saves[1:] and self._is_hosts(mount.target):
            start = saves[-1]  # the host has saved it several times in a row
        later = masks[start + 1 :]
        if start >= 0 and masks[start] & inotify.CREATE:
            later = [m for m in later if not m & _CHANGED][1 if _hides(mount) else 0 :]
        watched = inotify.OPEN | inotify.MOVED_FROM if _hides(mount) else _CHANGED
        return any(mask & watched for mask in later) or any(m & inotify.OVERFLOW for m in masks)

    def _is_hosts(self, path: str) -> bool:
        """Was it made while the cover was gone, when nothing inside stored data?"""
        with suppress(OSError):
            return (
                kernel.birth_time(path) > self._intact - _TICK_NANOSECONDS
                and self.activity.stored_nothing_since(self._intact - _TICK_NANOSECONDS)
                and self.activity.ended_nothing_since(self._intact - _TICK_NANOSECONDS)
            )
        return False

    def _held_open(self, mount: Mount) -> Iterator[bool]:
        """Does a process hold the uncovered file, or have mounts of its own that stay uncovered?"""
        cover = self._mounted().get(mount.target)
        for process in self.activity.processes():
            try:
                yield self._has_own_mounts(process)
                for name in os.listdir(f"{process}/fd"):
                    with suppress(FileNotFoundError):
                        if within(os.readlink(f"{process}/fd/{name}"), mount.target):
                            with open(f"{process}/fdinfo/{name}") as file:
                                yield not cover or f"mnt_id:\t{cover.number}\n" not in file.read()
            except (FileNotFoundError, ProcessLookupError):
                continue
            except PermissionError:  # it has made itself undumpable, or is ending
                yield not _is_ending(process)

    def _has_own_mounts(self, process: str) -> bool:
        try:
            namespace = os.stat(f"{process}/ns/mnt")
        except (FileNotFoundError, ProcessLookupError):
            return False
        except PermissionError:
            return not _is_ending(process)
        return not (self._shared or os.path.samestat(namespace, os.fstat(self._namespace)))


def _is_ending(process: str) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError), open(f"{process}/stat", "rb") as file:
        return bool(int(file.read().rpartition(b")")[2].split()[6]) & _PF_EXITING)
    return True
