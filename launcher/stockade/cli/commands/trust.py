import click

from stockade.cli import options, output
from stockade.diagnose import explain, unmatched
from stockade.errors import StockadeError
from stockade.host import facts, locations, profiles
from stockade.messages import say
from stockade.plan.build import build
from stockade.policy.sources import BASE


@click.command("trust")
@options.workspace_option
@options.json_option
def command(workspace: str | None, as_json: bool) -> None:
    """Trust the workspace's stockade.yaml as it is now.

    Prints what it grants. Any change to it, or to a file that it extends, needs trusting again.
    """
    places = locations.locate(workspace)
    state = options.open_state()
    policy, files = profiles.trust_project(places, state)
    rows = output.setting_rows(explain.settings(policy))
    rows = [row for row in rows if not row[2].startswith(f"{BASE}:")]
    for warning in policy.warnings:
        say(warning)
    try:
        idle = unmatched.rules(build(policy, facts.gather(workspace)))
    except StockadeError as error:  # other layers, or other files, may yet make a run possible
        say(f"a run of this profile alone would be refused: {error}", *error.hint.splitlines())
        idle = None
    if as_json:
        rules = [dict(zip(("key", "value", "rule"), row, strict=True)) for row in rows]
        output.as_json({"files": files, "rules": rules, "unmatched": idle})
        return
    for path in files:
        output.line(f"Trusted {path}")
    output.table(rows, "  ")
    if idle:
        print(f"\n{unmatched.HEADING}")
        output.table((list(each.values()) for each in idle), "  ")
