"""Work on the user's files while other runs may be live, with no change to any mode."""

from collections.abc import Iterator
from contextlib import contextmanager

from stockade.errors import StockadeError
from stockade.fs.modes import opened_by
from stockade.fs.paths import within
from stockade.host.untrusted import Untrusted
from stockade.linux import kernel
from stockade.state import runs
from stockade.state.folder import State


def _join_new_namespace(untrusted: Untrusted) -> None:
    """bubblewrap makes it: AppArmor may allow no capabilities in one that Python makes."""
    from subprocess import PIPE, Popen

    argv = [untrusted.require("bwrap", "bubblewrap"), "--unshare-user", "--ro-bind", "/", "/"]
    argv += ("/bin/sh", "-c", "echo $$; read _")
    with Popen(argv, env={}, cwd="/", stdin=PIPE, stdout=PIPE, stderr=PIPE) as holder:
        assert holder.stdout
        if not (pid := holder.stdout.readline().strip()).isdigit():
            raise StockadeError(holder.communicate()[1].decode(errors="replace").strip())
        with open(f"/proc/{int(pid)}/ns/user") as namespace:
            kernel.setns(namespace.fileno())


@contextmanager
def beside_runs(state: State, *, join: bool) -> Iterator[None]:
    """For work on the host's files while other runs may be live.

    `join` is for a process that starts no sandbox afterwards.
    """

    def idle(path: str) -> bool:
        return within(path, state.path) or not any(
            within(path, run.workspace) and run.info.status is None and run.live
            for run in runs.newest_first(state)
        )

    def enter() -> None:
        _join_new_namespace(Untrusted(state.writable.load()))

    with opened_by(enter if join else None, idle):
        yield
