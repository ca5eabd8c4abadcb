"""Reads a review run's commits, and brings their objects to the host's repository.

The sandbox's copy of the git directory is never copied back. Its objects go through a pack, so that
git hashes and checks each one, and refs move only from the values that they had at the start.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import within
from stockade.git import hazards, index, lfs, repos
from stockade.git.command import Git, GitError
from stockade.git.repos import Refs, Repo
from stockade.git.staged import Staged
from stockade.git.store import Commit, Store, empty_repository, lines
from stockade.state.folder import State
from stockade.typed import NamedTuple, Protocol

STASH = "refs/stash"
_CARRIED = re.compile(r"HEAD|refs/(heads|tags|notes|remotes)/[^\0-\x20\x7f]+")
_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))")
# What marks each operation as unfinished.
UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or git am",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "series of picks",
}


class Sandboxed(Protocol):
    """The reviewed folders, as the sandbox left them."""

    def covers(self, path: str) -> bool: ...
    def files(self, folder: str, names: Iterable[str]) -> Iterator[tuple[str, str]]: ...
    def as_found(self, path: str) -> bool: ...
    def has_content(self, path: str) -> bool: ...
    def original(self, path: str) -> bytes | None: ...


class Move(NamedTuple):
    """One ref, from the host's value to the run's. None stands for no ref."""

    ref: str
    old: str | None
    new: str | None
    conflict: bool


def is_carried(ref: str, value: str | None) -> bool:
    """Not one that would change what the host's git shows of its history."""
    harmful = ref.startswith(hazards.REPLACEMENTS) or hazards.leads_astray(os.fsencode(value or ""))
    return bool(_CARRIED.fullmatch(ref)) and not harmful


def _stashes(log: bytes) -> dict[str, str]:
    """Each one's message, oldest first."""
    rows = re.findall(r"(?m)^[0-9a-f]+ ([0-9a-f]{40,64}) [^\t\n]*\t?([^\0\n]*)", os.fsdecode(log))
    return {commit: message[:1000] for commit, message in rows}


class Work:
    """What the sandbox did in one repository that the host already had."""

    def __init__(
        self,
        repo: Repo,
        start: Refs,
        first_index: str,
        left: Sandboxed,
        scratch: str,
        git: Git,
        state: State,
    ) -> None:
        """`first_index` is a folder with the index that the run found, unless none was kept."""
        self.repo = repo
        self.start = start
        self._left = left
        self.git, self.scratch = git, scratch
        self.host = Store(repo, self.git, state)
        self.both = Store(repo, self.git, state, more_objects=f"{scratch}/objects")
        self.private = f"{scratch}/worktrees/own" if repo.gitdir != repo.common else scratch
        self.has_index = bool(repo.top) and not left.as_found(repos.index_path(repo))
        self.inside = self._rebuild(scratch)
        self.now = now = repos.read_refs(repo, self.git)
        moves = (
            Move(ref, now.get(ref), new, now.get(ref) != start.get(ref))
            for ref in sorted({*start, *self.inside})
            if (new := self.inside.get(ref)) not in (start.get(ref), now.get(ref))
            if is_carried(ref, new) and (new or ref != "HEAD")
        )
        self.moves = [move for move in moves if not (move.conflict and self._overtaken(move))]
        self.stashes, self.dropped_stashes = self._changed_stashes(scratch)
        first, last = map(repos.head_commit, (start, self.inside)) if repo.top else (None, None)
        last_index = self.private if self.has_index else first_index
        folders = (first_index, last_index) if repo.top and tree.exists(first_index) else None
        self.staged = Staged(
            self.both, folders, (first, last), lambda name: left.has_content(f"{repo.top}/{name}")
        )
        self._commits: list[Commit] | None = None

    def _overtaken(self, move: Move) -> bool:
        """Has the host fetched for itself, or does its branch already have the run's commits?"""
        if not (move.ref.startswith("refs/heads/") and move.old and move.new):
            return move.ref.startswith("refs/remotes/")
        if self.host.missing([move.new]):
            return False
        descends = self.host.descends
        return descends(move.old, move.new) and descends(move.new, self.start.get(move.ref))

    @property
    def after(self) -> Refs:
        return self.now | {move.ref: move.new or "" for move in self.moves}

    @property
    def heads(self) -> tuple[str | None, str | None]:
        """The commit that is checked out now, and the one that will be."""
        return repos.head_commit(self.now), repos.head_commit(self.after) or None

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
        private = self.private
        own = ("HEAD", "reftable", *(("index", "sharedindex.") if self.has_index else ()))
        for folder, names, copy in ((repo.common, shared, scratch), (repo.gitdir, own, private)):
            for name, source in self._left.files(folder, names):
                is_object = name.startswith("objects/")
                if is_object and not (_OBJECT.fullmatch(name) and self._is_new(f"{folder}/{name}")):
                    continue
                os.makedirs(os.path.dirname(f"{copy}/{name}"), exist_ok=True)
                if is_object:
                    with tree.reach(source) as held:
                        os.link(held, f"{copy}/{name}", follow_symlinks=False)
                    continue
                with open(f"{copy}/{name}", "wb") as file:
                    file.write(
                        tree.read(source, repos.MAX_INDEX if "index" in name else repos.MAX_FILE)
                    )
        if private != scratch:
            os.makedirs(private, exist_ok=True)
            with open(f"{private}/commondir", "w") as pointer:
                pointer.write("../..\n")
        return repos.read_refs(Repo(private, scratch, None), self.git)

    def _is_new(self, path: str) -> bool:
        """An object is named by its content, so the host's own file is as good."""
        return not tree.status(path)

    def _changed_stashes(self, scratch: str) -> tuple[dict[str, str], list[str]]:
        """The new ones, and the messages of the user's that it dropped."""
        log = repos.stash_log(self.repo)
        at_start = _stashes(self._left.original(log) or b"")
        on_host = _stashes(repos.contents(log))
        if on_host and next(reversed(on_host)) != self.now.get(STASH):
            on_host.popitem()  # git writes the log first, and was killed before it moved the ref
        # Not those from before the run, even if the user has dropped them since.
        old = {self.start.get(STASH), *at_start, *on_host}
        inside = _stashes(repos.contents(f"{scratch}/logs/{STASH}"))
        if not inside and (last := self.inside.get(STASH)):
            inside = {last: "the run's last stash"}  # a reftable keeps its logs in itself
        dropped = [at_start[each] for each in at_start if each in on_host and each not in inside]
        return {each: message for each, message in inside.items() if each not in old}, dropped

    @cached_property
    def large_files(self) -> dict[str, str]:
        """Where each of Git LFS's new objects is, by the digest that it claims."""
        common = self.repo.common
        return {
            oid: source
            for name, source in self._left.files(common, [lfs.OBJECTS])
            if re.fullmatch("[0-9a-f]{64}", oid := os.path.basename(name))
            if name == lfs.name_of(oid) and self._is_new(f"{common}/{name}")
        }

    @cached_property
    def damaged_large_files(self) -> list[str]:
        return [oid for oid, source in self.large_files.items() if lfs.digest(source) != oid]

    def _in_new_worktrees(self) -> Iterator[str]:
        """Their git directories arrive as files, so what those name has to be there."""
        common = self.repo.common
        for name, source in self._left.files(common, ["worktrees"]):
            if re.fullmatch("worktrees/[^/]+/(HEAD|index)", name) and self._is_new(
                f"{common}/{name}"
            ):
                content = tree.read(source, repos.MAX_INDEX)
                if name.endswith("/HEAD"):
                    yield from re.findall(r"^[0-9a-f]{40,64}$", os.fsdecode(content))
                    continue
                with suppress(ValueError):  # such an index is held back
                    listed = index.parse(content, self.host.format).entries
                    yield from (e.id.hex() for e in listed if e.mode != index.GITLINK)

    def _tips(self) -> set[str]:
        return repos.tips({move.ref: move.new for move in self.moves if move.new})

    def commits(self) -> list[Commit]:
        if self._commits is None:
            self._commits = self.both.commits(self._tips(), repos.tips(self.now))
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

    def fetch(self, also: Iterable[str] = ()) -> None:
        """Adds objects and changes nothing else, so it comes before any file is written."""
        for oid in self.large_files.keys() - set(self.damaged_large_files):
            lfs.store(self.repo, oid, self.large_files[oid])
        # Another worktree's index may be damaged without harm to this one's work.
        others = self.host.missing(self._in_new_worktrees())
        loose = self.host.missing(self.staged.objects()) | (others - self.both.missing(others))
        if not (wanted := {*self.stashes, *self._tips(), *also, *loose}):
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
        return bool(self.moves or self.stashes or self.large_files or self.staged.pending)
