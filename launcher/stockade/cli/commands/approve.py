import sys

import click

from stockade.cli import options, output
from stockade.host import locations
from stockade.messages import say
from stockade.run import approvals


@click.command("approve")
@options.workspace_option
@click.option("--run", "name", metavar="RUN", help="One run, in place of all of the workspace's.")
@click.option("--deny", is_flag=True, help="Refuse what is named.")
@click.option("--show", is_flag=True, help="Answer nothing; print each pushed file's content too.")
@options.json_option
@click.argument("ids", metavar="[ID...]", nargs=-1)
def command(
    workspace: str | None,
    name: str | None,
    deny: bool,
    show: bool,
    as_json: bool,
    ids: tuple[str, ...],
) -> None:
    """Answer the connections, pushes and agents that wait.

    With no ID it shows all that waits, and on a terminal asks about each.

    \b
    Examples:
      stockade approve
      stockade approve --deny api.example.com:443
    """
    if deny and not ids:
        raise click.UsageError("--deny needs an ID")
    if deny and show:
        raise click.UsageError("give --deny or --show, not both")
    places = locations.locate(workspace)
    waiting = approvals.waiting(options.open_state(), places.workspace, name, ids, show, say)
    asking = not (ids or as_json or show) and sys.stdin.isatty()
    for each in waiting:
        for line in () if as_json else each.lines:
            output.line(line)
        choice = "n" if deny else "y" if ids and not show else _ask() if asking else "s"
        if choice != "s":
            each.answer(choice == "y")
            each.facts["answer"] = "approved" if choice == "y" else "refused"
        if not as_json:
            how = f"to answer: stockade approve [--deny] {each.facts['id']}"
            output.line(f"  {each.facts.get('answer', how)}")
    if as_json:
        output.as_json([each.facts for each in waiting])
    elif not waiting:
        output.line("Nothing waits for an answer.")


def _ask() -> str:
    choices = click.Choice(["y", "n", "s"], case_sensitive=False)
    return str(click.prompt("  Approve? yes, no or skip", "s", type=choices))
