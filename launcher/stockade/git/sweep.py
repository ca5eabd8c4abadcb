"""When a run has ended: holds or reports what it left in git directories for the host's git.

A rebase, a commit or a fetch has to write these files, so they cannot be read-only.
"""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress

from stockade.fs import tree
from stockade.fs.paths import enclosing
from stockade.git import hazards, hooks, repos, snapshot
from stockade.git.command import Git, GitError
from stockade.git.hazards import Area, Danger
from stockade.git.repos import Refs, Repo
from stockade.git.store import Store
from stockade.state import events
from stockade.state.folder import State
from stockade.state.unswept import GitDirectory, Unswept
from stockade.typed import Protocol

_MAX_SHALLOW = 200


class Sweeper(Protocol):
    """What acts on the findings. `take` quarantines a file, and `notice` reports one that stays."""

    report: Callable[[events.Event], None]

    def take(self, path: str, rule: str, harmless: bytes | None = None) -> None: ...
    def notice(self, path: str, why: str) -> None: ...
    def protected(self, path: str) -> bool: ...
    def too_deep(self, folder: str) -> bool: ...
    def committed(self, path: str, status: os.stat_result) -> bool: ...
    def carrying_on(self, what: str) -> AbstractContextManager[None]: ...


class GitSweep:
    """The last look at every repository that the sandbox could write."""

    def __init__(
        self,
        sweeper: Sweeper,
        record: Unswept,
        git: Git,
        state: State,
        scratch: str,
        passed_over: Callable[[Repo], set[str]],
    ) -> None:
        self._sweeper = sweeper
        self._baseline, self._refs, self._start = record.baseline, record.refs, record.git
        self._git, self._state = git, state
        self._scratch = scratch
        self._passed_over = passed_over
        self._known = record.baseline.git_directories()
        self._seen = {f"{repo.top}/.git" for repo in record.baseline.repos}
        self._disarmed: set[str] = set()
        self._area = Area(self._mode, lambda path: tree.read(path, repos.MAX_FILE))

    def _mode(self, path: str) -> int:
        found = tree.status(path) if self._baseline.writable(path) else None
        return found.st_mode if found else 0

    def _hold(self, path: str, danger: Danger | None) -> None:
        if danger and self._baseline.writable(path):
            self._sweeper.take(path, danger.why, danger.harmless)

    def run(self, markers: list[str]) -> None:
        """`markers` are the paths named `.git` or `HEAD` that the sweep came across."""
        by_folder = {folder: repo for repo in self._baseline.repos for folder in repo[:2]}
        by_folder |= {repo.gitdir: repo for repo in self._baseline.repos}
        # What could run a program goes first. With huge files, a sandbox can make the rest slow.
        changed = {}
        for folder, before in self._start.directories.items():
            with self._sweeper.carrying_on(folder):
                changed[folder] = self._old_directory(folder, before)
        self._new_repositories(markers)
        for folder, names in changed.items():
            with self._sweeper.carrying_on(folder):
                self._new_repositories(self._check_data(folder, by_folder[folder], names))
        for path, fingerprint in self._start.runs_next.items():
            with self._sweeper.carrying_on(path):
                if self._baseline.writable(path) and hooks.fingerprint(path) != fingerprint:
                    self._sweeper.notice(path, self._baseline.runs_next[path])
        for repo in self._baseline.repos:
            if repo.gitdir in self._refs:
                with self._sweeper.carrying_on(f"the list of new commits in {repo.gitdir}"):
                    self._name_commits(repo, self._refs[repo.gitdir])

    def _new_repositories(self, markers: list[str]) -> None:
        while markers:
            found = {}
            for path in [each for each in dict.fromkeys(markers) if each not in self._seen]:
                self._seen.add(path)
                with self._sweeper.carrying_on(path):
                    found[path] = self._new_repository(path)
            markers = []  # now for the repositories that those lead git to
            for path, repo in found.items():
                with self._sweeper.carrying_on(path):
                    markers += self._check_new_data(repo) if repo else ()

    def _changed(self, folder: str, before: GitDirectory | None) -> Iterator[str]:
        """The names in a git directory that are new or were touched; without `before`, all."""
        inodes = before.inodes if before else {}
        pending = [("", bool(before))]
        while pending:
            prefix, old = pending.pop()
            if self._sweeper.too_deep(f"{folder}/{prefix}"):
                continue
            with suppress(FileNotFoundError, NotADirectoryError):
                for name, status in tree.listing(f"{folder}/{prefix}".rstrip("/"))[0].items():
                    if not prefix and not hazards.belongs(folder, name):
                        continue
                    name = prefix + name
                    if stat.S_ISDIR(status.st_mode) and f"{folder}/{name}" not in self._known:
                        # Deeper in LFS's store, only its times can tell.
                        unlisted = name.startswith("lfs/objects/") and name.count("/") > 2
                        same = inodes.get(name) == status.st_ino or (
                            unlisted and status.st_ctime_ns < self._start.time
                        )
                        pending.append((f"{name}/", old and same))
                    if not old or status.st_ctime_ns >= self._start.time:
                        yield name

    def _old_directory(self, folder: str, before: GitDirectory) -> Collection[str]:
        """Returns the names that have changed."""
        changed = dict.fromkeys(self._changed(folder, before))
        for name in changed:
            path = f"{folder}/{name}"
            with self._sweeper.carrying_on(path), suppress(FileNotFoundError):
                mode = self._mode(path)
                if stat.S_ISLNK(mode) and os.readlink(path) == before.links.get(name):
                    continue
                old = before.texts.get(name, "").encode("latin-1")
                if name == "config.worktree" and mode:
                    self._hold(path, hazards.in_new(folder, name, self._area, self._git))
                    continue
                self._hold(path, hazards.in_any(folder, name, self._area, self._git, old))
                if (
                    name in snapshot.REPORTED
                    and stat.S_ISREG(mode)
                    and self._area.read(path) != old
                ):
                    self._sweeper.notice(path, snapshot.REPORTED[name])
        if any(name.startswith("rr-cache/") and "postimage" in name for name in changed):
            self._sweeper.notice(f"{folder}/rr-cache", "git will repeat these conflict resolutions")
        return changed

    def _check_data(self, folder: str, repo: Repo, changed: Collection[str]) -> list[str]:
        """Its objects, refs and index. Returns the `.git` of each new submodule."""
        store, before = Store(repo, self._git, self._state), self._start.directories[folder]
        if folder == repo.common:
            with self._sweeper.carrying_on(f"{folder}/objects"):
                self._check_objects(store, changed, before.inodes)
            with self._sweeper.carrying_on(f"{folder}/refs"):
                self._restore_replacements(folder, before.replacements)
            if "shallow" in changed and stat.S_ISREG(self._mode(f"{folder}/shallow")):
                with self._sweeper.carrying_on(f"{folder}/shallow"):
                    self._check_shallow(store, before.texts.get("shallow", "").encode("latin-1"))
        indexes = filter(snapshot.is_index, changed) if folder == repo.gitdir else ()
        if all(self._same(f"{folder}/{name}", f"{before.copies}/{name}") for name in indexes):
            return []
        return self._check_index(store, before.copies)

    def _same(self, path: str, copy: str) -> bool:
        """Stockade's own bits make an index new, and reading a large one takes long."""
        with suppress(OSError), open(copy, "rb") as file:
            return tree.read(path, len(content := file.read())) == content
        return False

    def _check_objects(
        self, store: Store, changed: Collection[str], inodes: dict[str, int]
    ) -> None:
        if not any("objects/" in name for name in changed):
            return
        from stockade.git import integrity

        common = store.repo.common
        packs = ((name, tree.status(f"{common}/{name}")) for name in inodes if name in changed)
        same = [name for name, found in packs if found and found.st_ino == inodes[name]]
        os.makedirs(self._scratch, exist_ok=True)
        for name, danger in integrity.forged(store, changed, same, self._scratch):
            self._hold(f"{common}/{name}", danger)

    def _restore_replacements(self, folder: str, before: Refs) -> None:
        """Each is held as a loose ref, however it was stored."""
        now, env = snapshot.replacements(folder, self._git), {"GIT_DIR": folder}
        for ref in sorted(ref for ref in {*before, *now} if before.get(ref) != now.get(ref)):
            self._git.run("update-ref", "--no-deref", "-d", ref, env=env)
            if ref in now:
                os.makedirs(os.path.dirname(path := f"{folder}/{ref}"), exist_ok=True)
                with tree.reach(path) as name, open(name, "x") as file:
                    file.write(f"{now[ref]}\n")
                self._sweeper.take(
                    path,
                    hazards.REPLACES.why,
                    f"{before[ref]}\n".encode() if ref in before else None,
                )
            else:
                self._sweeper.notice(f"{folder}/{ref}", "it was deleted, and has been put back")
            if ref in before:
                self._git.run("update-ref", "--no-deref", ref, before[ref], env=env)

    def _check_shallow(self, store: Store, before: bytes) -> None:
        """A shallow fetch adds lines too, but for commits whose history is not here."""
        path = f"{store.repo.common}/shallow"
        lines = self._area.read(path).splitlines(keepends=True)
        new = sorted(set(lines) - set(before.splitlines(keepends=True)))
        hiding = set()
        os.makedirs(self._scratch, exist_ok=True)
        for line in new[:_MAX_SHALLOW]:
            with open(trial := f"{self._scratch}/shallow", "wb") as file:
                file.writelines(each for each in lines if each != line and each not in hiding)
            uncut = Store(store.repo, self._git, self._state, shallow=trial)
            try:
                if uncut.run("rev-list", "--skip=1", "--stdin", data=line):
                    hiding.add(line)
            except GitError as error:
                if not error.fatal:
                    raise
        if hiding:
            kept = b"".join(line for line in lines if line not in hiding)
            self._hold(path, Danger("it hides history that the repository has", kept or None))
        elif new:
            self._sweeper.notice(path, "git shows no history before these commits")

    def _check_index(self, store: Store, copies: str | None) -> list[str]:
        """Returns the `.git` of each new submodule, which `git status` enters wherever it is."""
        from stockade.git import staging

        repo = store.repo
        path = f"{repo.gitdir}/index"
        if not stat.S_ISREG(self._mode(path)):
            return []
        check = staging.Check(store, copies, self._scratch)
        self._hold(path, check.danger())
        if not repo.top or not check.usable:
            return []
        check.distrust_caches()
        for name in check.newly_ignored(self._passed_over(repo)):
            self._sweeper.notice(f"{repo.top}/{name}", "git status no longer shows its changes")
        for name in check.staged(lambda name: self._sweeper.protected(f"{repo.top}/{name}")):
            self._sweeper.notice(f"{repo.top}/{name}", "protected and staged: a checkout writes it")
        return [f"{repo.top}/{name}/.git" for name in check.submodules()]

    def _new_repository(self, marker: str) -> Repo | None:
        """It may stay, without what would run commands."""
        mode = self._mode(marker)
        if marker.endswith("/.git") and mode and not stat.S_ISDIR(mode):
            self._hold(marker, hazards.marker(marker, self._area))
        if marker.endswith("/.git") and stat.S_ISDIR(mode):
            self._disarm(marker)  # first, as its `commondir` may lead outside
        if not (repo := repos.from_marker(marker) if self._mode(marker) else None):
            return None
        self._disarm(repo.gitdir)
        repo = repos.at_gitdir(repo.gitdir, repo.top)
        self._disarm(repo.common)
        if repo.top:
            self._check_inherited(repo)
        return repo if repo.gitdir not in self._known and self._mode(repo.gitdir) else None

    def _check_new_data(self, repo: Repo) -> list[str]:
        if repo.common not in self._known and self._mode(f"{repo.common}/HEAD"):
            self._restore_replacements(repo.common, {})
        return self._check_index(Store(repo, self._git, self._state), None)

    def _disarm(self, folder: str) -> None:
        if folder in self._known or folder in self._disarmed or not self._mode(folder):
            return
        self._disarmed.add(folder)
        for name in list(self._changed(folder, None)):
            path = f"{folder}/{name}"
            with self._sweeper.carrying_on(path), suppress(FileNotFoundError):
                self._hold(path, hazards.in_new(folder, name, self._area, self._git))

    def _check_inherited(self, repo: Repo) -> None:
        """A relative path in a setting means another file in each working tree."""
        for name in self._baseline.hook_folders():
            folder = os.path.realpath(f"{repo.top}/{name}")
            found = tree.status(folder) if self._baseline.writable(folder) else None
            names = tree.listing(folder)[0] if found and stat.S_ISDIR(found.st_mode) else {}
            for hook, status in names.items():
                path = f"{folder}/{hook}"
                if not path.endswith(".sample") and not self._sweeper.committed(path, status):
                    self._sweeper.take(path, "a hook in a repository made inside")
        tops = {old.top for old in self._baseline.repos if old.top and old.common == repo.common}
        for path, before in self._start.runs_next.items():
            if top := enclosing(path, tops):
                twin = f"{repo.top}{path.removeprefix(top)}"
                if hooks.fingerprint(twin) not in (before, hooks.ABSENT):
                    self._sweeper.notice(twin, self._baseline.runs_next[path])

    def _name_commits(self, repo: Repo, before: Refs) -> None:
        """A commit carries a protected file to whoever checks it out."""
        now = repos.read_refs(repo, self._git) | dict(self._new_detached_heads(repo))
        waiting = {name for folder in set(repo[:2]) for name in self._waiting_commits(folder)}
        if now == before and not waiting:
            return
        # Remote branches hold other people's work, until a local one takes it in.
        local = {n: value for n, value in now.items() if not n.startswith("refs/remotes/")}
        store = Store(repo, self._git, self._state)
        for commit in store.commits(repos.tips(local) | waiting, repos.tips(before)):
            paths = [f"{repo.top}/{path}" for path in commit.paths]
            if touched := [path for path in paths if self._sweeper.protected(path)]:
                self._sweeper.report(events.Commit(commit.id, touched[:20]))

    def _waiting_commits(self, folder: str) -> Iterator[str]:
        """Those that no ref leads to, and that going on with a rebase or a stash would apply."""
        if before := self._start.directories.get(folder):
            for name in snapshot.NAMING_COMMITS:
                known = set(before.texts.get(name, "").split())
                text = repos.contents(f"{folder}/{name}").decode("latin-1")
                for line in text.split("\n"):
                    words = (word for word in line.split()[:3] if word not in known)
                    yield from (word for word in words if re.fullmatch("[0-9a-fA-F]{4,64}", word))

    def _new_detached_heads(self, repo: Repo) -> Iterator[tuple[str, str]]:
        """A worktree made inside can hold commits that no branch reaches."""
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in os.listdir(f"{repo.common}/worktrees"):
                if (folder := f"{repo.common}/worktrees/{name}") not in self._known:
                    refs = repos.read_refs(Repo(folder, repo.common, None), self._git)
                    yield f"worktrees/{name}/HEAD", refs.get("HEAD", repos.SYMBOLIC)
