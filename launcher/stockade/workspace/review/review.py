"""Everything that one run holds back, ready to be shown or applied."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import cached_property

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import command, hazards, repos, staging
from stockade.git.store import Commit, Store
from stockade.git.work import UNFINISHED, Work
from stockade.state import held
from stockade.state.folder import State
from stockade.workspace import originals
from stockade.workspace.protect.guards import Guards
from stockade.workspace.review import changes
from stockade.workspace.review.changes import Change, View

# What git removes when a merge or a rebase is finished.
_TRACES = re.compile(r"MERGE_(MSG|MODE|RR)|SQUASH_MSG|AUTO_MERGE|REBASE_HEAD")


class Review:
    """The changes to files and to repositories in one run's layers."""

    def __init__(self, run_folder: str, git: command.Git, state: State, scratch: str = "") -> None:
        """A live run's review needs a `scratch` folder of its own."""
        self.folder = run_folder
        self.git, self.state = git, state
        self.scratch = scratch or f"{held.root(run_folder)}/scratch"
        self.views = [View(layer, live=bool(scratch)) for layer in held.layers(run_folder)]
        self.left = changes.Views(self.views)
        self.start = start = held.reviewed(run_folder)
        self._guards = start and Guards(start.baseline, self.left.by_target)
        self._refs = start.refs if start else {}
        self.repos = [r for r in start.baseline.repos if r.gitdir in start.refs] if start else []
        self.old_gitdirs = {folder for repo in self.repos for folder in repo[:2]}
        self._starts = tuple(self.old_gitdirs)
        self._gitdirs: dict[str, bool] = {}
        self._hook_folders = start.baseline.hook_folders() if start else set()
        self._tests: dict[str, Callable[[str], object]] = {}
        self._protected: dict[str, bool] = {}
        self.notes: list[str] = []  # why an original could not be had from git

    def _new_gitdirs(self, path: str) -> Iterator[str]:
        """All that enclose it: one planted inside another must not hide the outer one's hooks."""
        for folder in lineage(os.path.dirname(path)):
            if folder not in self._gitdirs:
                self._gitdirs[folder] = folder not in self.old_gitdirs and repos.is_gitdir(
                    folder, self.left.mode
                )
            if self._gitdirs[folder]:
                yield folder

    def in_old_gitdir(self, path: str) -> bool:
        if not path.startswith(self._starts) or not (old := enclosing(path, self.old_gitdirs)):
            return False
        # New worktrees and submodules keep their own git directories there.
        nests = (f"{old}/worktrees/", f"{old}/modules/")
        return not any(folder.startswith(nests) for folder in self._new_gitdirs(f"{path}/x"))

    @cached_property
    def removed_worktrees(self) -> set[str]:
        """Their git directories go with them, and hold no branch."""
        linked = (r for r in self.repos if r.top and r.gitdir != r.common)
        return {
            repo.gitdir
            for repo in linked
            if self.left.covers(repo.common) and self.left.covers(repo.top or "")
            if not (self.left.mode(repo.gitdir) or self.left.mode(f"{repo.top}/.git"))
        }

    def arrives(self, path: str) -> bool:
        """The insides of the host's repositories come as commits, but for hooks and tidying up."""
        if not self.in_old_gitdir(path):
            return True
        gitdir = enclosing(path, self.old_gitdirs) or ""
        if gitdir in self.removed_worktrees:
            return True
        first = path.removeprefix(f"{gitdir}/").partition("/")[0]
        if first == "hooks":
            return path != f"{gitdir}/hooks" or stat.S_ISDIR(self.left.mode(path))
        finished = first in UNFINISHED or _TRACES.fullmatch(first)
        return bool(finished and not self.left.mode(f"{gitdir}/{first}") and self.left.mode(gitdir))

    @cached_property
    def files(self) -> list[Change]:
        found: list[Change] = []
        with tree.batch():
            for view in self.views:
                quarantine = view.layer.kind == held.QUARANTINE
                own = list(view.changes(bool if quarantine else self.arrives))
                self._keep_originals(view.layer, own)
                found += filter(None, map(_settled, own))
        return sorted(found, key=lambda change: change.path.split("/"))

    def _keep_originals(self, layer: held.Layer, found: list[Change]) -> None:
        originals.keep(layer, (change.name for change in found if not change.conflict))
        tops = {repo.top: repo for repo in self.repos if repo.top}
        lost: dict[str, list[str]] = {}
        for change in found:
            unknown = change.conflict and not originals.known(layer, change.name)
            if unknown and (top := enclosing(os.path.dirname(change.path), tops)):
                lost.setdefault(top, []).append(change.name)
        for top, names in lost.items():
            try:
                originals.recover(layer, names, Store(tops[top], self.git, self.state))
            except (OSError, StockadeError) as error:
                self.notes.append(f"cannot look in {top} for files as the run found them: {error}")

    @cached_property
    def _read_work(self) -> tuple[list[Work], list[str]]:
        tree.remove(scratch := f"{self.scratch}/work")
        work: list[Work] = []
        faults = []
        for number, repo in enumerate(sorted(self.repos, key=lambda each: not each.top)):
            if not self.left.covers(repo.common) or repo.gitdir in self.removed_worktrees:
                continue
            start, folder = self._refs[repo.gitdir], f"{scratch}/{number}"
            try:
                with tree.batch():
                    index = self._first_index(repo)
                    each = Work(repo, start, index, self.left, folder, self.git, self.state)
                # Worktrees of one repository share its branches, and each has a HEAD of its own.
                if any(other.repo.common == repo.common for other in work):
                    each.moves = [move for move in each.moves if move.ref == "HEAD"]
                    each.stashes, each.dropped_stashes, each.large_files = {}, [], {}
                each.commits()
                _ = each.staged.uncommitted
                work.append(each)
            except (OSError, StockadeError) as error:
                faults.append(f"cannot read the run's commits for {repo.gitdir}: {error}")
        return work, faults

    def _first_index(self, repo: repos.Repo) -> str:
        applied = held.index_copy(self.folder, repo.gitdir, applied=True)
        return applied if tree.exists(applied) else held.index_copy(self.folder, repo.gitdir)

    @property
    def repositories(self) -> list[Work]:
        """Also those in which there is nothing to do."""
        return self._read_work[0]

    @cached_property
    def work(self) -> list[Work]:
        return [each for each in self.repositories if each.pending]

    @property
    def unreadable(self) -> list[str]:
        """A message for each repository that `work` lacks. The files can still be had."""
        return self._read_work[1]

    def rebase(self) -> None:
        """Once the commits have been applied, they are the start of what is still held."""
        if self.start:
            for work in self.repositories:
                self.start.refs[work.repo.gitdir] = work.inside
                if work.has_index and tree.exists(held.index_copy(self.folder, work.repo.gitdir)):
                    copy = held.index_copy(self.folder, work.repo.gitdir, applied=True)
                    staging.copy_index(work.private, copy)
            self.start.save(self.folder)

    def paths_in_git(self) -> set[str]:
        """Those that the run has staged or committed."""
        return {
            f"{work.repo.top}/{name}"
            for work in self.work
            for names in (work.staged.changed, *(commit.paths for commit in work.commits()))
            for name in names
        }

    def protected_in(self, work: Work, commit: Commit) -> list[str]:
        top = work.repo.top or work.repo.gitdir
        return [path for path in commit.paths if self.protects(f"{top}/{path}")]

    def protects(self, path: str, *, link: bool = False) -> bool:
        return not self._guards or bool(self._guards.rule_for(path, link=link))

    def protected(self, change: Change) -> bool:
        if change.path not in self._protected:
            self._protected[change.path] = self._judge(change)
        return change.layer.kind == held.QUARANTINE or self._protected[change.path]

    def _may_matter(self, folder: str) -> Callable[[str], object]:
        """A quick test that is false only for plain files in the folder that are not protected."""
        if folder not in self._tests:
            inner = f"{folder}/x"
            in_git = enclosing(folder, self.old_gitdirs) or any(self._new_gitdirs(inner))
            if not self._guards or in_git or self._in_hook_folder(inner):
                self._tests[folder] = bool
            else:
                self._tests[folder] = self._guards.notable_in(folder)
        return self._tests[folder]

    def _in_hook_folder(self, path: str) -> bool:
        return any(f"/{name}/" in f"{path}/" for name in self._hook_folders)

    def _judge(self, change: Change) -> bool:
        folder, _, name = change.path.rpartition("/")
        plain = not stat.S_ISLNK(change.new) and not self._in_hook_folder(change.path)
        if plain and not self._may_matter(folder or "/")(name):
            return False
        gitdir = enclosing(change.path, self.old_gitdirs)
        if gitdir and (gitdir in self.removed_worktrees or within(change.path, f"{gitdir}/hooks")):
            return True
        if self.protects(change.path, link=stat.S_ISLNK(change.new)):
            return True
        # A repository made inside may stay, without what would run commands.
        if not change.new or stat.S_ISDIR(change.new):
            return False
        if self._in_hook_folder(change.path):
            return True
        area = hazards.Area(self.left.mode, self.left.read)
        if change.path.endswith("/.git") and hazards.marker(change.path, area):
            return True
        names = (
            (each, change.path.removeprefix(f"{each}/")) for each in self._new_gitdirs(change.path)
        )
        return any(
            hazards.in_new(folder, name, area, self.git)
            or hazards.beyond_repair(folder, name, area)
            for folder, name in names
            if hazards.belongs(folder, name)
        )

    def runs_next(self, path: str) -> str | None:
        """What on the host would run the changed file, if anything is known to."""
        known = self.start.baseline.runs_next if self.start else {}
        return known.get(enclosing(path, known) or "") if known else None

    @property
    def empty(self) -> bool:
        return not (self.files or self.work or self.unreadable)


def _settled(change: Change) -> Change | None:
    """Stamps differ more often than contents do."""
    if not change.conflict:
        return change
    if changes.as_it_was(change):
        return None
    return change._replace(conflict=not changes.host_has_original(change))
