import click

from stockade.cli import closing, executing, options
from stockade.errors import StockadeError
from stockade.host import locations
from stockade.messages import say
from stockade.run import further, holder
from stockade.state import audit, runs


@click.command("stop")
@options.workspace_option
@click.argument("name", metavar="[RUN]", required=False)
def command(workspace: str | None, name: str | None) -> None:
    """End a live run.

    As at a time limit, the command gets SIGTERM, and SIGKILL five seconds later. It waits for the
    end. RUN can be left out if the workspace has only one that is live.

    \b
    Example:
      stockade stop night
    """
    state, here = options.open_state(), locations.locate(workspace).workspace
    if name is None:
        live = [r for r in runs.newest_first(state) if r.workspace == here and r.live]
        live = [r for r in live if r.info.mode != "graph"]  # it is no sandbox
        if len(live) > 1:
            lines = [f"stockade stop {r.info.name or r.id}  # {r.info.command}" for r in live]
            hint = "\n".join(closing.some(lines))
            raise StockadeError(f"{len(live)} runs are live here", hint=hint)
        name = live[0].id if live else None
    record = executing.live_run(here, name)
    further.stop(record)
    holder.wait_for_end(record.folder)
    print(f"Stopped run {record.id}.", flush=True)
    if record.info.detached:  # any other has printed this on its own terminal
        closing.about_network(record, audit.incidents(record.log_path, state.warn), say)
        closing.about_files(record, audit.incidents(record.log_path, state.warn), say)
        closing.about_review(record, state, say)
