"""Hidden files that git tracks. Seeing a mask there, it would stage a change or a deletion."""

import os
import time
from collections.abc import Collection

from stockade.errors import StockadeError
from stockade.fs.paths import enclosing
from stockade.git.command import GitError
from stockade.git.repos import MAX_FILE, Repo, contents, is_folder, names_in
from stockade.git.store import Store


def may_track(repo: Repo, paths: Collection[str]) -> bool:
    """False spares a start the call of git. Only the plain formats spell out each name."""
    if not paths or os.path.islink(f"{repo.gitdir}/index"):  # it could be anything's
        return False
    index = contents(f"{repo.gitdir}/index", MAX_FILE)
    unread = len(index) == MAX_FILE or index[4:8] == b"\0\0\0\4"
    if unread or any(n.startswith("sharedindex") for n in names_in(repo.gitdir)):
        return True
    names = (os.fsencode(path.removeprefix(f"{repo.top}/")) for path in paths)
    return any(name + b"\0" in index or name + b"/" in index for name in names)


def tracked(store: Store, paths: Collection[str]) -> dict[str, bool]:
    """The index's names at or below these paths, and whether git already passes over each."""
    try:
        rows = os.fsdecode(store.run("ls-files", "-z", "-t", seconds=60)).split("\0")[:-1]
    except GitError as error:
        hint = "Stockade has to know whether git tracks a hidden file; see what git status says"
        raise StockadeError(str(error), where=f"{store.repo.gitdir}/index", hint=hint) from None
    return {
        row[2:]: row[0] == "S"
        for row in rows
        if row[0] in "HS" and enclosing(f"{store.repo.top}/{row[2:]}", paths)
    }


def passed_over(store: Store) -> set[str]:
    """The names whose skip-worktree bit is set. Empty if the working tree has gone."""
    top = store.repo.top or ""
    return {n for n, skip in tracked(store, {top}).items() if skip} if is_folder(top) else set()


def pass_over(store: Store, names: Collection[str], skip: bool) -> None:
    """Set or clear the skip-worktree bit."""
    if not names:
        return
    data = b"".join(os.fsencode(name) + b"\0" for name in names)
    option = "--skip-worktree" if skip else "--no-skip-worktree"
    update(store, option, "-z", "--stdin", data=data)


def update(store: Store, *options: str, data: bytes) -> None:
    deadline = time.monotonic() + 1  # an editor's git may hold the lock for a moment
    while True:
        try:
            store.run("update-index", *options, data=data, seconds=60)
            return
        except GitError as error:
            locked = "index.lock" in error.said
            if not locked or time.monotonic() > deadline:
                raise StockadeError(
                    f"cannot update {store.repo.gitdir}/index: "
                    + ("it is locked" if locked else str(error)),
                    hint="if no git is running, remove index.lock beside it" * locked,
                ) from None
        time.sleep(0.05)
