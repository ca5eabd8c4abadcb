import os
import shlex

import click

from stockade.cli import attaching, closing, options
from stockade.errors import StockadeError
from stockade.host import locations
from stockade.messages import say
from stockade.run import approvals
from stockade.state import runs
from stockade.state.folder import State


@click.command("attach")
@options.workspace_option
@click.argument("name", metavar="[RUN]", required=False)
def command(workspace: str | None, name: str | None) -> int:
    """Take over a detached run's terminal.

    To detach again, type Ctrl-] and then d. When the run ends, this exits with its status. Of a run
    that has ended, it shows the last output.

    \b
    Example:
      stockade attach night
    """
    state = options.open_state()
    record = _choose(state, locations.locate(workspace).workspace, name)
    word = shlex.quote(record.info.name or record.id)
    if not record.info.detached:
        hint = f"for a shell in it: stockade exec {word} bash" if record.live else ""
        raise StockadeError(f"run {record.id} was not started with --detach", hint=hint)
    if record.live and os.isatty(0) and os.isatty(1):
        say(f"attached to run {record.id}; to detach, type {attaching.KEYS}")
        if not record.info.program:
            say(f"it is idle; for a shell in it: stockade exec {word} bash")
    end = attaching.attach(record.folder)
    if isinstance(end, int):
        return end
    if end is attaching.Left.KILLED:
        closing.about_crashes(state)
        raise StockadeError(f"run {record.id} was killed", hint=f"see: stockade log {word}")
    lines = [f"to come back: stockade attach {word}"]
    if waiting := approvals.count(record):
        lines.append(
            f"{closing.counted(waiting, 'thing')} to answer: stockade approve --run {word}"
        )
    say(f"{end.value} run {record.id}", *lines)
    return 0


def _choose(state: State, workspace: str, name: str | None) -> runs.Record:
    if name is not None:
        return runs.find(state, workspace, name)
    found = [r for r in runs.newest_first(state) if r.workspace == workspace and r.info.detached]
    if not found:
        hint = "start one with: stockade run --detach COMMAND"
        raise StockadeError(f"{workspace} has no detached run", hint=hint)
    return next((record for record in found if record.live), found[0])
