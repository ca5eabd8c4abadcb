import os
import time
from contextlib import ExitStack, suppress

import click

from stockade.cli import closing, options, output, reviewing
from stockade.errors import StockadeError
from stockade.policy import values
from stockade.policy.document import Node
from stockade.policy.model import Origin
from stockade.records import runs
from stockade.runtime import session
from stockade.state import State
from stockade.workspace import held, tree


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
    """Remove the logs of old runs, in every workspace, and old cache files.

    Live runs, private homes and trust records always stay.
    """
    state = options.open_state()
    if forget is not None:
        _forget(state, os.path.realpath(forget), as_json)
        return
    age = values.duration(Node(older_than, Origin("--older-than"), "--older-than"))
    cutoff = time.time() - (0 if any_age else age)
    session.recover(state)
    unswept = {os.path.basename(path) for path in state.unswept()}
    removed, kept = [], []
    for record in runs.newest_first(state):
        if record.facts["started"] > cutoff or record.id in unswept or record.live:
            continue
        with ExitStack() as stack:
            record.hold(stack)
            if reviewing.holds_anything(record) and not with_held:
                kept.append(record.id)
            else:
                held.discard(record.folder)
                tree.remove(record.folder)
                removed.append(record.id)
    with suppress(FileNotFoundError):
        for entry in os.scandir(state.join("cache")):
            if "." not in entry.name and entry.stat().st_mtime < cutoff:
                os.unlink(entry.path)
    if as_json:
        output.as_json({"removed": removed, "kept": kept})
        return
    print(f"Removed {closing.counted(len(removed), 'run')}.")
    if kept:
        print(f"Kept, because they hold unapplied changes: {' '.join(kept)}")


def _forget(state: State, place: str, as_json: bool) -> None:
    if place not in state.writable_places():
        raise StockadeError(f"no run was granted {place} for writing", hint="name that very folder")
    state.forget_writable(place)
    if as_json:
        output.as_json({"forgotten": place})
    else:
        output.line(f"Links and programs in {place} count again, until a run can write there.")
