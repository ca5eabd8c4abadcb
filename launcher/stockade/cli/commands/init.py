import os

import click

from stockade.cli import options, output
from stockade.diagnose import hints
from stockade.errors import StockadeError
from stockade.host import locations, profiles, trust
from stockade.policy import layers

_REST = """\
# workspace: review          # hold every change back until `stockade apply`
filesystem:
  read: []                   # other folders that the agent may read
  deny: []                   # hidden, as .env files already are
network:
  allow: []                  # such as docs.example.com; a run ends by naming what it lacked
"""


@click.command("init")
@options.workspace_option
@options.json_option
def command(workspace: str | None, as_json: bool) -> None:
    """Write a starter stockade.yaml for this project, and trust it."""
    places, state = locations.locate(workspace), options.open_state()
    locations.refuse_home(places)
    found = {manager.words("profile")[0]: sign for manager, sign in hints.in_use(places, state)}
    lines = ["# What a sandbox in this project may do. After a change, run: stockade trust"]
    lines += ("version: 1", "extends:" if found else "extends: []")
    lines += (f"  - {name:24} # downloads for {sign}" for name, sign in found.items())
    path = os.path.join(places.workspace, layers.PROJECT_PROFILE)
    try:
        with open(path, "x") as file:
            file.write("\n".join((*lines, _REST)))
    except FileExistsError:
        raise StockadeError(f"{path} exists", hint="edit it, or remove it first") from None
    trust.record(state, places.workspace, profiles.load_project(places, state)[1])
    if as_json:
        output.as_json({"path": path, "extends": list(found)})
    else:
        output.line(f"Wrote and trusted {path}. Next: stockade run claude")
