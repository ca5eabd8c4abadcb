"""Moves the host's refs and indexes to where a review run left them, in all repositories or none.

Git's transactions cover one repository's refs, and cannot both delete `fix` and make `fix/a`. So
there are several steps. Each is rehearsed first, and leaves behind the way to undo it.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.git import repos
from stockade.git.command import GitError
from stockade.git.repos import SYMBOLIC, Repo
from stockade.git.work import STASH, Move, Work
from stockade.state import applying

_LOCK_SECONDS = 1  # an editor's git may hold one for a moment
_STAGED = ("would be overwritten", "resolve your current index", "appears as both")
_IDENTITY = {"GIT_COMMITTER_NAME": "Stockade", "GIT_COMMITTER_EMAIL": "stockade@localhost"}
_REASON = ("-m", "stockade apply")


class Update:
    """The part of an apply that is git's."""

    def __init__(self, run_folder: str, repositories: list[Work]) -> None:
        self._all = repositories
        self._work = [each for each in repositories if each.pending]
        # It is there while git works, and names the commit that each index has been brought to.
        # After a kill HEAD no longer tells, since it may name a branch that has already gone.
        self._record = applying.indexes_path(run_folder)
        self._resumed = tree.exists(self._record)
        self._indexes = applying.load_indexes(self._record) if self._resumed else {}
        self._undo: list[Callable[[], object]] = []

    def check(self) -> list[str]:
        """Raises for what is in the way. Returns the conflicts with what the user has staged."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while locks := sorted(set(filter(tree.exists, self._locks()))):
            if time.monotonic() > deadline:
                raise StockadeError(
                    f"git's lock is in the way: {', '.join(locks)}",
                    hint="if no git is running there, remove it; then apply again",
                )
            time.sleep(0.05)
        for work in self._work:
            self._check_worktrees(work)
        staged = [work for work in self._work if not self._index_fits(work)]
        return [f"what is staged in {work.repo.gitdir}/index" for work in staged]

    def _locks(self) -> Iterator[str]:
        for work in self._all if self._resumed else self._work:
            gitdir, common, _ = work.repo
            yield from (f"{gitdir}/index.lock", f"{gitdir}/HEAD.lock")
            yield from (f"{folder}/reftable/tables.list.lock" for folder in (gitdir, common))
            if self._resumed or any(not move.new for move in work.moves):
                yield from (f"{common}/packed-refs.lock", f"{common}/packed-refs.new")
            names = {move.ref for move in work.moves} | ({STASH} if work.stashes else set())
            if self._resumed:
                names |= {name for name, _ in work.start.items() ^ work.inside.items()}
            yield from (f"{common}/{name}.lock" for name in names - {"HEAD"})

    def _check_worktrees(self, work: Work) -> None:
        """Under files that stay as they are, a moved branch would look like changes to undo it."""
        moved = {SYMBOLIC + move.ref for move in work.moves if move.old}
        common = work.repo.common
        gitdirs = [common]
        with suppress(FileNotFoundError):
            gitdirs += (f"{common}/worktrees/{n}" for n in os.listdir(f"{common}/worktrees"))
        for gitdir in set(gitdirs) - {each.repo.gitdir for each in self._all if each.reviewed}:
            head = repos.read_refs(Repo(gitdir, common, None), work.git).get("HEAD", "")
            if head in moved and not (gitdir == common and _is_bare(work)):
                place = (repos.pointer(f"{gitdir}/gitdir") or gitdir).removesuffix("/.git")
                raise StockadeError(
                    f"the run changed {head.removeprefix(SYMBOLIC)}, "
                    f"which is checked out in another worktree, {place}",
                    hint="nothing was applied; switch that worktree away, and apply again",
                )

    def _trees(self, work: Work) -> tuple[str, str] | None:
        old, new = self._indexes.get(work.repo.gitdir, work.heads[0]), work.heads[1]
        if not new or old == new or not work.repo.top:
            return None
        return old or work.host.object_id(b"tree", b""), new

    def _index_fits(self, work: Work) -> bool:
        try:
            if trees := self._trees(work):
                work.both.run("read-tree", "-m", "-i", "--dry-run", *trees)
        except GitError as error:
            if not any(words in error.said for words in _STAGED):
                raise
            return False
        return True

    def prepare(self) -> None:
        """Adds objects, and has git try each transaction up to its commit."""
        if self._work:
            self._note()
        for work in self._work:
            work.fetch()
            first, rest = _in_order(work)
            waiting = {ref for ref, _ in work.clashes({move.ref for move in first})}
            _transact(work, [*first, *(m for m in rest if m.ref not in waiting)], "abort")

    def _note(self) -> None:
        applying.save_indexes(self._record, self._indexes)

    def carry_out(self) -> None:
        for work in self._work:
            if trees := self._trees(work):
                self._update_index(work, trees)
        for work in self._work:
            for moves in _in_order(work):
                self._undo.append(partial(_move_back, work, moves, _logs(work, moves)))
                _transact(work, moves, "commit")
            for move in work.moves:
                if move.ref == "HEAD":
                    self._undo.append(partial(_move_head_back, work, move))
                    _set_head(work, move.new)
        for work in self._work:
            for stash in work.stashes:
                _git(work, "update-ref", *_REASON, "--create-reflog", STASH, stash)
                self._undo.append(partial(_drop_stash, work))

    def _update_index(self, work: Work, trees: tuple[str, str]) -> None:
        """As a checkout would, keeping what the user has staged, but without touching a file."""
        index = f"{work.repo.gitdir}/index"
        found = tree.status(index)
        self._undo.append(partial(_restore_index, index, found, tree.read(index) if found else b""))
        work.both.run("read-tree", "-m", "-i", *trees)
        self._undo.append(partial(self._forget, dict(self._indexes)))
        self._indexes[work.repo.gitdir] = trees[1]
        self._note()

    def _forget(self, earlier: dict[str, str]) -> None:
        if applying.load_indexes(self._record) != earlier:
            self._indexes = earlier
            self._note()

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
        if not self._resumed:
            self.finish()

    def finish(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._record)


def _git(work: Work, *arguments: str, data: str = "", ok: tuple[int, ...] = (0,)) -> bytes:
    env = _IDENTITY | {"GIT_DIR": work.repo.gitdir}
    try:
        return work.git.run(*arguments, data=os.fsencode(data), env=env, seconds=600, ok=ok)
    except GitError as error:
        raise StockadeError(f"cannot update {work.repo.gitdir}: {error}") from None


def _is_bare(work: Work) -> bool:
    config = f"{work.repo.common}/config"
    return _git(work, "config", "--file", config, "--bool", "core.bare", ok=(0, 1)) == b"true\n"


def _in_order(work: Work) -> tuple[list[Move], list[Move]]:
    """The deletions that make room for a new name, and then the rest."""
    moves = [move for move in work.moves if move.ref != "HEAD"]
    first = {other for _, other in work.clashes({move.ref for move in moves if not move.new})}
    return [m for m in moves if m.ref in first], [m for m in moves if m.ref not in first]


def _transact(work: Work, moves: Iterable[Move], end: str) -> None:
    none = "0" * len(work.host.object_id(b"blob", b""))
    if lines := "".join(f"update {m.ref} {m.new or none} {m.old or none}\n" for m in moves):
        data = f"start\n{lines}prepare\n{end}\n"
        _git(work, "update-ref", *_REASON, "--no-deref", "--stdin", data=data)


def _logs(work: Work, moves: list[Move]) -> dict[str, bytes]:
    """A reflog goes with its ref, and may be all that leads to some of the user's commits."""
    paths = (f"{work.repo.common}/logs/{move.ref}" for move in moves if not move.new)
    return {path: tree.read(path) for path in paths if tree.status(path)}


def _move_back(work: Work, moves: list[Move], logs: dict[str, bytes]) -> None:
    """Even a transaction that fails may have moved some."""
    now = repos.read_refs(work.repo, work.git)
    back = [m._replace(old=m.new, new=m.old) for m in moves if now.get(m.ref) == m.new]
    _transact(work, back, "commit")
    for path, log in logs.items():
        if not tree.status(path) or tree.read(path) != log:
            write_atomically(path, log)


def _set_head(work: Work, value: str | None) -> None:
    if value and value.startswith(SYMBOLIC):
        _git(work, "symbolic-ref", *_REASON, "HEAD", value.removeprefix(SYMBOLIC))
    elif value:
        _git(work, "update-ref", *_REASON, "--no-deref", "HEAD", value)


def _move_head_back(work: Work, move: Move) -> None:
    if repos.read_refs(work.repo, work.git).get("HEAD") == move.new:
        _set_head(work, move.old)


def _drop_stash(work: Work) -> None:
    _git(work, "reflog", "delete", "--updateref", "--rewrite", f"{STASH}@{{0}}")
    if not _git(work, "rev-list", "--walk-reflogs", "-1", STASH, "--"):
        _git(work, "update-ref", "-d", STASH)


def _restore_index(index: str, was: os.stat_result | None, content: bytes) -> None:
    if not tree.status(index) or tree.read(index) == content:
        return
    with tree.reach(index) as name:
        if not was:
            os.unlink(name)
            return
        with open(f"{name}.lock", "xb", buffering=0) as lock:
            try:
                with open(lock.fileno(), "wb", closefd=False) as file:
                    file.write(content)
                os.fchmod(lock.fileno(), was.st_mode & 0o777)
                # Git trusts only those entries that are older than the index.
                os.utime(lock.fileno(), ns=(was.st_atime_ns, was.st_mtime_ns))
                os.rename(lock.name, name)
            except OSError:
                os.unlink(lock.name)
                raise
