"""Puts masks and read-only mounts back when the host replaces what they covered.

Renaming over a file, or deleting it, detaches the mounts on it in every namespace. Until they are
back the sandbox can use the new file, so the run ends if there is any sign that it did.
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
from stockade.linux import inotify, kernel, mountinfo
from stockade.linux.children import Child
from stockade.plan.model import Mount, Type
from stockade.sandbox.bubblewrap.attach import attach
from stockade.sandbox.bubblewrap.sources import Sources

# An editor may delete a file and write it again. Later than this, it counts as a new one.
_REWRITE_SECONDS = 0.1
_SAMPLE_SECONDS = 0.5
_READER_SECONDS = 0.2
_ATTEMPTS = 5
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


class Remounter:
    """The MountGuard of a sandbox that bubblewrap built."""

    def __init__(
        self, mounts: Sequence[Mount], sources: Sources, init: int, zones: dict[str, bool]
    ) -> None:
        self._mounts = {mount.target: mount for mount in _exposed(mounts)}
        self._sources = sources
        self._init = init
        self._zones = zones
        self._namespace = os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY)
        self._table = os.open(f"/proc/{init}/mountinfo", os.O_RDONLY)
        self._missing: dict[str, float] = {}
        self._activity: object = None
        self._next_sample = time.monotonic() + _SAMPLE_SECONDS / 2
        self._unwatched: set[str] = set()
        self._uses = inotify.Inotify()
        for mount in self._mounts.values():
            self._watch(mount)

    def _watch(self, mount: Mount) -> None:
        used = 0 if mount.buried else _CHANGED | (inotify.OPEN if mount.type is Type.FILE else 0)
        folder, mask = os.path.dirname(mount.target), inotify.APPEARED | inotify.REMOVED | used
        try:
            self._uses.watch(folder, mask)
        except PermissionError:
            self._unwatched.add(mount.target)

    @property
    def waiting(self) -> bool:
        return any(time.monotonic() < deadline for deadline in self._missing.values())

    def _processes(self) -> list[str]:
        proc = f"/proc/{self._init}/root/proc"
        with suppress(FileNotFoundError, ProcessLookupError):  # the sandbox has ended
            return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]
        return []

    def _sample(self) -> object:
        """Two samples are equal only if nothing inside has run in between."""
        times = []
        try:
            for process in self._processes():
                for task in os.listdir(f"{process}/task"):
                    with open(f"{process}/task/{task}/schedstat", "rb", buffering=0) as file:
                        times.append((task, file.read()))
        except OSError:
            return object()
        return times if times and times[0][1] != b"0 0 0\n" else object()

    def _note_activity(self) -> None:
        """A sample counts only if nothing was uncovered when it was taken."""
        if self._mounts and time.monotonic() > self._next_sample:
            self._next_sample = time.monotonic() + _SAMPLE_SECONDS
            sample = self._sample()
            if not any(map(tree.status, self._mounts.keys() - self._mounted().keys())):
                self._activity = sample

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

    def follow_renames(self) -> None:
        """When the host renames a folder, the mounts in it move along and still protect."""
        for target, entry in self._mounted().items():
            if entry.filesystem != "tmpfs" and not entry.writable:
                self._zones.setdefault(target, False)

    def restore(self, ready: dict[int, int] | None) -> list[str]:
        covered = list(self._restore(table_changed=ready is None or self._table in ready))
        self._note_activity()
        return covered

    def _restore(self, *, table_changed: bool) -> Iterator[str]:
        events = [
            event for event in self._uses.read() if event.path in self._mounts or not event.path
        ]
        moved = any(
            event.mask & (inotify.APPEARED | inotify.REMOVED | inotify.OVERFLOW) for event in events
        )
        if not (moved or table_changed or self._missing):
            return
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
                if self._was_used(mount, events):
                    raise StockadeError(
                        f"the host replaced {mount.target}, and the sandbox may have used it "
                        "before it was covered again, so the run was stopped"
                    )
                yield mount.target

    def _wanted(self, mount: Mount) -> bool:
        """For a mount that is gone: is there something to put it back on?"""
        found = tree.status(mount.target)
        deadline = self._missing.setdefault(mount.target, time.monotonic() + _REWRITE_SECONDS)
        if mount.type is Type.BIND and time.monotonic() > deadline:
            # Whoever makes it now, it is an absent protected file like any other.
            del self._mounts[mount.target], self._missing[mount.target]
            self._zones.pop(mount.target, None)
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
            mounts = [m for m in mounts if m.target not in mounted and tree.status(m.target)]
            if not mounts:
                return
        raise StockadeError(
            f"the host replaced {mounts[0].target}, and it could not be covered again, "
            "so the run was stopped",
            hint=failure,
        )

    def _was_used(self, mount: Mount, events: list[inotify.Event]) -> bool:
        if self._sample() == self._activity:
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
        later = masks[start + 1 :]
        if start >= 0 and masks[start] & inotify.CREATE:
            later = [m for m in later if not m & _CHANGED][1 if mount.type is Type.FILE else 0 :]
        watched = inotify.OPEN | inotify.MOVED_FROM if mount.type is Type.FILE else _CHANGED
        return any(mask & watched for mask in later) or any(m & inotify.OVERFLOW for m in masks)

    def _held_open(self, mount: Mount) -> Iterator[bool]:
        """Does a process hold the uncovered file, or have mounts of its own that stay uncovered?"""
        cover = self._mounted().get(mount.target)
        for process in self._processes():
            try:
                yield not os.path.samestat(os.stat(f"{process}/ns/mnt"), os.fstat(self._namespace))
                for name in os.listdir(f"{process}/fd"):
                    with suppress(FileNotFoundError):
                        if within(os.readlink(f"{process}/fd/{name}"), mount.target):
                            with open(f"{process}/fdinfo/{name}") as file:
                                yield not cover or f"mnt_id:\t{cover.number}\n" not in file.read()
            except (FileNotFoundError, ProcessLookupError):
                continue
