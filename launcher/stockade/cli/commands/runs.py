import time
from typing import Any

import click

from stockade.cli import options, output, waiting
from stockade.host import locations
from stockade.run import approvals, pruning
from stockade.state import runs


@click.command("runs")
@options.workspace_option
@click.option("--all", "everywhere", is_flag=True, help="List the runs of every workspace.")
@options.json_option
def command(workspace: str | None, everywhere: bool, as_json: bool) -> None:
    """List the workspace's runs, newest first.

    \b
    Example:
      stockade runs --all
    """
    here = locations.locate(workspace).workspace
    state = options.open_state()
    records = [each for each in runs.newest_first(state) if everywhere or each.workspace == here]
    found = [
        {
            "id": record.id,
            **record.info.to_json(),
            "name": record.info.name,
            "detached": record.info.detached,
            "waiting": approvals.count(record),
            "live": record.live,
            "held": pruning.holds_anything(record),
            "holds": waiting.holds(record, state),
        }
        for record in records
    ]
    if as_json:
        output.as_json(found)
        return
    rows = [_row(run) for run in found]
    shown = ["RUN", "NAME", "STARTED", "TOOK", "STATUS", "MODE", "WAITS", "HELD", "COMMAND"]
    shown = [key for key in shown if key not in ("NAME", "WAITS") or any(row[key] for row in rows)]
    shown += ["WORKSPACE"] * everywhere
    output.table([shown, *([row[key] for key in shown] for row in rows)])


def _row(run: dict[str, Any]) -> dict[str, str]:
    ended = time.time() if run["live"] else run["ended"]
    status = "killed" if run["status"] is None else str(run["status"])
    return {
        "RUN": run["id"],
        "NAME": run["name"] or "",
        "STARTED": time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"])),
        "TOOK": _duration(ended - run["started"]) if ended else "",
        "STATUS": "live" + ", detached" * run["detached"] if run["live"] else status,
        "MODE": run["mode"],
        "WAITS": f"{run['waiting']} to approve" if run["waiting"] else "",
        "HELD": f"yes: {run['holds']}" if run["holds"] else "yes" if run["held"] else "",
        "COMMAND": run["command"] or run["program"],
        "WORKSPACE": run["workspace"],
    }


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
