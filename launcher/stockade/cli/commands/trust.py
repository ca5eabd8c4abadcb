import click

from stockade.cli import options, output
from stockade.diagnose import explain
from stockade.messages import say
from stockade.policy import layers, trust
from stockade.policy.sources import BASE
from stockade.workspace import layout


@click.command("trust")
@options.workspace_option
@options.json_option
def command(workspace: str | None, as_json: bool) -> None:
    """Trust the workspace's stockade.yaml as it is now.

    Prints what it grants. Any change to it, or to a file that it extends, needs trusting again.
    """
    places = layout.locate(workspace)
    state = options.open_state()
    policy, digests = layers.load_project(places, state)
    trust.record(state, places.workspace, digests)
    rows = output.setting_rows(explain.settings(policy))
    rows = [row for row in rows if not row[2].startswith(f"{BASE}:")]
    for warning in policy.warnings:
        say(warning)
    if as_json:
        rules = [dict(zip(("key", "value", "rule"), row, strict=True)) for row in rows]
        output.as_json({"files": list(digests), "rules": rules})
        return
    for path in digests:
        output.line(f"Trusted {path}")
    output.table(rows, "  ")
