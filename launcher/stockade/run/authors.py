"""Evidence that a new file is not the sandbox's work. docs/beside.md says what each kind proves."""

import os
import stat
import struct
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.linux import inotify, kernel
from stockade.sandbox.interface import MountGuard

SLEPT, STORED_NOTHING = "nothing inside ran", "nothing inside stored data"
# On the first, a file's data can only come from pages that someone made dirty. The others can also
# share an older file's blocks. In memory or over a network, no page may be counted at all.
_NO_CLONES, _COUNTED = ("ext4",), ("ext4", "xfs", "btrfs", "f2fs")
_WRITING_NANOSECONDS = 100_000_000
_HISTORY_NANOSECONDS = 3_000_000_000
_MAX_SIZE = 1 << 20
MAX_WATCHES = 10_000  # the user has only so many, and those for protected files must not run out
_LOST = struct.pack("iI", -1, inotify.OVERFLOW)
# Like events in a row are merged. The opens are there to keep the closes apart.
_USES = inotify.APPEARED | inotify.OPEN | inotify.CLOSE_WRITE


class Authors:
    """Judges files by the sandbox's counters, and by what was done under their names."""

    def __init__(self, mounts: MountGuard) -> None:
        self._mounts, self._activity = mounts, mounts.activity
        self._uses: inotify.Inotify | None = None
        self._forgotten, self._spare = 0, MAX_WATCHES
        self._history: deque[tuple[int, bytes]] = deque()  # parsed only when there is a question

    def watch(self, folders: Iterable[str]) -> None:
        with suppress(StockadeError):  # with no watch to spare, there is less evidence
            self._uses = self._uses or inotify.Inotify()
            for folder in islice(folders, self._spare):
                self._spare -= 1
                with suppress(OSError):
                    self._uses.watch(folder, _USES)

    def close(self) -> None:
        if self._uses:
            self._uses.close()

    def follow(self) -> None:
        while self._history and self._history[0][0] < time.time_ns() - _HISTORY_NANOSECONDS:
            self._forgotten = self._history.popleft()[0]
        self._read()

    def _read(self) -> None:
        if self._uses and (data := self._uses.read_raw()):
            self._history.append((time.time_ns(), data))

    def of_secret(self, path: str, found: os.stat_result) -> str | None:
        """Why it is the host's. A mistake only hides a file, so less evidence will do."""
        if self._activity.slept_since(found.st_ctime_ns):
            return SLEPT
        counted = self._mounts.filesystem(path) in _COUNTED
        idle = counted and self._activity.stored_nothing_since(found.st_mtime_ns)
        return STORED_NOTHING if idle else None

    def of_protected(self, path: str, found: os.stat_result) -> str | None:
        """Why it is the host's."""
        if not stat.S_ISREG(found.st_mode) or found.st_nlink != 1:
            return None
        with suppress(OSError), tree.reach(path) as name:
            if not (born := kernel.birth_time(name)) or not os.path.samestat(os.lstat(name), found):
                return None
            if self._activity.slept_since(born):
                return SLEPT
            if (
                self._mounts.filesystem(path) in _NO_CLONES
                and found.st_ctime_ns - born < _WRITING_NANOSECONDS
                and found.st_blocks > 1  # what fits into the inode needs no page
                and 0 < found.st_size <= _MAX_SIZE
                and b"\0" not in tree.read(path, _MAX_SIZE)  # nor does a hole
                and self._written_once(path, born)
                and self._activity.stored_nothing_since(born)
            ):
                return STORED_NOTHING
        return None

    def _written_once(self, path: str, born: int) -> bool:
        """A change to a page that is already dirty is not counted, so there must be one writer."""
        self._read()
        folder, name = os.path.split(path)
        if not self._uses or born <= self._forgotten:
            return False
        chunks = (data for _, data in self._history if os.fsencode(name) in data or _LOST in data)
        masks = [e.mask for data in chunks for e in self._uses.parse(data) if e.path in (path, "")]
        starts = [n for n, mask in enumerate(masks) if mask & inotify.APPEARED]
        masks = masks[starts[-1] if starts else 0 :]
        closes = sum(bool(mask & inotify.CLOSE_WRITE) for mask in masks)
        if any(mask & (inotify.MOVED_TO | inotify.OVERFLOW) for mask in masks) or closes > 1:
            return False
        # Git fills a new folder before it can be watched.
        return bool(starts) or 0 <= born - kernel.birth_time(folder) < _WRITING_NANOSECONDS
