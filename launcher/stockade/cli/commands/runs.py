import time

import click

from stockade.cli import options, output, waiting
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
    state = options.open_state()
    records = [each for each in runs.newest_first(state) if everywhere or each.workspace == here]
    found = [
        {
            "id": record.id,
            **record.info.to_json(),
            "live": record.live,
            "held": pruning.holds_anything(record),
            "holds": waiting.holds(record, state),
        }
        for record in records
    ]
    if as_json:
        output.as_json(found)
        return
    rows = [("RUN", "STARTED", "TOOK", "STATUS", "MODE", "HELD", "COMMAND", "WORKSPACE")]
    for run in found:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"]))
        ended = time.time() if run["live"] else run["ended"]
        status = (
            "live" if run["live"] else "killed" if run["status"] is None else str(run["status"])
        )
        holds = f"yes: {run['holds']}" if run["holds"] else "yes" if run["held"] else ""
        took = _duration(ended - run["started"]) if ended else ""
        command = run["command"] or run["program"]
        rows.append(
            (run["id"], started, took, status, run["mode"], holds, command, run["workspace"])
        )
    output.table(row if everywhere else row[:-1] for row in rows)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
