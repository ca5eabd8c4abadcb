"""Finds protected files that have appeared since the run began, and quarantines them."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stockade.errors import StockadeError
from stockade.paths import enclosing, lineage
from stockade.state import State
from stockade.workspace import git, repos, tree
from stockade.workspace.guards import Baseline, Guards
from stockade.workspace.history import History
from stockade.workspace.quarantine import Quarantine, rename_aside
from stockade.workspace.repos import Refs, Repo
from stockade.workspace.store import Store

_HISTORY_DEPTH = 2000
_MAX_SPARED = 16 * 1024 * 1024
_MAX_TAKEN = 10_000


class Sweeper:
    def __init__(
        self,
        baseline: Baseline,
        refs: dict[str, Refs],
        run_folder: str,
        tools: tuple[git.Git, State],
        report: Callable[..., None],
    ) -> None:
        self.baseline = baseline
        self.guards = Guards(baseline, (path for path, direct in baseline.zones.items() if direct))
        self.faults: list[str] = []  # each of them ends the run
        self._refs = refs
        self._git, self._state = tools
        self._report = report
        self._quarantine = Quarantine(run_folder, self.guards.roots)
        self._histories: dict[Repo, History] = {}
        self._taken = 0

    def writable(self, path: str) -> bool:
        return self.baseline.zones.get(enclosing(path, self.baseline.zones) or "", False)

    def scan(
        self, top: str, enter: Callable[[str], None] = lambda _: None
    ) -> Iterator[tuple[str, os.stat_result]]:
        """The names below a folder that may matter. `enter` is called before each is listed."""
        pending = [top]
        while pending:
            folder = pending.pop()
            if not self.writable(folder) or not self.guards.worth_entering(folder):
                continue
            try:
                enter(folder)
                entries, folders = tree.listing(folder, self.guards.notable_in(folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                continue  # another user's, so the sandbox cannot have filled it
            pending += (f"{folder}/{name}" for name in folders)
            yield from ((f"{folder}/{name}", status) for name, status in entries.items())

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
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_SPARED or "/.git/" in path:
            return False
        if status.st_nlink > 1:
            return False  # a later run could change it under its other name
        top = next((f for f in lineage(path) if os.path.lexists(f"{f}/.git")), None)
        # A new worktree or clone of one of the old repositories counts as well.
        old = [repo for repo in self.baseline.repos if repo.gitdir in self._refs]
        try:
            content = tree.read(path, _MAX_SPARED)
        except OSError:
            return False
        return top is not None and any(
            self._history(repo).has(path.removeprefix(f"{top}/"), content)
            for repo in [repo for repo in old if repo.top == top] or old[:20]
        )

    def _history(self, repo: Repo) -> History:
        if repo not in self._histories:
            store, tips = Store(repo, self._git, self._state), repos.tips(self._refs[repo.gitdir])
            self._histories[repo] = History(store, tips, _HISTORY_DEPTH)
        return self._histories[repo]

    def redirected(self, path: str) -> None:
        fault = f"{path} appeared, which would point the repository at another config"
        if fault not in self.faults:
            self.faults.append(fault)

    def take(self, path: str, rule: str) -> None:
        if path in self.baseline.redirects:
            self.redirected(path)
        with self.carrying_on(path):
            try:
                taken = self._quarantine.take(path)
            except OSError as error:
                raise StockadeError(f"{error.strerror}; it is now {rename_aside(path)}") from None
            if taken:
                self._taken_away(path, rule)

    def _taken_away(self, path: str, rule: str) -> None:
        self._taken += 1
        if self._taken == _MAX_TAKEN:
            self.faults.append(f"{_MAX_TAKEN} protected files have appeared")
        if path in self.baseline.links:
            self._restore_link(path)
            self._quarantine.note_replacement(path)
        if self._taken <= _MAX_TAKEN:
            self._report("quarantine", path=path, rule=rule)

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
            self._report("relink", path=path)

    def last_sweep(self) -> None:
        """When nothing inside can interfere any more."""
        found = [entry for root in self.guards.roots for entry in self.scan(root)]
        markers = [path for path, _ in found if path.endswith(("/.git", "/HEAD"))]
        for path, status in found:
            if (rule := self.suspect(path, status)) and not self.committed(path, status):
                self.take(path, rule)
        # Deepest first. Folders are left during the run, so that what is put in them is kept.
        for path, status in sorted(found, reverse=True):
            if stat.S_ISDIR(status.st_mode) and self.writable(path) and self.guards.rule_for(path):
                with suppress(OSError), tree.reach(path) as name:
                    os.rmdir(name)
        for path in self.baseline.links:
            with self.carrying_on(path):
                self._check_link(path)
        self._disarm_new_repositories(markers, found)
        with self.carrying_on("the quarantine"):
            self._quarantine.settle()

    @contextmanager
    def carrying_on(self, what: str) -> Iterator[None]:
        """One path that cannot be dealt with must not shelter the others."""
        try:
            yield
        except (OSError, StockadeError) as error:
            self.faults.append(
                f"{what} needs a look, as Stockade could not finish with it: {error}"
            )

    def _disarm_new_repositories(
        self, markers: list[str], found: list[tuple[str, os.stat_result]]
    ) -> None:
        known = {folder for repo in self.baseline.repos for folder in repo[:2]}
        new = {
            repo for repo in map(repos.from_marker, markers) if repo and repo.gitdir not in known
        }
        # Behind a folder that the sandbox has closed, only the scan can see them.
        gitdirs = {p for p, status in found if p.endswith("/.git") and stat.S_ISDIR(status.st_mode)}
        for gitdir in sorted(gitdirs.union(*(repo[:2] for repo in new)) - known):
            with self.carrying_on(gitdir):
                self._disarm(gitdir)
        # A new worktree inherits core.hooksPath, which there means its own folder of that name.
        for top in (repo.top for repo in new if repo.top and repo.common in known):
            for name in self.baseline.hook_folders():
                with self.carrying_on(top):
                    self._take_hooks(os.path.realpath(f"{top}/{name}"))

    def _take_hooks(self, folder: str) -> None:
        if found := self.writable(folder) and tree.status(folder):
            names = tree.listing(folder)[0] if stat.S_ISDIR(found.st_mode) else {"": found}
            for name, status in names.items():
                path = f"{folder}/{name}".rstrip("/")
                if not path.endswith(".sample") and not self.committed(path, status):
                    self.take(path, "a hook in a repository made inside")

    def _disarm(self, gitdir: str) -> None:
        """A repository made inside may stay, without what would run commands."""
        self._take_hooks(f"{gitdir}/hooks")
        for config in (f"{gitdir}/config", f"{gitdir}/config.worktree"):
            found = self.writable(config) and tree.status(config)
            if not found or stat.S_ISDIR(found.st_mode):
                continue
            regular = stat.S_ISREG(found.st_mode)
            entries = self._git.entries(tree.read(config, repos.MAX_FILE)) if regular else None
            kept = git.harmless(entries or ())
            if kept != entries:
                keys = sorted({key for key, _ in set(entries or ()) - set(kept)})
                self.take(config, f"a repository made inside sets {', '.join(keys[:5]) or '?'}")
                with tree.reach(config, stat.S_IRWXU) as name, open(name, "xb") as file:
                    file.write(git.render(kept))
                self._quarantine.note_replacement(config)

    def _new_detached_heads(self, repo: Repo) -> Iterator[tuple[str, str]]:
        """A worktree made inside can hold commits that no branch reaches."""
        known = {each.gitdir for each in self.baseline.repos}
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in os.listdir(f"{repo.common}/worktrees"):
                if (gitdir := f"{repo.common}/worktrees/{name}") not in known:
                    refs = repos.read_refs(Repo(gitdir, repo.common, None), self._git)
                    yield f"worktrees/{name}/HEAD", refs.get("HEAD", repos.SYMBOLIC)

    def name_commits(self) -> None:
        """A commit carries a protected file to whoever checks it out."""
        for repo in self.baseline.repos:
            if (before := self._refs.get(repo.gitdir)) is None:
                continue
            now = repos.read_refs(repo, self._git) | dict(self._new_detached_heads(repo))
            if now == before:
                continue
            # Remote branches hold other people's work, until a local one takes it in.
            local = {n: value for n, value in now.items() if not n.startswith("refs/remotes/")}
            store = Store(repo, self._git, self._state)
            for commit in store.commits(repos.tips(local), repos.tips(before)):
                paths = [f"{repo.top}/{path}" for path in commit.paths]
                if touched := [path for path in paths if self.guards.rule_for(path)]:
                    self._report("commit", commit=commit.id, paths=touched[:20])
