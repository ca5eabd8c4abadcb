import click

from stockade.cli import executing


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("-c", "line", metavar="STRING", help="Run a shell line.")
@click.argument("name", metavar="RUN")
@click.argument("words", metavar="[--] COMMAND...", nargs=-1)
def command(line: str | None, name: str, words: tuple[str, ...]) -> int:
    """Run a further command in a live run's sandbox.

    It has that sandbox's files, network, limits and variables.

    \b
    Examples:
      stockade exec night bash
      stockade exec night -c 'git status'
    """
    if line is not None and not words:
        return executing.execute(name, executing.shell(line))
    if line is None and (plain := executing.read_plain([name, *words])):
        return executing.execute(*plain)
    if words[:1] in (("-h",), ("--help",)):
        click.echo(click.get_current_context().get_help())
        return 0
    raise click.UsageError("after RUN, give either a command or -c STRING")
