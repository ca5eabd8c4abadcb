"""Readies each git inside for the files that it cannot replace.

Git waits as it reads its config, so that the watcher sees its command first. One that writes files
is then vetted, and a clean is told what to leave. And a file that the user has edited has its skip-
worktree bit clear, so that both sides see the edit. A stash would fail on it half-way, so the bit
is set for as long as a command runs that may write the working tree. Nothing here guards the file:
its mount does.
"""

import os
from contextlib import suppress

from stockade.git import cleaning, outside
from stockade.linux.activity import Activity
from stockade.linux.lease import Airlock
from stockade.plan.model import GIT_WAITS, Plan
from stockade.run.git_vetting import Vetting
from stockade.workspace.protect.files import Pins


class InsideGit:
    """`folder` has the sources of the sandbox's made-up files."""

    def __init__(self, plan: Plan, init: int, folder: str, pins: Pins, activity: Activity) -> None:
        self._pins, self._activity = pins, activity
        self.vetting, root = Vetting(plan, init), f"/proc/{init}/root"
        self._lists = {
            _open_source(root + mount.target, folder): mount.content
            for mount in plan.mounts
            if mount.target.startswith(cleaning.LISTS) and mount.content
        }
        self._cleans = False
        self._commands: set[str] = set()
        # In the sandbox's own memory, since a state folder on NFS has no leases.
        self.airlock = Airlock(*(root + path for path in GIT_WAITS))
        self.descriptors = self.airlock.descriptor, self.vetting.descriptor

    def close(self) -> None:
        self.airlock.close()
        self.vetting.close()
        for descriptor in self._lists:
            os.close(descriptor)

    def attend(self) -> None:
        """Once in each round of the watcher."""
        self.vetting.attend()
        if self._commands:
            self._prepare()
        self.airlock.admit(self._prepare, expected=bool(self._commands))

    @property
    def busy(self) -> bool:
        return self._pins.passing_over_edits or self.airlock.ajar

    def _prepare(self) -> bool:
        gits, cleans = {}, False
        for process in self._activity.processes():
            with suppress(OSError):
                gits[process] = outside.command_of(argv := outside.arguments_in(process))
                cleans |= cleaning.cleans(gits[process], argv)
        self._commands = commands = set(gits.values()) - {""}
        if cleans != self._cleans:
            self._cleans = cleans
            for descriptor, content in self._lists.items():
                os.pwrite(descriptor, cleaning.lifted(content) if cleans else content, 0)
        # pre-commit saves the edits that diff-index shows it, checks out, and applies them again.
        writes = commands & {*outside.CHECKS_OUT, "stash"} or {"commit", "diff-index"} <= commands
        self._pins.pass_over_edits(bool(writes and self._pins.edited))
        return self.vetting.has_seen(gits)


def _open_source(mounted: str, folder: str) -> int:
    """For writing, which its mount does not allow."""
    found = os.stat(mounted)
    sources = (f"{folder}/{name}" for name in os.listdir(folder) if name.startswith("mounted-"))
    [source] = (path for path in sources if os.path.samestat(os.lstat(path), found))
    os.chmod(source, 0o644)
    return os.open(source, os.O_WRONLY)
