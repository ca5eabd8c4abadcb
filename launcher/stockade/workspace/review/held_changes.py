"""A run's held changes, as the commands and the API work with them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import NamedTuple, Self

from stockade.errors import StockadeError
from stockade.git.command import Git
from stockade.host.untrusted import Untrusted
from stockade.state import held, runs
from stockade.state.folder import State
from stockade.workspace import channel
from stockade.workspace.live import beside_runs
from stockade.workspace.review import journal
from stockade.workspace.review.apply import Result, apply, select
from stockade.workspace.review.changes import Change, listed
from stockade.workspace.review.review import Review


class HeldChanges:
    """What one run holds back. While it is open, no sandbox and no other apply has the layers."""

    def __init__(self, record: runs.Record, state: State, *, live: bool = False) -> None:
        self.record = record
        self._live = live
        self._state = state

    @classmethod
    @contextmanager
    def open(
        cls, record: runs.Record, state: State, *, join: bool, live: bool = False
    ) -> Iterator[Self]:
        """`join` lets the process enter a user namespace, after which it can start no sandbox.

        `live` also opens the quarantine of a run that still goes on.
        """
        with ExitStack() as stack:
            if not (live and record.info.mode != "review" and record.live):
                record.hold(stack)
                live = False
            stack.enter_context(beside_runs(state, join=join))
            yield cls(record, state, live=live)

    @property
    def interrupted(self) -> bool:
        """Was an apply killed? The next apply or discard deals with what it left."""
        return journal.interrupted(self.record.folder)

    @cached_property
    def review(self) -> Review:
        git = Git(Untrusted(self._state.writable.load()).program)
        return Review(self.record.folder, git, self._state)

    def changes(self, paths: Sequence[str] = ()) -> list[Change]:
        """Those at or below the paths. With no path, all."""
        return listed(select(self.review.files, paths))

    def apply(self, paths: Sequence[str], *, protected: bool) -> Result:
        if not self._live:
            return self._apply(paths, protected=protected)
        # The watcher pauses the sandbox, and covers what has come back before it goes on.
        with closing(channel.connect(self.record.folder)) as watcher:
            watcher.send("pause")
            if (reply := watcher.receive()) != ["paused"]:
                why = reply[1] if reply else f"run {self.record.id} has just ended"
                raise StockadeError(why, hint="apply again when the run has ended")
            result = self._apply(paths, protected=protected)
            watcher.send("applied", [change.path for change in result.applied])
            watcher.receive()
        return result

    def _apply(self, paths: Sequence[str], *, protected: bool) -> Result:
        if self.interrupted:
            journal.recover(self.record.folder)
            vars(self).pop("review", None)  # it was of the files as the kill left them
        if protected:
            self._refuse_if_watched()
        return apply(self.review, paths, protected=protected)

    def _refuse_if_watched(self) -> None:
        for other in runs.newest_first(self._state):
            same = other.workspace == self.record.workspace and other.id != self.record.id
            if same and other.info.mode == "direct" and other.live:
                raise StockadeError(
                    f"run {other.id} is live here, and would quarantine the protected files again",
                    hint="wait for it to end",
                )

    def discard(self) -> bool:
        """Was there anything?"""
        journal.recover(self.record.folder)
        had = held.exists(self.record.folder)
        held.discard(self.record.folder)
        return had


class Counts(NamedTuple):
    """How much a review run holds, and whether an apply of it was killed."""

    changes: int
    commits: int
    interrupted: bool


def keep_originals(run_folder: str, git: Git, state: State) -> None:
    """For the end of a review run. It cannot wait for a diff: the user may edit before that."""
    # Listing the changes does it. The diff meets the same fault, and reports it.
    with suppress(OSError, StockadeError), beside_runs(state, join=True):
        _ = Review(run_folder, git, state).files


def count_or_drop(record: runs.Record, state: State) -> Counts | None:
    """None for a review run that is live, or holds nothing. Its empty layers are then removed."""
    if not held.exists(record.folder) or record.live:
        return None
    with HeldChanges.open(record, state, join=False) as run:
        if run.review.empty and not run.interrupted:
            run.discard()
            return None
        commits = sum(len(work.commits()) for work in run.review.work)
        return Counts(len(run.changes()), commits, run.interrupted)
