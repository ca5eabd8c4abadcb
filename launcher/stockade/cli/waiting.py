"""Says which runs hold work that the user has neither applied nor discarded."""

from collections.abc import Callable

from stockade.cli.closing import counted
from stockade.errors import StockadeError
from stockade.messages import say
from stockade.state import held, runs
from stockade.state.folder import State

_SHOWN = 5

Waiting = list[tuple[runs.Record, str]]


def holds(record: runs.Record, state: State) -> str:
    """In a few words. Empty if it holds no change."""
    if not held.exists(record.folder):
        return ""
    if record.live:
        return "work in progress"
    try:
        counts = held.noted_counts(record.folder) or _count(record, state)
    except (OSError, ValueError, StockadeError):
        return "changes that could not be counted"  # its diff says why
    if not counts:
        return ""
    nouns = ("change", "commit", "ignored file", "leftover")
    parts = [counted(number, noun) for number, noun in zip(counts, nouns, strict=True) if number]
    return ", ".join(parts) or "changes in git"


def _count(record: runs.Record, state: State) -> held.Counts | None:
    from stockade.workspace.review.held_changes import holdings

    return holdings(record, state)


def mention(workspace: str, state: State) -> None:
    """For the start of a review run, which does not see what earlier ones hold."""
    ended = (r for r in runs.ended_reviews(state, held.exists) if r.workspace == workspace)
    if found := [(record, what) for record in ended if (what := holds(record, state))]:
        say(
            "earlier work still waits here, and this run starts without it",
            *lines(found, lambda record: f"stockade diff {record.id}"),
            "to go on with the newest instead: stockade run --resume latest COMMAND",
        )


def others(record: runs.Record, state: State) -> Waiting:
    """The other runs of its workspace that hold something, newest first."""
    same = (r for r in runs.newest_first(state, held.exists) if r.workspace == record.workspace)
    return [(r, what) for r in same if r.id != record.id and (what := holds(r, state))]


def lines(waiting: Waiting, command: Callable[[runs.Record], str]) -> list[str]:
    found = [
        f"{command(record)}  # {record.info.command or record.info.program}: {what}"
        for record, what in waiting[:_SHOWN]
    ]
    more = len(waiting) - _SHOWN
    return found + [f"and {more} more; see: stockade runs"] * (more > 0)
