import time

import click

from stockade.cli import options, output
from stockade.host import locations
from stockade.run import pruning
from stockade.state import runs


@click.command("runs")
@options.workspace_option
@click.option("--all", "everywhere", is_flag=True, help="List the runs of every workspace.")
@options.json_option
def command(workspace: str | None, everywhere: bool, as_json: bool) -> None:
    """List the workspace's runs, newest first."""
    here = locations.locate(workspace).workspace
    found = [
        {
            "id": record.id,
            **record.info.to_json(),
            "live": record.live,
            "held": pruning.holds_anything(record),
        }
        for record in runs.newest_first(options.open_state())
        if everywhere or record.workspace == here
    ]
    if as_json:
        output.as_json(found)
        return
    rows = [("RUN", "STARTED", "STATUS", "MODE", "HELD", "COMMAND", "WORKSPACE")]
    for run in found:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"]))
        status = (
            "live" if run["live"] else "killed" if run["status"] is None else str(run["status"])
        )
        holds = "yes" if run["held"] else ""
        rows.append(
            (run["id"], started, status, run["mode"], holds, run["program"], run["workspace"])
        )
    output.table(row if everywhere else row[:-1] for row in rows)
