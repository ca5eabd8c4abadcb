import os
import time

import click

from stockade.cli import closing, options, output
from stockade.policy import values
from stockade.policy.document import Node
from stockade.policy.model import Origin
from stockade.run import pruning
from stockade.state.folder import State


@click.command("clean")
@click.option(
    "--older-than", metavar="TIME", default="7d", show_default=True, help="Keep newer runs."
)
@click.option("--all", "any_age", is_flag=True, help="Remove runs of any age.")
@click.option("--held", "with_held", is_flag=True, help="Remove runs with unapplied changes too.")
@click.option("--forget", metavar="DIR", help="Instead, trust links and programs in DIR again.")
@options.json_option
def command(
    older_than: str, any_age: bool, with_held: bool, forget: str | None, as_json: bool
) -> None:
    """Remove old runs and their logs.

    It covers every workspace, and old cache files too. Live runs, private homes and trust records
    always stay.

    \b
    Example:
      stockade clean --older-than 30d
    """
    state = options.open_state()
    if forget is not None:
        _forget(state, os.path.realpath(forget), as_json)
        return
    age = values.duration(Node(older_than, Origin("--older-than"), "--older-than"))
    cutoff = time.time() - (0 if any_age else age)
    removed, kept = pruning.prune(state, cutoff, with_held=with_held)
    if as_json:
        output.as_json({"removed": removed, "kept": kept})
        return
    print(f"Removed {closing.counted(len(removed), 'run')}.")
    if kept:
        print(f"Kept, because they hold unapplied changes: {' '.join(kept)}")


def _forget(state: State, place: str, as_json: bool) -> None:
    state.writable.forget(place)
    if as_json:
        output.as_json({"forgotten": place})
    else:
        output.line(f"Links and programs in {place} count again, until a run can write there.")
