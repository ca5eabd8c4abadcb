import click

from stockade.cli import layout, options, output
from stockade.diagnose import trusting, unmatched
from stockade.errors import StockadeError
from stockade.host import facts, locations
from stockade.messages import say
from stockade.plan.build import build


@click.command("trust")
@options.workspace_option
@click.option("--show", is_flag=True, help="Trust nothing; only print what would be trusted.")
@options.json_option
def command(workspace: str | None, show: bool, as_json: bool) -> None:
    """Trust the workspace's stockade.yaml as it is now.

    Prints what it grants, or what has changed since it was last trusted. Any change to it, or to a
    file that it extends, needs trusting again.

    \b
    Examples:
      stockade trust --show
      stockade trust
    """
    places, state = locations.locate(workspace), options.open_state()
    found = trusting.examine(places, state)
    if not show:
        found.accept(state)
    for warning in found.policy.warnings:
        say(warning)
    try:
        idle = unmatched.rules(build(found.policy, facts.gather(workspace)))
    except StockadeError as error:  # other layers, or other files, may yet make a run possible
        say(f"a run of this profile alone would be refused: {error}", *error.hint.splitlines())
        idle = None
    files, changes = list(found.record.files), found.changes
    if as_json:
        rules = [dict(zip(("key", "value", "rule"), row, strict=True)) for row in found.rules]
        report = {"files": files, "rules": rules, "unmatched": idle}
        output.as_json(report | {"changes": changes and changes._asdict()})
        return
    for path in files:
        output.line(f"{'Would trust' if show else 'Trusted'} {path}")
    if changes and changes.files:
        _show_changes(changes, found.rules)
    else:
        layout.table(found.rules, "  ")
        if changes:
            print("\nNothing has changed since it was last trusted.")
    if idle:
        print(f"\n{unmatched.HEADING}")
        layout.table((list(each.values()) for each in idle), "  ")


def _show_changes(changes: trusting.Changes, rules: list[tuple[str, str, str]]) -> None:
    print("\nChanged since it was last trusted")
    origins = {(key, value): origin for key, value, origin in rules}
    rows = [(f"- {r['key']}", r["value"], "") for r in changes.removed]
    rows += ((f"+ {r['key']}", r["value"], origins[r["key"], r["value"]]) for r in changes.added)
    layout.table(rows, "  ")
    if rows:
        print()
    for line in changes.diff:
        output.line(f"  {line}")
