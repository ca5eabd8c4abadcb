"""What the agents of one graph run hold for review, and applying all of it that is clean."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.linux import forks
from stockade.state import audit, events, graphs, held, runs
from stockade.state.folder import State
from stockade.workspace.review.apply import Options
from stockade.workspace.review.changes import listed
from stockade.workspace.review.held_changes import HeldChanges


class Holder(NamedTuple):
    """A run of one of the graph's agents that holds something."""

    agent: str
    record: runs.Record
    finished: bool  # it gave the result that the graph keeps


class Applied(NamedTuple):
    """What became of one run's changes."""

    changes: int = 0
    commits: int = 0
    held: str = ""  # why all of it is still held
    note: str = ""


def holders(graph: runs.Record, state: State) -> list[Holder]:
    """Of every attempt at the graph."""
    started = {
        event.agent_run: event.program
        for event in audit.incidents(graph.log_path, state.warn)
        if isinstance(event, events.Agent) and event.agent_run
    }
    found = []
    for run, agent in started.items():
        if (record := runs.named(state, run)) and held.exists(record.folder):
            done = graphs.finished(graph, agent)
            found.append(Holder(agent, record, done is not None and done.run == run))
    return sorted(found, key=lambda holder: holder.agent)


def apply_if_clean(holder: Holder, state: State, branch: str | None, skip_ignored: bool) -> Applied:
    """All of one run or none of it."""
    if not holder.finished:
        return Applied(held="that run did not finish")
    try:
        # In a fork, since it may join a user namespace, and a process can do that once.
        job = partial(_apply, holder.record, state, branch, skip_ignored)
        return Applied._make(forks.call(f"applying run {holder.record.id}", lambda: tuple(job())))
    except StockadeError as error:
        return Applied(held=str(error))


def _apply(record: runs.Record, state: State, branch: str | None, skip_ignored: bool) -> Applied:
    with HeldChanges.open(record, state, join=True) as run:
        run.recover()
        if doubt := next(_doubts(run), None):
            return Applied(held=doubt)
        if branch is not None:
            made = run.as_branch(branch, protected=False)
            note = "; ".join(f"not on the branch: {reason}" for reason in made.left_out)
            return Applied(0, len(made.commits), note=note)
        result = run.apply(Options(skip_ignored=skip_ignored))
        if result.refused:
            return Applied(held=f"{_name(run, result.conflicts[0])} has also changed on the host")
        commits = sum(len(work.commits()) for work in result.work)
        return Applied(len(listed(result.applied)), commits, note=result.untidy)


def _name(run: HeldChanges, path: str) -> str:
    return path.removeprefix(f"{run.record.workspace}/")


def _doubts(run: HeldChanges) -> Iterator[str]:
    """All that `apply` would have a person read. Among 200 runs, nobody would."""
    review = run.review
    yield from review.unreadable
    for change in review.files:
        if review.protected(change):
            yield f"{_name(run, change.path)} is protected"
        elif why := review.runs_next(change.path):
            yield f"git would run {_name(run, change.path)} ({why})"
    for work in review.work:
        for commit in work.commits():
            for path in review.protected_in(work, commit):
                yield f"commit {commit.id[:12]} touches the protected {path}"
            for path in commit.paths:
                if why := review.runs_next(f"{work.repo.top}/{path}"):
                    yield f"commit {commit.id[:12]} changes {path}, which git would run ({why})"
        for move in work.moves:
            if move.old and not move.new:
                yield f"it deletes {move.ref}"
    yield from (f"{_name(run, each.path)}: {each.what}" for each in run.leftovers)


def discard(holder: Holder, state: State) -> None:
    def job() -> None:
        with HeldChanges.open(holder.record, state, join=True) as run:
            run.discard()

    forks.call(f"discarding run {holder.record.id}", job)
