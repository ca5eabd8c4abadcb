"""Has git inside pass over the user's own edit in a file that it cannot replace.

Such a file's skip-worktree bit is clear, so that both sides see the edit. A stash would then fail
on it half-way. So while there is such an edit, each git inside waits as it reads its config, and
the bit is set for as long as one runs that may write the working tree. Nothing here guards the
file: its mount does.
"""

from contextlib import suppress

from stockade.git import outside
from stockade.linux.activity import Activity
from stockade.linux.lease import Airlock
from stockade.plan.model import GIT_WAITS
from stockade.workspace.protect.files import Pins


class InsideGit:
    """`root` is the sandbox's, where git includes two empty files in its config."""

    def __init__(self, root: str, pins: Pins, activity: Activity) -> None:
        self._pins, self._activity = pins, activity
        self.airlock = Airlock(*(root + path for path in GIT_WAITS))

    def attend(self) -> None:
        """Once in each round of the watcher."""
        if self._pins.passing_over_edits:
            self._prepare()
        if self._pins.edited:
            self.airlock.admit(self._prepare)
        else:
            self.airlock.open()

    @property
    def busy(self) -> bool:
        return self._pins.passing_over_edits or self.airlock.ajar

    def _prepare(self) -> None:
        self._pins.pass_over_edits(self._writes_the_tree())

    def _writes_the_tree(self) -> bool:
        commands = set()
        for process in self._activity.processes():
            with suppress(OSError):
                commands.add(outside.command_in(process))
        # pre-commit saves the edits that diff-index shows it, checks out, and applies them again.
        return (
            bool(commands & {*outside.CHECKS_OUT, "stash"}) or {"commit", "diff-index"} <= commands
        )
