"""Reads a review run's commits, and brings their objects to the host's repository.

The sandbox's copy of the git directory is never copied back. Its objects go through a pack, so that
git hashes and checks each one, and refs move only from the values that they had at the start.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import within
from stockade.git import repos
from stockade.git.command import Git, GitError
from stockade.git.repos import Refs, Repo
from stockade.git.store import Commit, Store, empty_repository, lines
from stockade.state.folder import State

STASH = "refs/stash"
# Not refs/replace, for one, which would change what the host's git shows of its history.
_CARRIED = re.compile(r"HEAD|refs/(heads|tags|notes|remotes)/[^\0-\x20\x7f]+")
_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))")


class Sandboxed(Protocol):
    """The reviewed folders, as the sandbox left them."""

    def covers(self, path: str) -> bool: ...
    def files(self, folder: str, names: Iterable[str]) -> Iterator[tuple[str, str]]: ...
    def original(self, path: str) -> bytes | None: ...


class Move(NamedTuple):
    """One ref, from the host's value to the run's. None stands for no ref."""

    ref: str
    old: str | None
    new: str | None
    conflict: bool


def _stashes(log: bytes) -> list[str]:
    return re.findall(r"(?m)^[0-9a-f]+ ([0-9a-f]{40,64}) ", log.decode("latin-1"))


class Work:
    """What the sandbox did in one repository that the host already had."""

    def __init__(
        self,
        repo: Repo,
        start: Refs,
        left: Sandboxed,
        scratch: str,
        git: Git,
        state: State,
    ) -> None:
        self.repo = repo
        self.start = start
        self._left = left
        self.git = git
        self.host = Store(repo, self.git, state)
        self.both = Store(repo, self.git, state, more_objects=f"{scratch}/objects")
        self.inside = self._rebuild(scratch)
        self.now = now = repos.read_refs(repo, self.git)
        self.moves = [
            Move(ref, now.get(ref), new, now.get(ref) != start.get(ref))
            for ref in sorted({*start, *self.inside})
            if (new := self.inside.get(ref)) not in (start.get(ref), now.get(ref))
            if _CARRIED.fullmatch(ref) and (new or ref != "HEAD")
        ]
        self.after = after = now | {move.ref: move.new or "" for move in self.moves}
        # The commit that is checked out now, and the one that will be.
        self.heads = repos.head_commit(now), repos.head_commit(after) or None
        self.stashes = self._new_stashes(scratch)
        self._commits: list[Commit] | None = None

    @property
    def reviewed(self) -> bool:
        """Do its files arrive with its commits?"""
        return bool(self.repo.top and self._left.covers(self.repo.top))

    def _rebuild(self, scratch: str) -> Refs:
        """Make a repository of our own that holds the sandbox's refs and its new objects."""
        repo = self.repo
        reftable = tree.exists(f"{repo.common}/reftable")
        empty_repository(scratch, repos.object_format(repo), "reftable" if reftable else "")
        shared = ("refs", "packed-refs", "reftable", f"logs/{STASH}", "objects")
        private = f"{scratch}/worktrees/own" if repo.gitdir != repo.common else scratch
        parts = ((repo.common, shared, scratch), (repo.gitdir, ("HEAD", "reftable"), private))
        for folder, names, copy in parts:
            for name, source in self._left.files(folder, names):
                if name.startswith("objects/") and (
                    source.startswith(f"{folder}/") or not _OBJECT.fullmatch(name)
                ):
                    continue
                os.makedirs(os.path.dirname(f"{copy}/{name}"), exist_ok=True)
                with tree.reach(source) as held:
                    if name.startswith("objects/"):
                        os.link(held, f"{copy}/{name}", follow_symlinks=False)
                        continue
                with open(f"{copy}/{name}", "wb") as file:
                    file.write(tree.read(source, repos.MAX_FILE))
        if private != scratch:
            os.makedirs(private, exist_ok=True)
            with open(f"{private}/commondir", "w") as pointer:
                pointer.write("../..\n")
        return repos.read_refs(Repo(private, scratch, None), self.git)

    def _new_stashes(self, scratch: str) -> list[str]:
        """Not those from before the run, even if the user has dropped them since."""
        log = repos.stash_log(self.repo)
        at_start = self._left.original(log) or b""
        on_host = _stashes(repos.contents(log))
        if on_host and on_host[-1] != self.now.get(STASH):
            on_host.pop()  # git writes the log first, and was killed before it moved the ref
        old = {self.start.get(STASH), *_stashes(at_start), *on_host}
        return [s for s in _stashes(repos.contents(f"{scratch}/logs/{STASH}")) if s not in old]

    def _wanted(self) -> set[str]:
        return {*self.stashes, *repos.tips({m.ref: m.new for m in self.moves if m.new})}

    def commits(self) -> list[Commit]:
        if self._commits is None:
            new = self._wanted() - {*self.stashes}
            self._commits = self.both.commits(new, repos.tips(self.now))
        return self._commits

    def conflicts(self) -> list[str]:
        """The refs that the host has changed too."""
        gitdir = self.repo.gitdir
        found = [f"{move.ref} in {gitdir}" for move in self.moves if move.conflict]
        found += (
            f"{other} in {gitdir}, which leaves no room for the run's {ref}"
            for ref, other in self.clashes({name for name in self.now if self.after[name]})
        )
        moved = repos.head_commit(self.inside) != repos.head_commit(self.start)
        switched = self.now.get("HEAD") not in (self.start.get("HEAD"), self.inside.get("HEAD"))
        if switched and (moved or (self.repo.top and len(set(self.heads)) > 1)):
            found.append(f"HEAD in {gitdir}")
        return found

    def clashes(self, others: set[str]) -> list[tuple[str, str]]:
        """Each new ref, with one of the others that would be a folder of it, or in it."""
        return [
            (move.ref, other)
            for move in self.moves
            if move.new and not move.old
            for other in others
            if within(move.ref, other) or within(other, move.ref)
        ]

    def fetch(self) -> None:
        """Adds objects and changes nothing else, so it comes before any file is written."""
        if not (wanted := self._wanted()):
            return
        revisions = lines([*wanted, *(f"^{tip}" for tip in repos.tips(self.now))])
        try:
            pack = self.both.run("pack-objects", "--revs", "--stdout", "-q", data=revisions)
            self.host.run("index-pack", "--stdin", "--strict", data=pack)
            self.host.run("rev-list", "--objects", "--quiet", "--stdin", data=revisions)
        except GitError as error:
            raise StockadeError(
                f"git did not accept the run's commits for {self.repo.gitdir}: {error}",
                hint="if they are damaged, apply the files alone: stockade apply RUN .",
            ) from None

    @property
    def pending(self) -> bool:
        return bool(self.moves or self.stashes or (self.repo.top and len(set(self.heads)) > 1))
