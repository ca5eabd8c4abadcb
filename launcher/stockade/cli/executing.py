"""The `exec` command. A plain one is read without click, which would double its time."""

from collections.abc import Sequence

from stockade.errors import StockadeError
from stockade.host.state import open_state
from stockade.run import further, jobs
from stockade.state import runs


def read_plain(arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
    """The run and the command. None leaves the words to click."""
    match arguments:
        case [name, *_] if name.startswith("-"):
            return None
        case [name, "-c", line]:
            return name, shell(line)
        case [name, "--", *argv] if argv:
            return name, argv
        case [name, *argv] if argv and not argv[0].startswith("-"):
            return name, argv
    return None


def shell(line: str) -> Sequence[str]:
    return "/bin/sh", "-c", "--", line


def live_run(workspace: str, name: str | None) -> runs.Record:
    record = runs.find(open_state(), workspace, name, live=True)
    if record.info.mode == "graph":
        raise StockadeError(
            f"run {record.id} is a whole graph, and no sandbox",
            hint="name one of its agents' runs; see: stockade runs",
        )
    return record


def execute(name: str, argv: Sequence[str]) -> int:
    status, interrupted = further.execute(live_run("", name), argv)
    if interrupted:
        jobs.die_of_interrupt()
    return status
