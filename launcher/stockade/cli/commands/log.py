import json
import sys
from functools import cache
from typing import Any

import click

from stockade.cli import options, output, summary
from stockade.host import locations
from stockade.messages import say
from stockade.state import audit, runs
from stockade.state.events import from_json

_DETAILS = (
    "program",
    "action",
    "subject",
    "kind",
    "value",
    "method",
    "path",
    "status",
    "credential",
    "reason",
    "hint",
    "error",
)


@click.command("log")
@options.workspace_option
@click.option("-f", "--follow", is_flag=True, help="Print each event, until the run ends.")
@click.option("--blocked", is_flag=True, help="Show only what was refused.")
@click.option("--json", "as_json", is_flag=True, help="Print the events, one JSON object a line.")
@click.argument("name", metavar="[RUN]", required=False)
def command(
    workspace: str | None, follow: bool, blocked: bool, as_json: bool, name: str | None
) -> None:
    """Show what a run reached and what it was refused.

    RUN defaults to the workspace's latest.

    \b
    Examples:
      stockade log --blocked
      stockade log --follow night
    """
    places = locations.locate(workspace)
    run = runs.find(options.open_state(), places.workspace, name)
    events = audit.follow(run.log_path, lambda: follow and run.live, cache(say))
    if blocked:
        events = (event for event in events if event.get("decision") == "deny")
    if as_json or follow or blocked:
        for event in events:
            output.line(json.dumps(event) if as_json else _sentence(event))
            sys.stdout.flush()
        return
    rows = [
        (
            target,
            *(str(total[key]) for key in ("connect", "request", "refused")),
            *(_size(total[key]) for key in ("sent", "received")),
        )
        for target, total in sorted(summary.by_host(filter(None, map(from_json, events))).items())
    ]
    program = run.info.program or "idle"
    output.line(f"Run {run.id}: {program}{'' if rows else ', no connections'}")
    if rows:
        output.table([("HOST", "CONNECTIONS", "REQUESTS", "REFUSED", "SENT", "RECEIVED"), *rows])


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def _sentence(event: dict[str, Any]) -> str:
    """From the stored fields, so that an event of a later release shows too."""
    words = [event["time"][11:19], f"{event['event']:11}", event.get("decision")]
    if "host" in event:
        words.append(summary.target(event["host"], event.get("port", 0)))
    if "inside" in event:
        words.append(f"localhost:{event['port']} to port {event['inside']} inside")
    if "count" in event:
        words.append(f"({event['count']}x)")
    if event.get("withdraws"):
        words.append("(withdraws its allow)")
    if "sent" in event:
        words.append(f"sent {_size(event['sent'])}, received {_size(event['received'])}")
    words += (event.get(key) for key in _DETAILS)
    return "  ".join(str(word) for word in words if word is not None)
