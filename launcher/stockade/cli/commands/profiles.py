import os

import click

from stockade.cli import layout, options, output
from stockade.errors import StockadeError, nearest
from stockade.fs.files import read_start
from stockade.fs.paths import PACKAGE
from stockade.host import locations
from stockade.policy import layers
from stockade.policy.sources import is_builtin, names_in

_FOR_EDITORS = ("yaml-language-server:", "yamllint ", "vim:", "$schema")


@click.command("profiles")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of profiles, for editors.")
@options.json_option
@click.argument("name", required=False)
def command(schema: bool, as_json: bool, name: str | None) -> None:
    """List the named profiles, or print one.

    \b
    Examples:
      stockade profiles
      stockade profiles claude
    """
    if schema:
        with open(os.path.join(PACKAGE, "policy", "profile.schema.json")) as file:
            print(file.read(), end="")
        return
    known: dict[str, str] = {}
    for folder in reversed(layers.profile_folders(locations.locate("/"))):
        known |= names_in(folder)
    rows = {
        n: {"name": n, "path": p, "builtin": is_builtin(p), "description": _description(p)}
        for n, p in sorted(known.items())
    }
    if name is None:
        if as_json:
            output.as_json(list(rows.values()))
        else:
            layout.table(
                (
                    n,
                    "built in" if row["builtin"] else "yours",
                    str(row["description"] or row["path"]),
                )
                for n, row in rows.items()
            )
        return
    if name not in known:
        raise StockadeError(f"nothing is named '{name}'", hint=nearest(name, known))
    with open(known[name], encoding="utf-8-sig", errors="replace") as file:
        text = file.read()
    if as_json:
        output.as_json(rows[name] | {"text": text})
    else:
        for each in text.splitlines():
            output.line(each)


def _description(path: str) -> str | None:
    """Its first comment line, if that comes before the rules."""
    try:
        start = read_start(path, 4096).decode("utf-8-sig", "replace")
    except OSError as error:
        return f"({path} cannot be read: {error.strerror})"
    for line in map(str.strip, start.splitlines()):
        if line.startswith("#"):
            text = line.strip("#-=* \t")
            if text and not text.startswith(_FOR_EDITORS):
                return text
        elif line and not line.startswith(("---", "%", "version:")):
            break
    return None
