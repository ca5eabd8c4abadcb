"""Finds protected files that have appeared since the run began, and quarantines them."""

import os
import stat
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress

from stockade import hashing
from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import lineage
from stockade.git import command, repos
from stockade.git.history import History
from stockade.git.repos import Refs, Repo
from stockade.git.store import Store
from stockade.linux import kernel
from stockade.state import events, held
from stockade.state.baseline import Baseline
from stockade.state.folder import State
from stockade.workspace.protect.guards import Guards
from stockade.workspace.protect.quarantine import Quarantine, rename_aside
from stockade.workspace.protect.touched import Touched

DEEP = 256  # levels. Each look at a folder takes time in proportion to its depth.
_MAX_DEEP = 2000  # looks
_HISTORY_DEPTH = 2000
_MAX_SPARED = 16 * 1024 * 1024
# Sparse files cost nothing to make. After that much was read in vain, only small ones are spared.
_MAX_IN_VAIN, _SMALL = 16 * _MAX_SPARED, 64 * 1024
_MAX_TAKEN = 10_000
_MAX_NAMED = 300  # characters of a path in a message
_TRIES = 3


def _can_be_filled(folder: str) -> bool:
    """If not, it is another user's, and the sandbox has put nothing there."""
    try:
        with tree.reach(folder) as name:  # the sandbox may have closed a folder above it
            own = os.lstat(name).st_uid == os.getuid()
            return own or not (kernel.denied(name, os.X_OK) or kernel.denied(name, os.W_OK))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        return _can_be_filled(os.path.dirname(folder))
    except OSError:
        return True


class Sweeper:
    """Looks through one run's writable folders, during the run and at its end."""

    def __init__(
        self,
        baseline: Baseline,
        refs: dict[str, Refs],
        run_folder: str,
        git: command.Git,
        state: State,
        report: Callable[[events.Event], None],
    ) -> None:
        self.baseline = baseline
        self.writable = baseline.writable
        self.guards = Guards(baseline, (path for path, direct in baseline.zones.items() if direct))
        self.faults: list[str] = []  # each of them ends the run
        self._refs, self._run_folder = refs, run_folder
        self._git, self._state = git, state
        self.report = report
        self._quarantine = Quarantine(run_folder, self.guards.roots)
        self._histories: dict[Repo, History] = {}
        self._checked_out: set[tuple[str, bytes]] = set()
        self._taken = self._noticed = self._in_vain = self._deep = 0

    def protected(self, path: str) -> bool:
        return bool(self.guards.rule_for(path))

    def scan(
        self, top: str, enter: Callable[[str], None] = lambda _: None, skip: Container[str] = ()
    ) -> Iterator[tuple[str, os.stat_result]]:
        """The names below a folder that may matter. `enter` is called before each is listed.

        `skip` leaves out folders that are directly in it.
        """
        pending, refused = [top], list[str]()
        while pending:
            folder = pending.pop()
            if not self.writable(folder) or not self.guards.worth_entering(folder):
                continue
            try:
                enter(folder)
                if self.too_deep(folder):
                    continue
                entries, folders = tree.listing(folder, self.guards.notable_in(folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                if isinstance(error, PermissionError) and refused[-_TRIES:].count(folder) < _TRIES:
                    refused.append(folder)  # it may have been closed just after it was found open
                    pending.append(folder)
                elif not isinstance(error, PermissionError) or _can_be_filled(folder):
                    self._could_not_finish(folder, error)
                continue
            below = (f"{folder}/{name}" for name in folders)
            pending += (path for path in below if folder != top or path not in skip)
            yield from ((f"{folder}/{name}", status) for name, status in entries.items())

    def too_deep(self, folder: str) -> bool:
        """A long chain of folders is made in a second, and its search would take hours."""
        if folder.count("/") <= DEEP:
            return False
        self._deep += 1
        if self._deep > _MAX_DEEP:
            self._could_not_finish(folder, StockadeError("it is nested too deeply"))
        return self._deep > _MAX_DEEP

    def suspect(self, path: str, status: os.stat_result) -> str | None:
        """The rule against what is there now, unless it was there before."""
        if stat.S_ISDIR(status.st_mode) or not self.writable(path):
            return None
        link = stat.S_ISLNK(status.st_mode)
        if path in self.baseline.links:
            with suppress(OSError):
                if os.readlink(path) == self.baseline.links[path]:
                    return None
        return self.guards.rule_for(path, link=link)

    def committed(self, path: str, status: os.stat_result) -> bool:
        """Has a checkout merely restored what was committed before the run?"""
        most = _MAX_SPARED if self._in_vain < _MAX_IN_VAIN else _SMALL
        if not stat.S_ISREG(status.st_mode) or status.st_size > most or "/.git/" in path:
            return False
        if status.st_nlink > 1:
            return False  # a later run could change it under its other name
        with suppress(OSError):
            if self.was_committed(path, content := tree.read(path, most)):
                return True
            self._in_vain += len(content)
        return False

    def was_committed(self, path: str, content: bytes) -> bool:
        """Were these bytes committed under this name before the run, or checked out by the user?"""
        if (path, hashing.digest(content)) in self._checked_out:
            return True
        top = next((f for f in lineage(path) if os.path.lexists(f"{f}/.git")), None)
        # A new worktree or clone of one of the old repositories counts as well.
        old = [repo for repo in self.baseline.repos if repo.gitdir in self._refs]
        return top is not None and any(
            self._history(repo).has(path.removeprefix(f"{top}/"), content)
            for repo in [repo for repo in old if repo.top == top] or old[:20]
        )

    def count_as_committed(self, path: str) -> None:
        """For a protected file that is covered, and known to be the user's."""
        if self.protected(path):
            self._checked_out.add((path, hashing.digest(tree.read(path, _MAX_SPARED))))

    def _history(self, repo: Repo) -> History:
        if repo not in self._histories:
            store, tips = Store(repo, self._git, self._state), repos.tips(self._refs[repo.gitdir])
            self._histories[repo] = History(store, tips, _HISTORY_DEPTH)
        return self._histories[repo]

    def redirected(self, path: str) -> None:
        fault = f"{path} appeared, which would point the repository at another config"
        if fault not in self.faults:
            self.faults.append(fault)

    def notice(self, path: str, why: str) -> None:
        """For a change that stays."""
        self._noticed += 1
        if self._noticed <= _MAX_TAKEN:
            self.report(events.Notice(path, why))

    def take(self, path: str, rule: str, harmless: bytes | None = None) -> None:
        """Quarantine a file, and put `harmless` in its place if that is given."""
        if path in self.baseline.redirects:
            self.redirected(path)
        with self.carrying_on(path):
            try:
                taken = self._quarantine.take(path)
            except OSError as error:
                raise StockadeError(f"{error.strerror}; it is now {rename_aside(path)}") from None
            if taken:
                self._taken_away(path, rule + self._unless_committed())
            if taken and harmless is not None:
                with tree.reach(path, stat.S_IRWXU) as name, open(name, "xb") as file:
                    file.write(harmless)
                self._quarantine.note_replacement(path)

    def hold(self, path: str, rule: str, content: bytes | None, mode: int) -> None:
        """Quarantine what the sandbox made of its private copy of a file. None is a deletion."""
        with self.carrying_on(path):
            self._quarantine.hold(path, content, mode)
            self.report(events.Quarantine(path, rule + self._unless_committed()))

    def _unless_committed(self) -> str:
        failures = (each.failure for each in self._histories.values() if each.failure)
        return next((f"; it may be committed, but {failure}" for failure in failures), "")

    def _taken_away(self, path: str, rule: str) -> None:
        self._taken += 1
        if self._taken == _MAX_TAKEN:
            self.faults.append(f"{_MAX_TAKEN} protected files have appeared")
        if path in self.baseline.links:
            self._restore_link(path)
            self._quarantine.note_replacement(path)
        if self._taken <= _MAX_TAKEN:
            self.report(events.Quarantine(path, rule))

    def _restore_link(self, path: str) -> None:
        with (
            suppress(FileExistsError, FileNotFoundError),
            tree.reach(path, stat.S_IWUSR | stat.S_IXUSR) as name,
        ):
            os.symlink(self.baseline.links[path], name)

    def _check_link(self, path: str) -> None:
        """Without it, the next run's rules would not reach what it led to."""
        if self.writable(path) and not tree.status(path):
            self._restore_link(path)
            self.report(events.Relink(path))

    def _left_behind(self, touched: Touched | None) -> Iterator[tuple[str, os.stat_result]]:
        known = touched.unchanged if touched and not touched.unknown else set()
        for root in self.guards.roots:
            if root not in known:
                yield from self.scan(root)
        for folder in touched.folders() if touched and known else ():
            yield from self.scan(folder, skip=known)

    def last_sweep(self, touched: Touched | None) -> list[str]:
        """When nothing inside can interfere any more. Returns the marks of repositories."""
        found = dict(self._left_behind(touched)).items()
        markers = [path for path, _ in found if path.endswith(("/.git", "/HEAD"))]
        if touched:
            markers += filter(self.writable, touched.markers(self.baseline.git_directories()))
        for path, status in found:
            # Claude Code's own sandbox leaves this one empty, and then git reads nothing from it.
            empty = stat.S_ISREG(status.st_mode) and (status.st_size, status.st_nlink) == (0, 1)
            if empty and path.endswith("/.git/objects/info/alternates"):
                continue
            if rule := self.suspect(path, status):
                with self.carrying_on(path):
                    if self.committed(path, status):
                        continue
                self.take(path, rule)
        # Deepest first. Folders are left during the run, so that what is put in them is kept.
        for path, status in sorted(found, reverse=True):
            if stat.S_ISDIR(status.st_mode) and self.writable(path) and self.guards.rule_for(path):
                with suppress(OSError), tree.reach(path) as name:
                    os.rmdir(name)
        for path in self.baseline.links:
            with self.carrying_on(path):
                self._check_link(path)
        return markers

    def reopen(self) -> None:
        """After an apply has changed the quarantine."""
        self._quarantine = Quarantine(self._run_folder, self.guards.roots)

    def count_if_in_a_ref(self, path: str, status: os.stat_result) -> None:
        """For a file that was the user's when it had that status."""
        content, now = tree.read(path, _MAX_SPARED), tree.status(path)
        if now and held.stamp(now) == held.stamp(status) and self.in_a_ref(path, content):
            self._checked_out.add((path, hashing.digest(content)))

    def in_a_ref(self, path: str, content: bytes | None = None) -> bool:
        """Are the file's bytes in the history of a ref now? That says nothing of their author."""
        content = tree.read(path, _MAX_SPARED) if content is None else content
        for repo in self.baseline.repos:
            if repo.top and path.startswith(f"{repo.top}/"):
                tips = repos.tips(repos.read_refs(repo, self._git))
                history = History(Store(repo, self._git, self._state), tips, _HISTORY_DEPTH)
                if history.has(path.removeprefix(f"{repo.top}/"), content):
                    return True
        return False

    def settle(self) -> None:
        with self.carrying_on("the quarantine"):
            self._quarantine.settle()

    @contextmanager
    def carrying_on(self, what: str) -> Iterator[None]:
        """One path that cannot be dealt with must not shelter the others."""
        try:
            yield
        except Exception as error:
            self._could_not_finish(what, error)

    def _could_not_finish(self, what: str, error: Exception) -> None:
        why = error if isinstance(error, OSError | StockadeError) else repr(error)
        what = what[:_MAX_NAMED] + "..." * (len(what) > _MAX_NAMED)
        self.faults.append(f"{what} needs a look, as Stockade could not finish with it: {why}")
