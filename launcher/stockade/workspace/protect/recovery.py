"""Sweeps up after each run whose watcher did not live to do so."""

from stockade.state import runs
from stockade.state.folder import State
from stockade.typed import NamedTuple


class Recovered(NamedTuple):
    """A crashed run, and what its sweep could not finish. Its log has what was quarantined."""

    record: runs.Record
    faults: list[str]


def recover(state: State) -> list[Recovered]:
    if not state.unswept():
        return []
    from stockade.linux import forks
    from stockade.workspace.protect import cleanup

    # In a fork, since it may join a user namespace, from which no sandbox could be started.
    faults = forks.call("sweeping up after a crash", lambda: cleanup.end_crashed(state))
    return [Recovered(runs.read(state.join("runs", run)), faults[run]) for run in faults]
