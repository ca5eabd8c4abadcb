import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import click

from stockade.cli import options, output
from stockade.errors import StockadeError, nearest
from stockade.gateway import control
from stockade.policy.hosts import join_port
from stockade.records import runs
from stockade.workspace import layout


class _Held(NamedTuple):
    facts: dict[str, Any]  # id, kind and run, and what is particular to the kind
    lines: list[str]
    answer: Callable[[bool], object]


@click.command("approve")
@options.workspace_option
@click.option("--run", "name", metavar="RUN", help="One run, in place of all of the workspace's.")
@click.option("--deny", is_flag=True, help="Refuse what is named.")
@options.json_option
@click.argument("ids", metavar="[ID...]", nargs=-1)
def command(
    workspace: str | None, name: str | None, deny: bool, as_json: bool, ids: tuple[str, ...]
) -> None:
    """Answer what a run holds back for you.

    With no ID it shows all that waits, and on a terminal asks about each.
    """
    if deny and not ids:
        raise click.UsageError("--deny needs an ID")
    places = layout.locate(workspace)
    state = options.open_state()
    if name:
        records = [runs.find(state, places.workspace, name)]
    else:
        records = [run for run in runs.newest_first(state) if run.workspace == places.workspace]
    waiting = [held for run in reversed(records) for held in _connections(run)]
    known = {held.facts["id"] for held in waiting}
    for unknown in set(ids) - known:
        hint = nearest(unknown, known) if known else "see: stockade log --blocked"
        raise StockadeError(f"nothing that waits is named '{unknown}'", hint=hint)
    waiting = [held for held in waiting if not ids or held.facts["id"] in ids]
    asking = not ids and not as_json and sys.stdin.isatty()
    for held in waiting:
        for line in () if as_json else held.lines:
            output.line(line)
        choice = "n" if deny else "y" if ids else _ask() if asking else "s"
        if choice != "s":
            held.answer(choice == "y")
            held.facts["answer"] = "approved" if choice == "y" else "refused"
        if not as_json:
            how = f"to answer: stockade approve [--deny] {held.facts['id']}"
            output.line(f"  {held.facts.get('answer', how)}")
    if as_json:
        output.as_json([held.facts for held in waiting])
    elif not waiting:
        output.line("Nothing waits for an answer.")


def _ask() -> str:
    choices = click.Choice(["y", "n", "s"], case_sensitive=False)
    return str(click.prompt("  Approve? yes, no or skip", "s", type=choices))


def _connections(run: runs.Record) -> Iterator[_Held]:
    with suppress(StockadeError):  # it is starting, or has just ended
        for host, port in control.call(run.folder, "waiting") if run.live else ():
            target = join_port(host, port)
            yield _Held(
                {"id": target, "kind": "connection", "run": run.id},
                [f"{target}: {run.facts['program']} asks to connect (run {run.id})"],
                partial(control.call, run.folder, "answer", host, port),
            )
