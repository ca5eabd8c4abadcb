"""What `graph run` prints at the end: each agent's state, what it changed, and what to do next."""

import json
from collections import Counter

from stockade.cli import closing, output
from stockade.messages import say
from stockade.state import held, runs
from stockade.state.folder import State
from stockade.typed import TYPE_CHECKING
from stockade.workspace.review.held_changes import holdings

if TYPE_CHECKING:
    from stockade.graph.check.document import Graph
    from stockade.graph.execute.runner import Runner

_LONGEST = 200


def _record(run: str | None, state: State) -> runs.Record | None:
    return runs.named(state, run) if run else None


def _counts(record: runs.Record | None, state: State) -> held.Counts | None:
    return holdings(record, state) if record else None


def as_json(runner: "Runner", graph: "Graph", state: State, status: int) -> None:
    agents = []
    for name, (word, detail, run) in runner.statuses.items():
        counts = _counts(_record(run, state), state)
        agents.append(
            {"name": name, "item": graph.agents[name].item, "state": word, "detail": detail}
            | {"run": run, "held": counts and counts._asdict()}
            | {"result": json.loads(runner.results.get(name, "null"))}
        )
    # Not indented, which would multiply the size of a deeply nested result.
    print(json.dumps({"run": runner.record.id, "status": status, "agents": agents}))


def _changed(record: runs.Record | None, counts: held.Counts | None) -> str:
    if not counts:
        return "in place" if record and record.info.mode == "direct" else "-"
    parts = [closing.counted(counts.changes, "file")] * bool(counts.changes)
    parts += [closing.counted(counts.commits, "commit")] * bool(counts.commits)
    parts += [f"{counts.ignored} ignored"] * bool(counts.ignored)
    parts += [f"{counts.leftovers} left behind"] * bool(counts.leftovers)
    if record and record.info.mode != "review":
        return f"in place, {counts.changes} quarantined"
    return ", ".join(parts) or "git's state"


def for_people(runner: "Runner", state: State, status: int) -> None:
    """What went wrong comes last, where it stays on the screen."""
    rows, holding = [("AGENT", "STATE", "RUN", "CHANGED", "RESULT")], False
    ordered = sorted(runner.statuses.items(), key=lambda each: each[1].word != "done")
    for name, (word, detail, run) in ordered:
        counts = _counts(record := _record(run, state), state)
        holding |= bool(counts)
        text = runner.results.get(name, detail).partition("\n")[0]
        text = text[:_LONGEST] + "..." * (len(text) > _LONGEST)
        rows.append((name, word, run or "", _changed(record, counts), text))
    print()
    output.table(rows)
    words = Counter(each.word for _, each in ordered)
    print(f"\n{', '.join(f'{number} {word}' for word, number in words.items())}.", flush=True)
    if holding:
        say(
            "changes are held for review",
            f"to see them all: stockade diff {runner.record.id}",
            f"to apply all that is clean: stockade apply {runner.record.id}",
        )
    if status:
        say("finished results are kept; to go on, repeat the command with --resume")
