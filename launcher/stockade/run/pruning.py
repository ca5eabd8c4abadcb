"""Removes the records of old runs."""

import os
from contextlib import ExitStack

from stockade.fs import tree
from stockade.state import graphs, held, pushes, runs
from stockade.state.folder import State
from stockade.workspace.protect import recovery


def holds_anything(record: runs.Record) -> bool:
    """Changes to apply, or a push or a hand-off to approve."""
    waiting = (*pushes.stored(record.folder), *graphs.waiting(record))
    return held.exists(record.folder) or bool(waiting)


def prune(state: State, cutoff: float, *, with_held: bool) -> tuple[list[str], list[str]]:
    """The runs that were removed, and those that stay for what they hold."""
    for fault in (fault for run in recovery.recover(state) for fault in run.faults):
        state.warn(fault)
    unswept = {os.path.basename(path) for path in state.unswept()}
    removed, kept = [], []
    for record in runs.newest_first(state):
        if record.info.started > cutoff or record.id in unswept or record.live:
            continue
        with ExitStack() as stack:
            record.hold(stack)
            if holds_anything(record) and not with_held:
                kept.append(record.id)
            else:
                held.discard(record.folder)
                tree.remove(record.folder)
                removed.append(record.id)
    state.prune_cache(cutoff)
    return removed, kept
