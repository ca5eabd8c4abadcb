"""Brings held changes over to the host.

All of them arrive, or none. What can be checked is checked first, and a step that fails all the
same has the earlier ones undone. The held copy stays until the end.
"""

import stat
from collections.abc import Sequence
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git.refs import Update
from stockade.git.work import Work
from stockade.state import held
from stockade.workspace.review import changes
from stockade.workspace.review.changes import Change
from stockade.workspace.review.journal import Journal
from stockade.workspace.review.review import Review


class Result(NamedTuple):
    """What an apply did."""

    applied: list[Change]
    work: list[Work]
    held_back: list[Change]
    conflicts: list[str]  # if there are any, nothing was applied
    untidy: str = ""  # why tidying up failed, after everything had arrived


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
    if pending.unreadable and not paths:
        raise StockadeError(
            pending.unreadable[0],
            hint="nothing was applied; to apply the files alone: stockade apply RUN .",
        )
    work = [] if paths else pending.work
    update = Update(pending.folder, [] if paths else pending.repositories)
    conflicts = [*changes.blocked(chosen), *(text for each in work for text in each.conflicts())]
    if conflicts or (conflicts := update.check()):
        return Result([], [], held_back, sorted(set(conflicts)))
    if not held.exists(pending.folder):
        return Result([], [], [], [])
    journal = Journal(pending.folder, [view.layer for view in pending.views])
    try:
        journal.prepare(chosen)
        update.prepare()
        journal.carry_out()
        journal.commit()
        update.carry_out()
        for target in {change.layer.target for change in chosen}:
            tree.sync(target)
    except BaseException as error:
        _undo(journal, update, error)
        if isinstance(error, OSError | StockadeError):
            advice = getattr(error, "hint", "") or "mend that, and apply again"
            raise StockadeError(str(error), hint=f"nothing was applied; {advice}") from None
        raise
    everything = len(chosen) == len(pending.files) and len(work) == len(pending.work)
    try:
        journal.tidy()
        if everything and not pending.unreadable:
            held.discard(pending.folder)
        else:
            journal.rebase()
            if not paths and pending.start:
                pending.start.refs.update((r.repo.gitdir, r.inside) for r in pending.repositories)
                pending.start.save(pending.folder)
                update.finish()
    except (OSError, StockadeError) as error:
        return Result(chosen, work, held_back, [], str(error))
    return Result(chosen, work, held_back, [])


def _undo(journal: Journal, update: Update, cause: BaseException) -> None:
    """The files first: on a full disk, that makes the room which git needs."""
    faults = []
    for part in (journal, update):
        try:
            part.undo()
        except (OSError, StockadeError) as error:
            faults.append(f"undoing failed too: {error}")
    if faults:
        hint = "\n".join([*faults, "it is partly applied, and nothing is lost; apply again"])
        raise StockadeError(str(cause) or "interrupted", hint=hint) from None
