from contextlib import ExitStack

import click

from stockade.cli import options, output, reviewing
from stockade.errors import StockadeError
from stockade.workspace import held
from stockade.workspace.live import beside_runs
from stockade.workspace.review import journal


@click.command("discard")
@options.workspace_option
@options.json_option
@click.argument("run", required=False)
def command(workspace: str | None, as_json: bool, run: str | None) -> None:
    """Drop what a run holds back."""
    record, state, paths = reviewing.choose(workspace, [] if run is None else [run])
    if paths:
        raise StockadeError(f"'{run}' names no run", hint="see: stockade runs")
    with ExitStack() as stack:
        record.hold(stack)
        with beside_runs(state, join=True):
            journal.recover(record.folder)
        had = held.exists(record.folder)
        held.discard(record.folder)
    if as_json:
        output.as_json({"run": record.id, "discarded": had})
    else:
        print(f"Discarded what run {record.id} held." if had else f"Run {record.id} holds nothing.")
