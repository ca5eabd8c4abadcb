"""Everything that one run holds back, ready to be shown or applied."""

import os
import stat
from collections.abc import Iterator
from functools import cached_property

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage
from stockade.git import command, hazards, repos
from stockade.git.store import Commit, Store
from stockade.git.work import Work
from stockade.state import held
from stockade.state.folder import State
from stockade.workspace import originals
from stockade.workspace.protect.guards import Guards
from stockade.workspace.review import changes
from stockade.workspace.review.changes import Change, View


class Review:
    """The changes to files and to repositories in one run's layers."""

    def __init__(self, run_folder: str, git: command.Git, state: State) -> None:
        self.folder = run_folder
        self._git, self._state = git, state
        self.views = [View(layer) for layer in held.layers(run_folder)]
        self._reviewed = changes.Views(self.views)
        self.start = start = held.reviewed(run_folder)
        self._guards = start and Guards(start.baseline, self._reviewed.by_target)
        self._refs = start.refs if start else {}
        self._repos = [r for r in start.baseline.repos if r.gitdir in start.refs] if start else []
        self._old = {folder for repo in self._repos for folder in repo[:2]}
        self._gitdirs: dict[str, bool] = {}
        self.notes: list[str] = []  # why an original could not be had from git

    def _new_gitdirs(self, path: str) -> Iterator[str]:
        """All that enclose it: one planted inside another must not hide the outer one's hooks."""
        for folder in lineage(os.path.dirname(path)):
            if folder not in self._gitdirs:
                self._gitdirs[folder] = folder not in self._old and repos.is_gitdir(
                    folder, self._reviewed.mode
                )
            if self._gitdirs[folder]:
                yield folder

    def _in_old_gitdir(self, path: str) -> bool:
        if not (old := enclosing(path, self._old)):
            return False
        # New worktrees and submodules keep their own git directories there.
        nests = (f"{old}/worktrees/", f"{old}/modules/")
        return not any(folder.startswith(nests) for folder in self._new_gitdirs(f"{path}/x"))

    @cached_property
    def files(self) -> list[Change]:
        """Without the insides of the host's repositories, which arrive as commits."""
        found = [
            change
            for view in self.views
            for change in view.changes()
            if view.layer.kind == held.QUARANTINE or not self._in_old_gitdir(change.path)
        ]
        for view in self.views:
            self._keep_originals(view.layer, [c for c in found if c.layer is view.layer])
        found = [change for change in found if not (change.conflict and changes.as_it_was(change))]
        return sorted(found, key=lambda change: change.path.split("/"))

    def _keep_originals(self, layer: held.Layer, found: list[Change]) -> None:
        originals.keep(layer, (change.name for change in found if not change.conflict))
        tops = {repo.top: repo for repo in self._repos if repo.top}
        lost: dict[str, list[str]] = {}
        for change in found:
            unknown = change.conflict and not originals.known(layer, change.name)
            if unknown and (top := enclosing(os.path.dirname(change.path), tops)):
                lost.setdefault(top, []).append(change.name)
        for top, names in lost.items():
            try:
                originals.recover(layer, names, Store(tops[top], self._git, self._state))
            except (OSError, StockadeError) as error:
                self.notes.append(f"cannot look in {top} for files as the run found them: {error}")

    @cached_property
    def _read_work(self) -> tuple[list[Work], list[str]]:
        scratch = f"{held.root(self.folder)}/scratch"
        tree.remove(scratch)
        work: list[Work] = []
        faults = []
        for number, repo in enumerate(sorted(self._repos, key=lambda each: not each.top)):
            if not self._reviewed.covers(repo.common):
                continue
            start, folder = self._refs[repo.gitdir], f"{scratch}/{number}"
            try:
                each = Work(repo, start, self._reviewed, folder, self._git, self._state)
                # Worktrees of one repository share its branches, and each has a HEAD of its own.
                if any(other.repo.common == repo.common for other in work):
                    each.moves = [move for move in each.moves if move.ref == "HEAD"]
                    each.stashes = []
                each.commits()
                work.append(each)
            except (OSError, StockadeError) as error:
                faults.append(f"cannot read the run's commits for {repo.gitdir}: {error}")
        return work, faults

    @property
    def repositories(self) -> list[Work]:
        """Also those in which there is nothing to do."""
        return self._read_work[0]

    @property
    def work(self) -> list[Work]:
        return [each for each in self.repositories if each.pending]

    @property
    def unreadable(self) -> list[str]:
        """A message for each repository that `work` lacks. The files can still be had."""
        return self._read_work[1]

    def protected_in(self, work: Work, commit: Commit) -> list[str]:
        top = work.repo.top or work.repo.gitdir
        return [path for path in commit.paths if self._protects(f"{top}/{path}")]

    def _protects(self, path: str, *, link: bool = False) -> bool:
        return not self._guards or bool(self._guards.rule_for(path, link=link))

    def protected(self, change: Change) -> bool:
        if change.layer.kind == held.QUARANTINE:
            return True
        if self._protects(change.path, link=stat.S_ISLNK(change.new)):
            return True
        # A repository made inside may stay, without what would run commands.
        if not change.new or stat.S_ISDIR(change.new):
            return False
        inherited = self.start.baseline.hook_folders() if self.start else ()
        if any(f"/{name}/" in f"{change.path}/" for name in inherited):
            return True
        area = hazards.Area(self._reviewed.mode, self._reviewed.read)
        if change.path.endswith("/.git") and hazards.marker(change.path, area):
            return True
        names = (
            (each, change.path.removeprefix(f"{each}/")) for each in self._new_gitdirs(change.path)
        )
        return any(
            hazards.in_new(folder, name, area, self._git)
            or hazards.beyond_repair(folder, name, area)
            for folder, name in names
            if hazards.belongs(folder, name)
        )

    def runs_next(self, change: Change) -> str | None:
        """What on the host would run the changed file, if anything is known to."""
        known = self.start.baseline.runs_next if self.start else {}
        return known.get(enclosing(change.path, known) or "")

    @property
    def empty(self) -> bool:
        return not (self.files or self.work or self.unreadable)
