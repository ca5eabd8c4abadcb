"""The skip-worktree bit, for tracked files that the sandbox sees a mask or a copy of."""

import os
import re
import time
from collections.abc import Collection

from stockade.errors import StockadeError
from stockade.fs.paths import enclosing
from stockade.git.command import GitError
from stockade.git.repos import MAX_FILE, Repo, contents, exists, is_folder, names_in
from stockade.git.store import Store

_MAX_SEARCHED = 100  # each name costs a pass over the index


def may_track(repo: Repo, paths: Collection[str]) -> bool:
    """False spares a start the call of git. Only the plain formats spell out each name."""
    if not paths or os.path.islink(f"{repo.gitdir}/index"):  # it could be anything's
        return False
    if len(paths) > _MAX_SEARCHED:
        return True
    index = contents(f"{repo.gitdir}/index", MAX_FILE)
    unread = len(index) == MAX_FILE or index[4:8] == b"\0\0\0\4"
    if unread or any(n.startswith("sharedindex") for n in names_in(repo.gitdir)):
        return True
    names = (os.fsencode(path.removeprefix(f"{repo.top}/")) for path in paths)
    return any(name + b"\0" in index or name + b"/" in index for name in names)


def tracked(store: Store, paths: Collection[str]) -> dict[str, bool]:
    """The index's names at or below these paths, and whether git already passes over each."""
    top = f"{store.repo.top}/"
    few = len(paths) <= _MAX_SEARCHED and all(path.startswith(top) for path in paths)
    names = (f":(literal){path.removeprefix(top)}" for path in paths if few)
    return {
        row[2:]: row[0] == "S"
        for row in _listed(store, *names).split("\0")[:-1]
        if row[0] in "HS" and enclosing(top + row[2:], paths)
    }


def _listed(store: Store, *names: str) -> str:
    try:
        return os.fsdecode(store.run("ls-files", "-z", "-t", "--", *names, seconds=60))
    except GitError as error:
        hint = "Stockade has to know whether git tracks a hidden file; see what git status says"
        raise StockadeError(str(error), where=f"{store.repo.gitdir}/index", hint=hint) from None


def passed_over(store: Store) -> set[str]:
    """The names whose skip-worktree bit is set. Empty if the working tree or index has gone."""
    if not (is_folder(store.repo.top or "") and exists(f"{store.repo.gitdir}/index")):
        return set()
    return set(re.findall(r"\0S ([^\0]+)", "\0" + _listed(store)))


def pass_over(store: Store, names: Collection[str], skip: bool) -> None:
    """Set or clear the skip-worktree bit."""
    if not names:
        return
    data = b"".join(os.fsencode(name) + b"\0" for name in names)
    option = "--skip-worktree" if skip else "--no-skip-worktree"
    update(store, option, "-z", "--stdin", data=data)


def pass_over_unchanged(store: Store, files: dict[str, os.stat_result]) -> list[str]:
    """Set the bit on those that are as the index has them. Clear and list the others."""
    entries = _entries(store, files)
    if stale := [name for name, (_, fresh) in entries.items() if not fresh]:
        pass_over(store, [name for name in stale if entries[name][0]], False)
        store.run("add", "--refresh", "--", *(f":(literal){name}" for name in stale), seconds=60)
        entries = _entries(store, files)
    pass_over(store, [name for name, (skip, fresh) in entries.items() if fresh and not skip], True)
    return [name for name, (_, fresh) in entries.items() if not fresh]


def _entries(store: Store, files: dict[str, os.stat_result]) -> dict[str, tuple[bool, bool]]:
    """For each that is tracked: is its bit set, and does the index have its present time?"""
    names = (f":(literal){name}" for name in files)
    rows = os.fsdecode(store.run("ls-files", "-z", "-t", "--debug", "--", *names, seconds=60))
    return {
        name: (tag == "S", int(seconds) * 10**9 + int(rest) == files[name].st_ctime_ns)
        for tag, name, seconds, rest in re.findall(
            r"(?m)^([HS]) ([^\0]*)\0  ctime: (\d+):(\d+)", rows
        )
        if name in files
    }


def update(store: Store, *options: str, data: bytes) -> None:
    deadline = time.monotonic() + 1  # an editor's git may hold the lock for a moment
    while True:
        try:
            store.run("update-index", *options, data=data, seconds=60)
            return
        except GitError as error:
            locked = "index.lock': File exists" in error.said
            if not locked or time.monotonic() > deadline:
                raise StockadeError(
                    f"cannot update {store.repo.gitdir}/index: "
                    + ("it is locked" if locked else str(error)),
                    hint="if no git is running, remove index.lock beside it" * locked,
                ) from None
        time.sleep(0.05)
