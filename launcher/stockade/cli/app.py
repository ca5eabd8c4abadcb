"""The `stockade` group of commands."""

import importlib
import os

import click

from stockade.errors import StockadeError

# Each file in `commands` is one command.
_COMMANDS = sorted(
    name.removesuffix(".py")
    for name in os.listdir(os.path.join(os.path.dirname(__file__), "commands"))
    if name.endswith(".py") and not name.startswith("_")
)


class _LazyGroup(click.Group):
    """Imports only the command that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(
            f"stockade.cli.commands.{cmd_name}"
        ).command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stockade", message="stockade %(version)s")
def stockade() -> None:
    """Run a whole coding agent inside a boundary that it cannot change."""


def dispatch(arguments: list[str]) -> int:
    try:
        return stockade.main(arguments or ["--help"], "stockade", standalone_mode=False) or 0
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "stockade"
        raise StockadeError(error.format_message(), hint=f"see: {path} --help") from None
    except click.Abort:
        raise KeyboardInterrupt from None
