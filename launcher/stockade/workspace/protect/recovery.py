"""Sweeps up after each run whose watcher did not live to do so."""

import fcntl
from contextlib import suppress

from stockade.state import runs
from stockade.state.folder import State
from stockade.typed import NamedTuple


class Recovered(NamedTuple):
    """A crashed run, and what its sweep could not finish. Its log has what was quarantined."""

    record: runs.Record
    faults: list[str]


def _watched(record: str) -> bool:
    """A live watcher holds a lock on its run's record."""
    with suppress(FileNotFoundError), open(record, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def recover(state: State) -> list[Recovered]:
    if all(map(_watched, state.unswept())):
        return []
    from stockade.linux import forks
    from stockade.workspace.protect import cleanup

    # In a fork, since it may join a user namespace, from which no sandbox could be started.
    faults = forks.call("sweeping up after a crash", lambda: cleanup.end_crashed(state))
    return [Recovered(runs.read(state.join("runs", run)), faults[run]) for run in faults]
