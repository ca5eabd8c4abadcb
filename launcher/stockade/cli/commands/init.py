import click

from stockade.cli import options, output
from stockade.diagnose import starter
from stockade.host import locations


@click.command("init")
@options.workspace_option
@options.json_option
def command(workspace: str | None, as_json: bool) -> None:
    """Write a starter stockade.yaml for this project, and trust it.

    \b
    Example:
      stockade init
    """
    path, extends = starter.write(locations.locate(workspace), options.open_state())
    if as_json:
        output.as_json({"path": path, "extends": list(extends), "found": extends})
    else:
        for name, sign in extends.items():
            output.line(f"Found {sign}, so it extends {name}.")
        if not extends:
            output.line("Found no package manager's files, so it allows no registry.")
        output.line(f"Wrote and trusted {path}. Next: stockade run claude")
