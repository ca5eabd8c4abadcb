"""A run's held changes, as the commands and the API work with them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing
from stockade.git.command import Git, GitError
from stockade.host.untrusted import Untrusted
from stockade.state import held, runs
from stockade.state.folder import State
from stockade.typed import TYPE_CHECKING, Self
from stockade.workspace import channel
from stockade.workspace.live import beside_runs
from stockade.workspace.review import dropping, ignoring, journal, leftovers
from stockade.workspace.review.apply import Options, Result, apply, select
from stockade.workspace.review.changes import Change, listed
from stockade.workspace.review.review import Review

if TYPE_CHECKING:
    from stockade.workspace.review.branch import Branch


class HeldChanges:
    """What one run holds back. While it is open, no sandbox and no other apply has the layers."""

    def __init__(
        self, record: runs.Record, state: State, *, live: bool = False, scratch: str = ""
    ) -> None:
        self.record, self.live = record, live
        self._state, self._scratch = state, scratch

    @classmethod
    @contextmanager
    def open(
        cls, record: runs.Record, state: State, *, join: bool, live: bool = False
    ) -> Iterator[Self]:
        """`join` lets the process enter a user namespace, after which it can start no sandbox.

        `live` also opens a run that still goes on.
        """
        with ExitStack() as stack:
            scratch = ""
            if live := live and record.live:
                stack.callback(tree.remove, scratch := f"{record.folder}/look-{os.getpid()}")
            else:
                record.hold(stack)
            stack.enter_context(beside_runs(state, join=join))
            yield cls(record, state, live=live, scratch=scratch)

    @property
    def interrupted(self) -> bool:
        """Was an apply killed? The next apply or discard deals with what it left."""
        return journal.interrupted(self.record.folder)

    @cached_property
    def git(self) -> Git:
        return Git(Untrusted(self._state.writable.load()).program)

    @cached_property
    def review(self) -> Review:
        return Review(self.record.folder, self.git, self._state, self._scratch)

    @cached_property
    def ignored(self) -> dict[str, str]:
        """The paths of the changes that the project ignored before the run, each with a folder."""
        try:
            return ignoring.ignored(self.review)
        except GitError as error:
            self.review.notes.append(f"no file counts as ignored, because {error}")
            return {}

    @cached_property
    def leftovers(self) -> list[leftovers.Leftover]:
        return leftovers.find(self.review)

    def counts(self) -> held.Counts | None:
        """None if it holds nothing."""
        if self.review.empty and not self.interrupted and not self.leftovers:
            return None
        paths = [change.path for change in self.changes()]
        ignored = sum(path in self.ignored for path in paths)
        commits = sum(len(work.commits()) for work in self.review.work)
        return held.Counts(len(paths) - ignored, commits, ignored, len(self.leftovers))

    def changes(self, paths: Sequence[str] = ()) -> list[Change]:
        """Those at or below the paths. With no path, all."""
        return listed(select(self.review.files, paths))

    def recover(self) -> None:
        """Before anything is changed: deal with what a killed apply left."""
        held.note_counts(self.record.folder, None)
        if self.interrupted:
            journal.recover(self.record.folder)
            self._forget()  # it was of the files as the kill left them

    def _forget(self) -> None:
        for name in ("review", "ignored", "leftovers"):
            vars(self).pop(name, None)

    def apply(self, options: Options) -> Result:
        if not self.live:
            return self._apply(options)
        # The watcher pauses the sandbox, and covers what has come back before it goes on.
        with closing(channel.connect(self.record.folder)) as watcher:
            watcher.send("pause")
            if (reply := watcher.receive()) != ["paused"]:
                why = reply[1] if reply else f"run {self.record.id} has just ended"
                raise StockadeError(why, hint="apply again when the run has ended")
            result = self._apply(options)
            watcher.send("applied", [change.path for change in result.applied])
            watcher.receive()
        return result

    def _apply(self, options: Options) -> Result:
        self.recover()
        if options.protected:
            self._refuse_if_watched()
        if options.skip_ignored:
            self.ignored = ignoring.ignored(self.review)  # here a failure must not apply them all
        return apply(self.review, options, lambda: self.ignored)

    def as_branch(self, name: str, *, protected: bool) -> "Branch":
        from stockade.workspace.review import branch

        self.recover()
        made = branch.make(
            self.review, self.record.workspace, name, self.ignored, protected=protected
        )
        if not made.left_out:
            held.discard(self.record.folder)
        return made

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
        self.recover()
        had = held.exists(self.record.folder)
        held.discard(self.record.folder)
        return had

    def discard_paths(self, paths: Sequence[str]) -> tuple[list[Change], list[str]]:
        """Returns the changes that are gone, and the paths among them that commits still have."""
        self.recover()
        review = self.review
        chosen = [change for change in select(review.files, paths) if enclosing(change.path, paths)]
        in_git = review.paths_in_git()
        dropping.drop(review.views, dropping.with_emptied_folders(chosen, review.files))
        self._forget()
        if self.review.empty:
            held.discard(self.record.folder)
        return listed(chosen), [change.path for change in chosen if change.path in in_git]


def at_the_end(run_folder: str, state: State, still_held: Callable[[], bool]) -> None:
    """For a review run. Listing its changes keeps their originals, before the user edits them.

    If the launcher was killed, the run is not held any more, and other commands may have it.
    """
    scratch = f"{run_folder}/look-{os.getpid()}"
    # The diff meets the same fault, and reports it.
    with suppress(OSError, StockadeError), beside_runs(state, join=True), ExitStack() as stack:
        stack.callback(tree.remove, scratch)
        counts = HeldChanges(runs.read(run_folder), state, scratch=scratch).counts()
        if still_held() and counts:
            held.note_counts(run_folder, counts)
        elif still_held():
            held.discard(run_folder)


def holdings(record: runs.Record, state: State) -> held.Counts | None:
    """None for a run that is in use, or holds nothing."""
    if not held.exists(record.folder) or record.live:
        return None
    if counts := held.noted_counts(record.folder):
        return counts
    with HeldChanges.open(record, state, join=False) as run:
        counts = run.counts()
        if record.info.mode == "review" and not counts:
            held.discard(record.folder)
        elif record.info.mode == "review":  # a quarantine is small, and a sweep may add to it
            with suppress(OSError):  # a full disk must not keep the user from what is held
                held.note_counts(record.folder, counts)
        return counts
