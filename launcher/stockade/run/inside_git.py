"""Has git inside pass over the user's own edit in a file that it cannot replace.

Such a file's skip-worktree bit is clear, so that both sides see the edit. A stash would then fail
on it half-way. So while there is such an edit, each git inside waits as it reads its config, and
the bit is set for as long as one runs that may write the working tree. Nothing here guards the
file: its mount does.
"""

from contextlib import suppress

from stockade.git import outside
from stockade.linux.activity import Activity
from stockade.linux.lease import Lease
from stockade.workspace.protect.files import Pins


class InsideGit:
    """`config` is the empty file that git inside includes, as the watcher reaches it."""

    def __init__(self, config: str, pins: Pins, activity: Activity) -> None:
        self._pins, self._activity = pins, activity
        self.lease = Lease(config)

    def attend(self) -> None:
        """Once in each round of the watcher."""
        wanted = self.lease.is_wanted()
        if wanted or self._pins.passing_over_edits:
            self._pins.pass_over_edits(self._writes_the_tree())
        if wanted or not self._pins.edited:
            self.lease.release()
        if self._pins.edited:
            self.lease.take()

    def _writes_the_tree(self) -> bool:
        commands = set()
        for process in self._activity.processes():
            with suppress(OSError):
                commands.add(outside.command_in(process))
        # pre-commit saves the edits that diff-index shows it, checks out, and applies them again.
        return (
            bool(commands & {*outside.CHECKS_OUT, "stash"}) or {"commit", "diff-index"} <= commands
        )
