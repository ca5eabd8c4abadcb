import click

from stockade.cli import options, output, reviewing
from stockade.errors import StockadeError
from stockade.workspace.review.held_changes import HeldChanges


@click.command("discard")
@options.workspace_option
@options.json_option
@click.argument("run", required=False)
def command(workspace: str | None, as_json: bool, run: str | None) -> None:
    """Drop what a run holds back."""
    record, state, paths = reviewing.choose(workspace, [] if run is None else [run])
    if paths:
        raise StockadeError(f"'{run}' names no run", hint="see: stockade runs")
    with HeldChanges.open(record, state, join=True) as changes:
        had = changes.discard()
    if as_json:
        output.as_json({"run": record.id, "discarded": had})
    else:
        print(f"Discarded what run {record.id} held." if had else f"Run {record.id} holds nothing.")
