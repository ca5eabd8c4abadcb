"""Carries a review run's commits over to the host's repository.

The sandbox's copy of the git directory is never copied back. Its objects go through a pack, so that
git hashes and checks each one, and refs move only from the values that they had at the start.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.paths import enclosing
from stockade.state import State
from stockade.workspace import repos, tree
from stockade.workspace.changes import View
from stockade.workspace.git import Git
from stockade.workspace.repos import SYMBOLIC, Refs, Repo
from stockade.workspace.store import Commit, Store, empty_repository, lines

_STASH = "refs/stash"
# Not refs/replace, for one, which would change what the host's git shows of its history.
_CARRIED = re.compile(r"HEAD|refs/(heads|tags|notes|remotes)/[^\0-\x20\x7f]+")
_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))")


class Move(NamedTuple):
    ref: str
    old: str | None
    new: str | None
    conflict: bool


class Work:
    """What the sandbox did in one repository that the host already had."""

    def __init__(
        self,
        repo: Repo,
        start: Refs,
        views: dict[str, View],
        scratch: str,
        tools: tuple[Git, State],
    ) -> None:
        self.repo = repo
        self.start = start
        self._views = views
        self._git, state = tools
        self._host = Store(repo, self._git, state)
        self._both = Store(repo, self._git, state, more_objects=f"{scratch}/objects")
        self.inside = self._rebuild(scratch)
        self._now = now = repos.read_refs(repo, self._git)
        self.moves = [
            Move(ref, now.get(ref), new, now.get(ref) != start.get(ref))
            for ref in sorted({*start, *self.inside})
            if (new := self.inside.get(ref)) not in (start.get(ref), now.get(ref))
            if _CARRIED.fullmatch(ref) and (new or ref != "HEAD")
        ]
        after = now | {move.ref: move.new or "" for move in self.moves}
        # The commit that is checked out now, and the one that will be.
        self._heads = repos.head_commit(now), repos.head_commit(after) or None
        self.stashes = [s for s in self._stashes(scratch) if s not in self._stashes(repo.common)]

    def _files(self, folder: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
        """The regular files at and below these names, as the sandbox left them, and where."""
        view = self._views[enclosing(folder, self._views) or ""]
        target = view.layer.target
        tops = {f"{folder}/{name}" for name in names}
        known = {*(f"{target}/{name}" for name in (*view.upper, *view.layer.before)), *tops}
        for path in known:
            if path.startswith(folder) and enclosing(path, tops):
                source, mode = view.locate(path.removeprefix(f"{target}/"))
                if stat.S_ISREG(mode):
                    yield path.removeprefix(f"{folder}/"), source

    def _rebuild(self, scratch: str) -> Refs:
        """Make a repository of our own that holds the sandbox's refs and its new objects."""
        repo = self.repo
        reftable = os.path.isdir(f"{repo.common}/reftable")
        empty_repository(scratch, repos.object_format(repo), "reftable" if reftable else "")
        shared = ("refs", "packed-refs", "reftable", f"logs/{_STASH}", "objects")
        private = f"{scratch}/worktrees/own" if repo.gitdir != repo.common else scratch
        parts = ((repo.common, shared, scratch), (repo.gitdir, ("HEAD", "reftable"), private))
        for folder, names, copy in parts:
            for name, source in self._files(folder, names):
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
        return repos.read_refs(Repo(private, scratch, None), self._git)

    def _stashes(self, gitdir: str) -> list[str]:
        log = repos.contents(f"{gitdir}/logs/{_STASH}").decode("latin-1")
        found = re.findall(r"(?m)^[0-9a-f]+ ([0-9a-f]{40,64}) ", log)
        return [name for name in found if name != self.start.get(_STASH)]

    def _wanted(self) -> set[str]:
        return {*self.stashes, *repos.tips({m.ref: m.new for m in self.moves if m.new})}

    def commits(self) -> list[Commit]:
        return self._both.commits(self._wanted() - {*self.stashes}, repos.tips(self._now))

    def _update_index(self, *options: str) -> bool:
        """As a checkout would, keeping what the user has staged, but without touching a file."""
        old, new = self._heads
        if not new or old == new or not self.repo.top:
            return True
        empty = self._host.object_id(b"tree", b"")
        return self._both.ask("read-tree", "-m", "-i", *options, old or empty, new) is not None

    def conflicts(self) -> list[str]:
        found = [f"{move.ref} in {self.repo.gitdir}" for move in self.moves if move.conflict]
        inside, start = repos.head_commit(self.inside), repos.head_commit(self.start)
        if inside != start and self._now.get("HEAD") not in (
            self.start.get("HEAD"),
            self.inside.get("HEAD"),
        ):
            found.append(f"HEAD in {self.repo.gitdir}")
        if not found and not self._update_index("--dry-run"):
            found.append(f"what is staged in {self.repo.gitdir}/index")
        return found

    def fetch(self) -> None:
        """Adds objects and changes nothing else, so it comes before any file is written."""
        if not (wanted := self._wanted()):
            return
        revisions = lines([*wanted, *(f"^{tip}" for tip in repos.tips(self._now))])
        pack = self._both.ask("pack-objects", "--revs", "--stdout", "-q", data=revisions)
        stored = pack and self._host.ask("index-pack", "--stdin", "--strict", data=pack)
        if not stored or self._host.ask("rev-list", "--objects", "--stdin", data=revisions) is None:
            raise StockadeError(
                f"git did not accept the run's commits for {self.repo.gitdir}",
                hint="check for free space; if they are damaged, apply the files alone: "
                "stockade apply RUN .",
            )

    @property
    def pending(self) -> bool:
        return bool(self.moves or self.stashes or (self.repo.top and len(set(self._heads)) > 1))

    def update_index(self) -> None:
        """Before any ref moves: repeated after a crash, it then finds its work done."""
        if not self._update_index():
            raise self._locked()

    def _locked(self) -> StockadeError:
        return StockadeError(
            f"git could not update {self.repo.gitdir}",
            hint="if no git is running, remove any .lock file there; then apply again",
        )

    def move_refs(self) -> None:
        env = {"GIT_DIR": self.repo.gitdir, "GIT_COMMITTER_NAME": "Stockade"}
        env["GIT_COMMITTER_EMAIL"] = "stockade@localhost"
        none = "0" * len(self._host.object_id(b"blob", b""))
        updates = (
            f"update {r} {new or none} {old or none}\n"
            for r, old, new, _ in self.moves
            if r != "HEAD"
        )
        steps = [(["update-ref", "--no-deref", "--stdin"], "".join(updates))]
        for head in (move.new for move in self.moves if move.ref == "HEAD" and move.new):
            verb = ["symbolic-ref"] if head.startswith(SYMBOLIC) else ["update-ref", "--no-deref"]
            steps.append(([*verb, "HEAD", head.removeprefix(SYMBOLIC)], ""))
        steps += ((["update-ref", "--create-reflog", _STASH, s], "") for s in self.stashes)
        for (name, *rest), data in steps:
            arguments = (name, "-m", "stockade apply", *rest)
            if self._git.ask(*arguments, data=os.fsencode(data), env=env) is None:
                raise self._locked()
