"""What a run owes the host's tree when it ends. It is on disk, so a later start can pay it."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.git import repos, tracking
from stockade.git.command import Git
from stockade.git.repos import Repo
from stockade.git.store import Store
from stockade.messages import say
from stockade.state.folder import State
from stockade.workspace.protect import gitsweep
from stockade.workspace.protect.gitsweep import GitSweep
from stockade.workspace.protect.guards import Baseline
from stockade.workspace.protect.sweep import Sweeper

Report = Callable[..., None]


class Cleanup:
    def __init__(
        self, run: str, debt: dict[str, Any], git: Git, state: State, report: Report
    ) -> None:
        self._path = state.join("unswept", run)
        self._scratch = state.join("runs", run, "git")
        self._debt = debt
        self._git = git
        self._state = state
        baseline = Baseline.from_json(debt["baseline"])
        self.sweeper = Sweeper(
            baseline, debt["refs"], state.join("runs", run), (git, state), report
        )

    @classmethod
    def begin(
        cls,
        run: str,
        baseline: Baseline,
        tracked: dict[Repo, list[str]],
        tools: tuple[Git, State],
        report: Report,
    ) -> "Cleanup":
        git, state = tools
        refs = {repo.gitdir: repos.read_refs(repo, git) for repo in baseline.repos if repo.top}
        debt: dict[str, Any] = {"baseline": baseline.to_json(), "refs": refs, "passed_over": []}
        care = cls(run, debt, git, state, report)
        debt["git"] = gitsweep.snapshot(care.sweeper, git, care._scratch)
        with _alone(state):
            for repo, names in tracked.items():
                if care.sweeper.writable(f"{repo.gitdir}/index"):
                    # A bit that the user set stays. One that a parallel run set is shared.
                    skipped = tracking.tracked(Store(repo, git, state), {repo.top or ""})
                    shared = care._passed_over_by_others(repo)
                    ours = [name for name in names if not skipped.get(name) or name in shared]
                    debt["passed_over"].append((repo, ours))
            write_atomically(care._path, json.dumps(debt).encode())
            fcntl.flock(os.open(care._path, os.O_RDONLY), fcntl.LOCK_EX)  # until this process ends
            for repo, names in debt["passed_over"]:
                tracking.pass_over(Store(repo, git, state), names, True)
        return care

    def _passed_over_by_others(self, repo: Repo) -> set[str]:
        names: set[str] = set()
        for path in self._state.unswept():
            if path != self._path:
                with suppress(FileNotFoundError), open(path) as file:
                    entries = json.load(file)["passed_over"]
                    names.update(n for other, some in entries if Repo(*other) == repo for n in some)
        return names

    def _passed_over(self, repo: Repo) -> set[str]:
        ours = (
            n for other, some in self._debt["passed_over"] if Repo(*other) == repo for n in some
        )
        return {*ours, *self._passed_over_by_others(repo)}

    def end(self, *, sweep: bool) -> None:
        if not self._debt.get("swept"):
            markers = self.sweeper.last_sweep() if sweep else []
            start, tools = self._debt.get("git", {}), (self._git, self._state)
            repositories = GitSweep(self.sweeper, start, tools, self._scratch, self._passed_over)
            repositories.run(markers)
            repositories.name_commits(self._debt["refs"])
            self.sweeper.settle()
            gitsweep.remove_copies(self._scratch)
        with _alone(self._state):
            try:
                for fields, names in self._debt["passed_over"]:
                    self._stop_passing_over(Repo(*fields), names)
            except StockadeError:
                # A second sweep would take what the user makes from now on.
                write_atomically(self._path, json.dumps(self._debt | {"swept": True}).encode())
                raise
            os.unlink(self._path)

    def _stop_passing_over(self, repo: Repo, names: list[str]) -> None:
        store = Store(repo, self._git, self._state)
        skipped = tracking.tracked(store, {repo.top or ""}) if os.path.isdir(repo.top or "") else {}
        ours = set(filter(skipped.get, names)) - self._passed_over_by_others(repo)
        tracking.pass_over(store, ours, False)


@contextmanager
def _alone(state: State) -> Iterator[None]:
    with open(state.join("unswept.lock"), "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def recover(state: State, git: Git, report_to: Callable[[str], Report]) -> list[str]:
    """Sweep up after each run whose watcher did not live to do so. Returns their ids."""
    recovered = []
    for path in state.unswept():
        with ExitStack() as stack, suppress(FileNotFoundError, BlockingIOError):
            with _alone(state):
                file = stack.enter_context(open(path))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            run = os.path.basename(path)
            care = Cleanup(run, json.load(file), git, state, report_to(run))
            # What fails is tried again at the next start. It must not stop other projects' runs.
            with care.sweeper.carrying_on(f"run {run}"):
                care.end(sweep=True)
            for fault in care.sweeper.faults:
                say(fault)
            recovered.append(run)
    return recovered
