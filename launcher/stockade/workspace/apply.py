"""Brings held changes over to the host.

Nothing is written until every change is known to fit. Each file arrives by one rename, and the held
copy stays until all have arrived, so an apply that was interrupted can simply be run again.
"""

import errno
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.paths import enclosing, lineage, within
from stockade.workspace import changes, held, review, tree
from stockade.workspace.changes import Change
from stockade.workspace.commits import Work
from stockade.workspace.review import Review

_WRITE = stat.S_IWUSR | stat.S_IXUSR


class Result(NamedTuple):
    applied: list[Change]
    work: list[Work]
    held_back: list[Change]
    conflicts: list[str]  # if there are any, nothing was applied


def select(files: list[Change], paths: Sequence[str]) -> list[Change]:
    """The changes at or below the paths, and those that make the folders for them."""
    for path in paths:
        if not any(within(change.path, path) for change in files):
            raise StockadeError(f"the run holds no change at {path}", hint="see: stockade diff")
    parents = {folder for path in paths for folder in lineage(path)}
    return [
        change
        for change in files
        if not paths
        or enclosing(change.path, paths)
        or (change.path in parents and stat.S_ISDIR(change.new))
    ]


def apply(pending: Review, paths: Sequence[str], *, protected: bool) -> Result:
    selected = select(pending.files, paths)
    held_back = [] if protected else [change for change in selected if pending.protected(change)]
    withheld = {change.path for change in held_back}
    chosen = [change for change in selected if not enclosing(change.path, withheld)]
    work = [] if paths else pending.work
    conflicts = [*changes.blocked(chosen), *(text for each in work for text in each.conflicts())]
    if conflicts:
        return Result([], [], held_back, sorted(set(conflicts)))
    for each in work:
        each.fetch()
    layers = {change.layer.folder: change.layer for change in chosen}
    for change in chosen:
        change.layer.applying.append(change.name)
    for layer in layers.values():
        layer.save()
    _write(chosen, f".stockade-{os.path.basename(pending.folder)}")
    for each in work:
        each.update_index()
    for each in work:
        each.move_refs()
    for layer in layers.values():
        tree.sync(layer.target)
    if len(chosen) == len(pending.files) and len(work) == len(pending.work):
        held.discard(pending.folder)
    else:
        _rebase(pending, work)
    return Result(chosen, work, held_back, [])


def _write(chosen: list[Change], draft: str) -> None:
    for change in reversed(chosen):
        replaced = change.new and stat.S_ISDIR(change.old) != stat.S_ISDIR(change.new)
        if change.old and (not change.new or replaced):
            _remove(change)
    for change in chosen:
        if change.new:
            _make_parents(change.path)
            with tree.reach(change.path, _WRITE) as name:
                if not stat.S_ISDIR(change.new):
                    _replace(change, name, os.path.join(os.path.dirname(name), draft))
                elif not stat.S_ISDIR(change.old):
                    os.mkdir(name)
    for change in reversed(chosen):
        if stat.S_ISDIR(change.new) and change.layer.kind != held.QUARANTINE:
            with tree.reach(change.path) as name, ExitStack() as stack:
                folder = tree.hold(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, stack)
                inherited = os.fstat(folder).st_mode & stat.S_ISGID
                os.chmod(tree.by_descriptor(folder), stat.S_IMODE(change.new) | inherited)


def _remove(change: Change) -> None:
    try:
        with tree.reach(change.path, _WRITE) as name:
            (os.rmdir if stat.S_ISDIR(change.old) else os.unlink)(name)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:  # the host has put something of its own there
            raise


def _make_parents(path: str) -> None:
    parent = os.path.dirname(path)
    if not tree.status(parent):
        _make_parents(parent)
        with tree.reach(parent, _WRITE) as name:
            os.mkdir(name)


def _replace(change: Change, name: str, draft: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(draft)
    try:
        if stat.S_ISLNK(change.new):
            os.symlink(changes.content(change.kept, change.new), draft)
        else:
            with (
                tree.readable(change.kept) as kept,
                open(kept, "rb") as old,
                open(draft, "xb") as new,
            ):
                shutil.copyfileobj(old, new)
                os.fchmod(new.fileno(), stat.S_IMODE(change.new))
        if found := tree.status(change.kept):
            os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
        os.replace(draft, name)
    except OSError as error:
        with suppress(FileNotFoundError):
            os.unlink(draft)
        raise StockadeError(
            f"cannot write {change.path}: {error.strerror}",
            hint="nothing is lost; mend that, and apply again",
        ) from None


def _rebase(pending: Review, work: list[Work]) -> None:
    """What has been applied is the new starting point for what is still held."""
    for view in pending.views:
        layer = view.layer
        for name in layer.applying:
            if found := tree.status(f"{layer.target}/{name}"):
                layer.before[name] = held.stamp(found)
            else:
                layer.before.pop(name, None)
        layer.applying.clear()
        layer.save()
    if work and pending.guards:
        refs = pending.refs | {each.repo.gitdir: each.inside for each in work}
        review.save(pending.folder, pending.guards.baseline, refs)
