"""Evidence that a new file is not the sandbox's work. docs/beside.md says what each kind proves."""

import os
import stat
from contextlib import suppress

from stockade.fs import tree
from stockade.git.outside import OutsideGit
from stockade.linux import kernel
from stockade.sandbox.interface import MountGuard

SLEPT, STORED_NOTHING = "nothing inside ran", "nothing inside stored data"
CHECKED_OUT = "git checked it out on the host"
# In memory or over a network, no written page may be counted at all.
_COUNTED = ("ext4", "xfs", "btrfs", "f2fs")
_SHARING_BLOCKS = ("xfs", "btrfs")  # there, `cp` stores no data


class Authors:
    """Judges files by the sandbox's counters, and by what ran on the host."""

    def __init__(self, mounts: MountGuard, git: OutsideGit) -> None:
        self._mounts, self._activity, self._git = mounts, mounts.activity, git

    def _stored_nothing(self, path: str, moment: int) -> bool:
        filesystem = self._mounts.filesystem(path)
        return (
            filesystem in _COUNTED
            and self._activity.stored_nothing_since(moment)
            and (filesystem not in _SHARING_BLOCKS or self._activity.ended_nothing_since(moment))
        )

    def of_secret(self, path: str, found: os.stat_result) -> str | None:
        """Why it is the host's. A mistake only hides a file, so less evidence will do."""
        if self._activity.slept_since(found.st_ctime_ns):
            return SLEPT
        return STORED_NOTHING if self._stored_nothing(path, found.st_mtime_ns) else None

    def of_protected(self, path: str, found: os.stat_result, changed_after: int) -> str | None:
        """Why it is the host's. An older file got this name or content after `changed_after`."""
        if not stat.S_ISREG(found.st_mode) or found.st_nlink != 1:
            return None
        with suppress(OSError), tree.reach(path) as name:
            born = kernel.birth_time(name)
            if not os.path.samestat(os.lstat(name), found):
                return None
            if self._activity.slept_since(max(born, changed_after)):
                return SLEPT
            if self._git.was_changing(path, born) and self._stored_nothing(path, born):
                return CHECKED_OUT
        return None
