"""`diff`, `apply` and `discard` of a graph's run, which stands for the runs of all its agents."""

from collections.abc import Callable
from functools import partial

import click

from stockade.cli import closing, output
from stockade.fs import tree
from stockade.graph.execute import outcomes
from stockade.linux import forks
from stockade.messages import printable, say
from stockade.state.folder import State
from stockade.state.runs import Record
from stockade.workspace.review.held_changes import HeldChanges


def refuse(**given: object) -> None:
    if name := next((name for name, value in given.items() if value), None):
        what = "a path" if name == "paths" else f"--{name}"
        raise click.UsageError(f"{what} needs the run of one agent, not that of a whole graph")


def apply(
    graph: Record, state: State, branch: str | None, skip_ignored: bool, as_json: bool
) -> int:
    done = [
        (holder, outcomes.apply_if_clean(holder, state, branch, skip_ignored))
        for holder in outcomes.holders(graph, state)
    ]
    left = sum(bool(result.held) for _, result in done)
    if as_json:
        agents = [
            {"name": holder.agent, "run": holder.record.id, "changes": changes, "commits": commits}
            | {"held": why or None, "note": note or None}
            for holder, (changes, commits, why, note) in done
        ]
        output.as_json({"run": graph.id, "agents": agents})
    elif not done:
        print(f"The agents of run {graph.id} hold nothing.")
    else:
        rows = [("AGENT", "RUN", "OUTCOME")]
        for holder, result in sorted(done, key=lambda each: bool(each[1].held)):
            rows.append((holder.agent, holder.record.id, _outcome(result, branch)))
        output.table(rows)
        print(f"\nApplied {len(done) - left} of {closing.counted(len(done), 'run')}.")
        if left:
            say(f"{left} still held", "for each: stockade diff RUN, then apply or discard that run")
    return 1 if left else 0


def _outcome(result: outcomes.Applied, branch: str | None) -> str:
    if result.held:
        return f"held: {result.held}"
    text = f"applied {closing.amounts(result.changes, result.commits)}"
    if branch is not None:
        text = f"made the branch {branch} with {closing.counted(result.commits, 'new commit')}"
    return f"{text}; {result.note}" if result.note else text


def discard(graph: Record, state: State, as_json: bool) -> None:
    holders = outcomes.holders(graph, state)
    for holder in holders:
        outcomes.discard(holder, state)
    if as_json:
        output.as_json({"run": graph.id, "discarded": bool(holders)})
    else:
        print(f"Discarded what {closing.counted(len(holders), 'run')} of {graph.id} held.")


def diff(graph: Record, state: State, look: Callable[[HeldChanges], list[bytes]]) -> list[bytes]:
    def one(record: Record) -> list[bytes]:
        with HeldChanges.open(record, state, join=True, live=True) as run, tree.batch():
            text = look(run)
            for note in (*run.review.notes, *run.review.unreadable):
                say(f"{record.id}: {note}")
            return text

    text = []
    for agent, record, finished in outcomes.holders(graph, state):
        heading = f"=== {agent}, run {record.id}{', which did not finish' * (not finished)}"
        text.append(f"{printable(heading)}\n".encode())
        text += forks.call(f"reading run {record.id}", partial(one, record))
    if not text:
        print(f"The agents of run {graph.id} hold nothing.")
    return text
