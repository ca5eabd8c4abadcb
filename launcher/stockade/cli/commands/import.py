import click
import yaml

from stockade.cli import options, output
from stockade.host import locations, profiles
from stockade.messages import say


@click.command("import")
@options.workspace_option
@options.json_option
@click.argument("file", type=click.Path())
def command(workspace: str | None, as_json: bool, file: str) -> None:
    """Convert Claude Code's or srt's settings to a profile.

    It prints the profile, and warns of whatever has no equivalent.

    \b
    Example:
      stockade import .claude/settings.json
    """
    profile, warnings = profiles.convert(file, locations.locate(workspace), options.open_state())
    if as_json:
        output.as_json({"profile": profile, "warnings": warnings})
        return
    for warning in warnings:
        say(warning)
    print(yaml.safe_dump(profile, sort_keys=False), end="")
