import os

import click
import yaml

from stockade.cli import options, output
from stockade.errors import StockadeError
from stockade.host import locations, profiles
from stockade.messages import say
from stockade.policy import importers
from stockade.policy.document import as_data
from stockade.policy.sources import Sources


@click.command("import")
@options.workspace_option
@options.json_option
@click.argument("file", type=click.Path())
def command(workspace: str | None, as_json: bool, file: str) -> None:
    """Print Claude Code's settings.json, or srt's settings, as a profile."""
    places, state = locations.locate(workspace), options.open_state()
    with Sources(places, state).opened(os.path.abspath(file), None) as document:
        kind = importers.recognise(document)
    if not kind:
        raise StockadeError(
            f"{file} is neither Claude Code's settings nor srt's",
            hint="name a .json file that has sandbox, permissions, network or filesystem",
        )
    converted = importers.Converter(document, kind, places)
    profiles.check(converted.node(), places, state)
    profile = {"version": 1, **as_data(converted.node().value)}
    if as_json:
        output.as_json({"profile": profile, "warnings": converted.warnings})
        return
    for warning in converted.warnings:
        say(warning)
    print(yaml.safe_dump(profile, sort_keys=False), end="")
