from typing import Any

import click

from stockade.cli import flags, options, running


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.adding(flags.RUN)
@click.argument("words", metavar="[--] COMMAND...", nargs=-1)
def command(**given: Any) -> int:
    """Run a command in a sandbox.

    Options end at the first word of the command. With --detach and no command, the sandbox is idle,
    and waits for `stockade exec`.

    \b
    Examples:
      stockade run claude
      stockade run -p python --allow-host docs.example.com -- pytest -q
      stockade run --review -c 'make && make test'
    """
    if not flags.names_one_command(given):
        raise click.UsageError("give either a command or -c STRING")
    return running.run(given)
