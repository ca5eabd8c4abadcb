"""The `stockade` group of commands."""

import importlib
import io
import sys
from contextlib import suppress

import click

from stockade.cli import output
from stockade.errors import StockadeError, explained, nearest
from stockade.typed import Any

# Each is a file in `commands`.
_GROUPS = {
    "Run an agent": ("run", "exec", "attach", "stop", "graph"),
    "Review its changes": ("diff", "apply", "discard"),
    "Decide what it may do": ("init", "trust", "allow", "approve", "learn", "profiles", "import"),
    "See what is allowed, and what happened": ("explain", "verify", "log", "runs"),
    "Look after this machine": ("doctor", "login", "clean"),
}
_COMMANDS = sorted(name for names in _GROUPS.values() for name in names)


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

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] == "help":
            return self.resolve_command(ctx, [*args[1:], "--help"])
        if args[0] not in _COMMANDS and not (args[0].startswith("-") or ctx.resilient_parsing):
            close = nearest(args[0], _COMMANDS)
            raise StockadeError(f"no command is named '{args[0]}'", hint=close)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, names in _GROUPS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(heading):
                formatter.write_dl(
                    [(n.ljust(width), c.get_short_help_str(80)) for n, c in commands if c]
                )


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stockade", message="stockade %(version)s")
def stockade() -> None:
    """Run a whole coding agent inside a boundary that it cannot change.

    \b
    Examples:
      stockade run claude
      stockade run --help
    """


def dispatch(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # in one pipe with messages, it keeps its place
        sys.stdout.reconfigure(line_buffering=True)
    try:
        return stockade.main(arguments or ["--help"], "stockade", standalone_mode=False) or 0
    except click.Abort:
        raise KeyboardInterrupt from None
    except BrokenPipeError:
        raise
    except Exception as error:
        given = _as_far_as_readable(arguments)
        if isinstance(error, click.UsageError):
            path = error.ctx.command_path if error.ctx else "stockade"
            failure = StockadeError(error.format_message(), hint=f"see: {path} --help")
            if given.get("report"):
                from stockade.cli.reporting import Report

                with suppress(StockadeError):
                    Report(given["report"], given["workspace"]).of_failure(None, failure)
        else:
            failure = explained(error)
        if given.get("as_json"):
            output.error_as_json(failure)
        raise failure from None


def _as_far_as_readable(arguments: list[str]) -> dict[str, Any]:
    """A command's options, whatever is wrong with some. Those of a sandboxed command are not."""
    command: click.Command | None = stockade
    while isinstance(command, click.Group) and arguments:
        command = command.get_command(click.Context(command), arguments[0])
        arguments = arguments[1:]
    if not command:
        return {"as_json": "--json" in arguments}
    lenient = command.make_context(
        "stockade", list(arguments), resilient_parsing=True, ignore_unknown_options=True
    )
    return lenient.params
