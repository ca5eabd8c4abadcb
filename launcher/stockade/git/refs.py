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
from stockade.git import entries, repos, tracking
from stockade.git.command import GitError
from stockade.git.joining import Join
from stockade.git.repos import SYMBOLIC, Repo
from stockade.git.staged import IndexChanges
from stockade.git.work import STASH, Move, Work
from stockade.state import applying

_LOCK_SECONDS = 1  # an editor's git may hold one for a moment
_IDENTITY = {"GIT_COMMITTER_NAME": "Stockade", "GIT_COMMITTER_EMAIL": "stockade@localhost"}
_REASON = ("-m", "stockade apply")


class Update:
    """The part of an apply that is git's."""

    def __init__(
        self,
        run_folder: str,
        repositories: list[Work],
        withheld: Callable[[str], bool],
        *,
        merge: bool,
        leaving: set[str],
    ) -> None:
        """What the run only staged at a `withheld` path is not staged on the host.

        `leaving` are the git directories of the worktrees that the run has removed.
        """
        self._leaving = leaving
        self._all, self._withheld = repositories, withheld
        self._work = [each for each in repositories if each.pending]
        self._run = os.path.basename(run_folder) if merge else None
        # It is there while git works. After a kill, any of git's locks may have been left.
        self._record = applying.git_mark(run_folder)
        self._resumed = tree.exists(self._record)
        self._indexes: dict[Work, IndexChanges] = {}
        self._undo: list[Callable[[], object]] = []
        self.joins: list[Join] = []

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
            join = Join(work, self._run) if self._run else None
            self.joins += [join] if join else []
            self._check_worktrees(work)
            if work.repo.top:
                self._indexes[work] = work.staged.changes(
                    work.heads,
                    lambda name, top=work.repo.top: self._withheld(f"{top}/{name}"),  # type: ignore[misc]
                    join.merge_entries if join else None,
                )
        return [
            f"what is staged of {name} in {work.repo.gitdir}/index"
            for work, changes in self._indexes.items()
            for name in changes.refused
        ]

    def unmerged(self) -> Iterator[str]:
        """What a merge leaves to the user."""
        for join in self.joins:
            yield from (f"{ref} in {join.work.repo.gitdir}" for ref in join.conflicts)
        for work, changes in self._indexes.items():
            yield from (f"{work.repo.top}/{name}" for name in changes.conflicts)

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
        followed = {each.repo.gitdir for each in self._all if each.reviewed}
        for gitdir in set(gitdirs) - followed - self._leaving:
            head = repos.read_refs(Repo(gitdir, common, None), work.git).get("HEAD", "")
            if head in moved and not (gitdir == common and _is_bare(work)):
                place = (repos.pointer(f"{gitdir}/gitdir") or gitdir).removesuffix("/.git")
                raise StockadeError(
                    f"the run changed {head.removeprefix(SYMBOLIC)}, "
                    f"which is checked out in another worktree, {place}",
                    hint="nothing was applied; switch that worktree away, and apply again",
                )

    def prepare(self) -> None:
        """Adds objects, and has git try each transaction up to its commit."""
        if self._work:
            write_atomically(self._record, b"{}")
        for work in self._all:
            if not any(join.work is work for join in self.joins):
                work.fetch()
        for work in self._work:
            first, rest = _in_order(work)
            waiting = {ref for ref, _ in work.clashes({move.ref for move in first})}
            _transact(work, [*first, *(m for m in rest if m.ref not in waiting)], "abort")

    def carry_out(self) -> None:
        for work, changes in self._indexes.items():
            if changes.entries:
                self._update_index(work, changes)
        for work in self._work:
            for moves in _in_order(work):
                self._undo.append(partial(_move_back, work, moves, _logs(work, moves)))
                _transact(work, moves, "commit")
            for move in work.moves:
                if move.ref == "HEAD":
                    self._undo.append(partial(_move_head_back, work, move))
                    _set_head(work, move.new)
        for work in self._work:
            for stash, message in work.stashes.items():
                _git(work, "update-ref", "-m", message or "stash", "--create-reflog", STASH, stash)
                self._undo.append(partial(_drop_stash, work))
        for join in self.joins:
            if join.stopped_at:
                self._write(f"{join.work.repo.gitdir}/MERGE_MSG", join.message)
                self._write(f"{join.work.repo.gitdir}/MERGE_HEAD", f"{join.stopped_at}\n")

    def _write(self, path: str, text: str) -> None:
        self._undo.append(partial(_remove, path))
        _remove(path)
        with tree.reach(path) as name, open(name, "x") as file:
            file.write(text)

    def _update_index(self, work: Work, changes: IndexChanges) -> None:
        index = f"{work.repo.gitdir}/index"
        found = tree.status(index)
        self._undo.append(partial(_restore_index, index, found, tree.read(index) if found else b""))
        skipped = tracking.passed_over(work.host)
        rows = entries.index_info(work.host, changes.entries)
        work.host.run("update-index", "-z", "--index-info", data=rows)
        # A new entry has lost its bit. A sparse checkout sets one on each name that it leaves out.
        sparse = skipped and tree.exists(f"{work.repo.gitdir}/info/sparse-checkout")
        again = [
            name
            for name, entry in changes.entries.items()
            if entry and not entries.is_unmerged(entry)
            if (not tree.status(f"{work.repo.top}/{name}") if sparse else name in skipped)
        ]
        tracking.pass_over(work.host, again, True)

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


def _remove(path: str) -> None:
    with suppress(FileNotFoundError), tree.reach(path) as name:
        os.unlink(name)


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
