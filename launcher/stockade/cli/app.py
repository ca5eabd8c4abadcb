"""The `stockade` group, and the one place where an error becomes a message and a status."""

import importlib
import os
import signal
import sys

import click

from stockade.errors import EXIT_REFUSED, StockadeError
from stockade.messages import say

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
        status: int = stockade.main(arguments or ["--help"], "stockade", standalone_mode=False) or 0
        sys.stdout.flush()
        return status
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "stockade"
        say(error.format_message(), f"see: {path} --help")
    except click.Abort:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except StockadeError as error:
        say(str(error), *error.hint.splitlines())
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception:
        # Even a bug must not exit with a status that could be the command's.
        import traceback

        say("internal error", *traceback.format_exc().splitlines())
    return EXIT_REFUSED
