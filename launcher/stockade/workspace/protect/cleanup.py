"""The end of a run on the host: the last sweep, and clearing the bits set in git's indexes."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.git import repos, snapshot, tracking
from stockade.git.command import Git
from stockade.git.store import Store
from stockade.git.sweep import GitSweep
from stockade.host.untrusted import Untrusted
from stockade.state import audit, runs, unswept
from stockade.state.baseline import Baseline, Repo
from stockade.state.events import Event
from stockade.state.folder import State
from stockade.state.unswept import Unswept
from stockade.workspace.live import beside_runs
from stockade.workspace.protect import copies
from stockade.workspace.protect.files import Pins
from stockade.workspace.protect.sweep import Sweeper
from stockade.workspace.protect.touched import Touched

# For one call of git. A planted pipe would hold that up, and the watcher with it.
_SECONDS_WHILE_LIVE = 5


class Cleanup:
    """What is still to do when one run ends. It is on disk, so a later start can do it too."""

    def __init__(
        self, run: str, record: Unswept, git: Git, state: State, report: Callable[[Event], None]
    ) -> None:
        self._path = state.join("unswept", run)
        self._scratch = state.join("runs", run, "git")
        self._record = record
        self._git = git
        self._state = state
        folder = state.join("runs", run)
        self.sweeper = Sweeper(record.baseline, record.refs, folder, git, state, report)
        self._next_sync = time.monotonic() + 0.1
        self.mirrors = [copies.mirror(each, git, state, folder) for each in record.baseline.copies]
        self.pins = Pins(record, git, state, self.sweeper.notice)

    @classmethod
    def start(
        cls,
        run: str,
        baseline: Baseline,
        tracked: dict[Repo, list[str]],
        git: Git,
        state: State,
        report: Callable[[Event], None],
    ) -> "Cleanup":
        """Record how things stand, and have git pass over the `tracked` files that are hidden."""
        refs = {repo.gitdir: repos.read_refs(repo, git) for repo in baseline.repos if repo.top}
        found = snapshot.take(baseline, git, state.join("runs", run, "git"))
        record = Unswept(baseline, refs, {}, found)
        self = cls(run, record, git, state, report)
        with _alone(state):
            for repo, names in tracked.items():
                if baseline.writable(repos.index_path(repo)):
                    # A bit that the user set stays. One that a parallel run set is shared.
                    users = tracking.passed_over(Store(repo, git, state)) - self._of_others(repo)
                    record.passed_over[repo] = [name for name in names if name not in users]
            record.save(self._path)
            fcntl.flock(os.open(self._path, os.O_RDONLY), fcntl.LOCK_EX)  # until this process ends
            for repo, names in record.passed_over.items():
                hidden = [name for name in names if f"{repo.top}/{name}" not in self.pins.paths]
                tracking.pass_over(Store(repo, git, state), hidden, True)
            self.pins.renew(quiet_seconds=0)
            for gitdir in {repo.gitdir for repo in record.passed_over} & found.directories.keys():
                snapshot.copy_indexes(gitdir, found.directories[gitdir].copies)  # with those bits
        git.most_seconds = _SECONDS_WHILE_LIVE
        return self

    def sync(self) -> None:
        """Keep the private copies in step. It takes a fiftieth of the time at most."""
        if (began := time.monotonic()) > self._next_sync:
            for copy, mirror in zip(self._record.baseline.copies, self.mirrors, strict=True):
                with self.sweeper.carrying_on(copy.path):
                    mirror.sync(self.sweeper)
            with self.sweeper.carrying_on("the protected files that git tracks"):
                self.pins.renew(quiet_seconds=1)
            self._next_sync = began + max(0.1, min(50 * (time.monotonic() - began), 2))

    def _of_others(self, repo: Repo) -> set[str]:
        """The names that other runs have git pass over."""
        names: set[str] = set()
        for path in self._state.unswept():
            if path != self._path:
                with suppress(FileNotFoundError), open(path) as file:
                    names.update(unswept.parse(file.read()).passed_over.get(repo, ()))
        return names

    def _of_all(self, repo: Repo) -> set[str]:
        return {*self._record.passed_over.get(repo, ()), *self._of_others(repo)}

    def end(self, touched: Touched | None = None) -> None:
        """Without a watcher's notes, it searches everywhere."""
        record, git, state = self._record, self._git, self._state
        git.most_seconds = float("inf")
        if not record.swept:
            markers = self.sweeper.last_sweep(touched)
            GitSweep(self.sweeper, record, git, state, self._scratch, self._of_all).run(markers)
            for copy, mirror in zip(record.baseline.copies, self.mirrors, strict=True):
                with self.sweeper.carrying_on(copy.path):
                    mirror.finish(self.sweeper)
            self.sweeper.settle()
            snapshot.remove_copies(self._scratch)
        with _alone(state):
            try:
                for repo, names in record.passed_over.items():
                    store = Store(repo, git, state)
                    ours = tracking.passed_over(store).intersection(names) - self._of_others(repo)
                    tracking.pass_over(store, ours, False)
            except StockadeError:
                # A second sweep would take what the user makes from now on.
                record._replace(swept=True).save(self._path)
                raise
            os.unlink(self._path)


@contextmanager
def _alone(state: State) -> Iterator[None]:
    with open(state.join("unswept.lock"), "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def end_crashed(state: State) -> dict[str, list[str]]:
    """End each run whose record no watcher holds. Returns the faults of each, by its id."""
    git, faults = Git(Untrusted(state.writable.load()).program), {}
    with beside_runs(state, join=True):
        for path in state.unswept():
            with ExitStack() as stack, suppress(FileNotFoundError, BlockingIOError):
                with _alone(state):
                    file = stack.enter_context(open(path))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                run = os.path.basename(path)
                descriptor = audit.open_log(state.join("runs", run, audit.FILE_NAME))
                stack.callback(os.close, descriptor)
                log = audit.AuditLog(run, [descriptor])
                with suppress(OSError, ValueError):  # a copy that has gone must not stop the sweep
                    log = runs.read(state.join("runs", run)).reopen_log(stack)
                cleanup = Cleanup(run, unswept.parse(file.read()), git, state, log.record)
                # What fails is tried again at the next start, and stops no other project's runs.
                with cleanup.sweeper.carrying_on(f"run {run}"):
                    cleanup.end()
                faults[run] = cleanup.sweeper.faults
    return faults
