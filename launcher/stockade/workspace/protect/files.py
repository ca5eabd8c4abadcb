"""A single protected file that git tracks.

Git cannot replace a mount point, and would find that out half-way through a checkout. With its
skip-worktree bit set, git first compares the file's recorded inode and times. Inside, a copy fails
that, so git refuses before it has touched anything. The host's own file passes.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.git import tracking
from stockade.git.command import Git
from stockade.git.repos import Repo
from stockade.git.store import Store
from stockade.state import held
from stockade.state.copies import FILE, MAX_FILE, Copy
from stockade.state.folder import State
from stockade.state.unswept import Unswept
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.workspace.protect.sweep import Sweeper


class FileMirror:
    """The Mirror of a file that is read-only inside."""

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._stamp: held.Stamp = []

    def prepare(self) -> None:
        os.makedirs(self._copy.store, 0o700, exist_ok=True)
        self._follow()

    def sync(self, sweeper: "Sweeper") -> None:
        with suppress(
            FileNotFoundError, NotADirectoryError, IsADirectoryError
        ):  # then so is its mount
            self._follow()

    def finish(self, sweeper: "Sweeper") -> None:
        pass

    def _follow(self) -> None:
        with tree.readable(self._copy.path) as name, open(name, "rb") as source:
            if (stamp := held.stamp(found := os.fstat(source.fileno()))) == self._stamp:
                return
            content = source.read(MAX_FILE)
        # In place, since this very inode is mounted.
        with open(os.open(self._copy.files, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            if file.read() != content:
                file.seek(0)
                file.write(content)
                file.truncate()
            os.fchmod(file.fileno(), found.st_mode & 0o777 | 0o600)
        self._stamp = stamp


class Pins:
    """Keeps the bit set on each such file for as long as the host has not edited it.

    With the bit set, the host's own git would not see the edit.
    """

    def __init__(
        self, record: Unswept, git: Git, state: State, notice: Callable[[str, str], None]
    ) -> None:
        self._record, self._git, self._state, self._notice = record, git, state, notice
        self.paths = {copy.path for copy in record.baseline.copies if copy.kind == FILE}
        self._seen: dict[Repo, list[held.Stamp]] = {}
        self._stalled: set[Repo] = set()
        self.edited: dict[Repo, list[str]] = {}
        self.passing_over_edits = False

    def pass_over_edits(self, skip: bool) -> None:
        """For the time of a git command inside that would try to replace them."""
        if skip != self.passing_over_edits:
            self.passing_over_edits = skip
            for repo in self.edited.keys() - self._stalled:
                self._seen.pop(repo, None)
                # The index may be in use; then `renew` mends the bits.
                with suppress(StockadeError), self._asking_git(repo) as store:
                    tracking.pass_over(store, self.edited[repo], skip)

    @contextmanager
    def _asking_git(self, repo: Repo) -> Iterator[Store]:
        """A repository in which git has once run out of time is left alone from then on."""
        began = time.monotonic()
        try:
            yield Store(repo, self._git, self._state)
        except StockadeError:
            if time.monotonic() - began >= self._git.most_seconds:
                self._stalled.add(repo)
            raise

    def renew(self, quiet_seconds: float) -> None:
        """It waits for a quiet moment, since a git that finds the index locked gives up."""
        if self.passing_over_edits:
            return
        for repo, passed_over in self._record.passed_over.items():
            if not (names := [n for n in passed_over if f"{repo.top}/{n}" in self.paths]):
                continue
            found = {n: status for n in names if (status := tree.status(f"{repo.top}/{n}"))}
            if not found or not (folder := tree.status(repo.gitdir)):
                continue
            last = max(each.st_ctime for each in (folder, *found.values()))
            # The folder's stamp shows a new index, in which a reset may have put other content.
            stamps = [held.stamp(status) for status in (folder, *found.values())]
            busy = time.time() - last < quiet_seconds or os.path.lexists(
                f"{repo.gitdir}/index.lock"
            )
            if stamps == self._seen.get(repo) or busy or repo in self._stalled:
                continue
            self._seen[repo] = stamps
            try:
                self.edited.pop(repo, None)
                with self._asking_git(repo) as store:
                    if edited := tracking.pass_over_unchanged(store, found):
                        self.edited[repo] = edited
            except StockadeError as error:  # the file is read-only either way
                self._notice(f"{repo.top}/{names[0]}", f"git may misjudge it in this run: {error}")
