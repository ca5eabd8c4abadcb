"""Brings held changes over to the host.

All of them arrive, or none. What can be checked is checked first, and a step that fails all the
same has the earlier ones undone. The held copy stays until the end.
"""

import stat
from collections.abc import Callable, Container, Sequence

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git.refs import Update
from stockade.git.work import Work
from stockade.state import held
from stockade.typed import NamedTuple
from stockade.workspace.review import changes, dropping, merge
from stockade.workspace.review.changes import Change
from stockade.workspace.review.journal import Journal
from stockade.workspace.review.review import Review


class Options(NamedTuple):
    """What to apply, and how."""

    paths: Sequence[str] = ()  # with none, everything, commits included
    protected: bool = False
    merge: bool = False
    skip_ignored: bool = False


class Result(NamedTuple):
    """What an apply did."""

    applied: list[Change]
    work: list[Work]
    held_back: list[Change]
    conflicts: list[str]
    refused: bool = False  # for the conflicts, so that nothing was applied
    untidy: str = ""  # why tidying up failed, after everything had arrived
    unfinished: Sequence[str] = ()  # working trees in which a merge waits for its commit
    guessed: Sequence[str] = ()  # merged against a commit, since their originals are not known


def select(files: list[Change], paths: Sequence[str]) -> list[Change]:
    """The changes at or below the paths, and those that make the folders for them."""
    if not paths:
        return files
    for path in paths:
        if not any(within(change.path, path) for change in files):
            raise StockadeError(f"the run holds no change at {path}", hint="see: stockade diff")
    parents = {folder for path in paths for folder in lineage(path)}
    return [
        change
        for change in files
        if enclosing(change.path, paths) or (change.path in parents and stat.S_ISDIR(change.new))
    ]


def apply(pending: Review, options: Options, ignored: Callable[[], Container[str]]) -> Result:
    paths = options.paths
    selected = select(pending.files, paths)
    if options.skip_ignored:
        skipped = ignored()
        selected = [change for change in selected if change.path not in skipped]
    held_back = [c for c in selected if not options.protected and pending.protected(c)]
    needed = {folder for change in held_back if change.old for folder in lineage(change.path)}
    # A file or link cannot take the place of a folder in which something stays.
    needed -= {change.path for change in held_back}
    held_back += [c for c in selected if c.path in needed and c.replaces_folder]
    withheld = {change.path for change in held_back}
    chosen = [c for c in selected if not (withheld and enclosing(c.path, withheld))]
    if pending.unreadable and not paths:
        raise StockadeError(
            pending.unreadable[0],
            hint="nothing was applied; to apply the files alone: stockade apply RUN .",
        )
    work = [] if paths else pending.work
    complete = len(chosen) == len(pending.files) and len(work) == len(pending.work)
    update = Update(
        pending.folder,
        [] if paths else pending.repositories,
        lambda path: not options.protected and pending.protects(path, link=True),
        merge=options.merge,
        leaving=pending.removed_worktrees,
    )
    merged = merge.Merge(chosen, [], [], [])
    conflicts = list(changes.blocked(chosen))
    if options.merge and conflicts:
        merged = merge.files(pending, chosen, ignored())
    if not options.merge:
        conflicts += (text for each in work for text in each.conflicts())
    if (conflicts and not options.merge) or (conflicts := update.check()):
        return Result([], [], held_back, sorted(set(conflicts)), refused=True)
    if not held.exists(pending.folder):
        return Result([], [], [], [])
    journal = Journal(pending.folder, [view.layer for view in pending.views])
    _carry_out(journal, update, merged.changes)
    result = Result(
        merged.changes,
        work,
        held_back,
        sorted({*merged.conflicts, *update.unmerged()}),
        unfinished=[join.work.repo.top or "" for join in update.joins if join.stopped_at],
        guessed=merged.guessed,
    )
    try:
        with tree.batch():
            journal.tidy()
        if result.conflicts or result.unfinished:
            # The starting point stays, so that all of it is still there if the merge is aborted.
            journal.finish()
            update.finish()
        elif complete and not pending.unreadable:
            held.discard(pending.folder)
        else:
            journal.rebase()
            dropping.drop(pending.views, sorted(merged.merged, key=lambda c: c.name.split("/")))
            if not paths:
                pending.rebase()
                update.finish()
    except (OSError, StockadeError) as error:
        return result._replace(untidy=str(error))
    return result


def _carry_out(journal: Journal, update: Update, chosen: list[Change]) -> None:
    try:
        with tree.batch():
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
