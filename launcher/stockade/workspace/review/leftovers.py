"""Names what a review run did that no apply can bring over."""

import os
import re
import stat
from collections.abc import Iterator

from stockade.fs.paths import enclosing
from stockade.git.work import STASH, UNFINISHED, Work, is_carried
from stockade.state import held
from stockade.typed import NamedTuple
from stockade.workspace.review.changes import View
from stockade.workspace.review.review import Review

# Parts of a git directory that change what git does later, and that arrive in no other way.
_SETTINGS = re.compile(r"info/(?!refs$).+|shallow|config\.worktree|worktrees/[^/]+|modules/[^/]+")


class Leftover(NamedTuple):
    """One thing that stays behind."""

    path: str
    what: str
    unfinished: bool = False  # applying would leave the user in the middle of it


def find(review: Review) -> list[Leftover]:
    found = [each for work in review.repositories for each in _of_repository(work, review)]
    for view in (each for each in review.views if each.layer.kind != held.QUARANTINE):
        found += _of_layer(view, review)
    return list(dict.fromkeys(found))


def _of_repository(work: Work, review: Review) -> Iterator[Leftover]:
    gitdir = work.repo.gitdir
    for name, what in UNFINISHED.items():
        if review.left.mode(path := f"{gitdir}/{name}") and review.left.touched(path):
            result = "its files and HEAD arrive as they stand, and git cannot go on from there"
            yield Leftover(gitdir, f"a {what} in progress; {result}", unfinished=True)
    for ref in sorted({name for name, _ in work.start.items() ^ work.inside.items()}):
        if ref != STASH and not is_carried(ref, work.inside.get(ref)):
            yield Leftover(work.repo.common, f"the change to {ref}")
    for message in work.dropped_stashes:
        yield Leftover(gitdir, f"the removal of your stash '{message}'")
    for oid in work.damaged_large_files:
        yield Leftover(gitdir, f"the damaged Git LFS object {oid}")


def _of_layer(view: View, review: Review) -> Iterator[Leftover]:
    for name in view.touched:
        path, mode = (
            f"{view.layer.target}/{name}",
            view.upper[name].st_mode if name in view.upper else 0,
        )
        if not review.arrives(path):
            inner = os.path.relpath(path, enclosing(path, review.old_gitdirs))
            written = stat.S_ISREG(mode) and not view.untouched(name)
            removed = name in view.layer.before and not view.locate(name)[1]
            if (written or removed) and _SETTINGS.fullmatch(inner):
                yield Leftover(path, "the change to it" if written else "its removal")
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            yield Leftover(path, "a pipe" if stat.S_ISFIFO(mode) else "a socket")
        elif stat.S_ISREG(mode) and mode & (stat.S_ISUID | stat.S_ISGID):
            yield Leftover(path, "its set-id bit")
