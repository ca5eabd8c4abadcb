"""Hidden files that git tracks. Seeing a mask there, it would stage a change or a deletion."""

import os
import time
from collections.abc import Collection

from stockade.errors import StockadeError
from stockade.paths import enclosing
from stockade.workspace.repos import MAX_FILE, Repo, contents
from stockade.workspace.store import Store


def may_track(repo: Repo, paths: Collection[str]) -> bool:
    """False spares a start the call of git. Only the plain formats spell out each name."""
    if not paths or os.path.islink(f"{repo.gitdir}/index"):
        return False
    index = contents(f"{repo.gitdir}/index", MAX_FILE)
    unread = len(index) == MAX_FILE or index[4:8] == b"\0\0\0\4"
    if unread or any(n.startswith("sharedindex") for n in _names(repo.gitdir)):
        return True
    names = (os.fsencode(path.removeprefix(f"{repo.top}/")) for path in paths)
    return any(name + b"\0" in index or name + b"/" in index for name in names)


def _names(folder: str) -> list[str]:
    return os.listdir(folder) if os.access(folder, os.R_OK) else []


def tracked(store: Store, paths: Collection[str]) -> dict[str, bool]:
    """The index's names at or below these paths, and whether git already passes over each."""
    rows = os.fsdecode(store.ask("ls-files", "-z", "-t", seconds=10) or b"").split("\0")[:-1]
    return {
        row[2:]: row[0] == "S"
        for row in rows
        if row[0] in "HS" and enclosing(f"{store.repo.top}/{row[2:]}", paths)
    }


def pass_over(store: Store, names: Collection[str], skip: bool) -> None:
    """Set or clear the skip-worktree bit."""
    if not names:
        return
    data = b"".join(os.fsencode(name) + b"\0" for name in names)
    option = "--skip-worktree" if skip else "--no-skip-worktree"
    for _ in range(20):  # an editor's git may hold the lock for a moment
        if store.ask("update-index", option, "-z", "--stdin", data=data, seconds=10) is not None:
            return
        time.sleep(0.05)
    raise StockadeError(
        f"cannot update {store.repo.gitdir}/index for the hidden file {min(names)}",
        hint="if no git is running, remove index.lock beside it",
    )
