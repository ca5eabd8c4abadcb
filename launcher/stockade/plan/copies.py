"""Chooses the built-in protected folders and files of which the sandbox gets a private copy.

A read-only mount would leave a checkout or a rebase half done, and would stop hook managers.
"""

import os
import stat
from collections.abc import Collection, Iterator
from itertools import islice

from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.git import tracking
from stockade.git.store import Store
from stockade.plan.access import Access, Rule
from stockade.plan.model import Mount, Type
from stockade.plan.repos import Repositories
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin
from stockade.policy.sources import BASE
from stockade.state.baseline import HOOKS_PATH, Repo
from stockade.state.copies import FILE, FOLDER, KEEP, MAX_FILE, Copy

MAX_FILES, MAX_BYTES = 2000, 64 * 1024 * 1024  # a larger folder stays read-only
MAX_SINGLE_FILES = 100
_CHECKOUTS = Origin("an agent's worktrees")


class Copies:
    """Made once every other rule is there."""

    def __init__(self, resolver: Resolver, repositories: Repositories) -> None:
        self._resolver, self._rules = resolver, resolver.rules
        self._policy, self._workspace = resolver.policy, resolver.places.workspace
        self._repositories = repositories
        self._review = self._policy.workspace.value == "review"
        self._needed: list[str] = []
        self._small: set[str] = set()  # a later rule can only leave less of one to copy
        self._make_room_for_agents()
        chosen = [rule for rule in self._rules.of(Kind.GUARD) if self._built_in(rule)]
        folders = {folder: rule.origin for rule in chosen if (folder := self._folder(rule))}
        self._folders = {
            folder: origin
            for folder, origin in folders.items()
            if not self._review and not self._below(folder, folders)
            if self._may_copy(folder)
        }
        # A review's overlay holds every write, so there the read-only mounts are simply left out.
        self._lifted = {
            rule.path for rule in chosen if self._review or self._below(rule.path, self._folders)
        }
        self._kept = [f"{folder}/{KEEP}" for folder in self._folders if self._in_tree(folder)]
        self.ignored = [KEEP] * bool(self._kept) + sorted(self._checkouts() & {*self._needed})

    def _below(self, path: str, folders: Collection[str]) -> bool:
        """Is it in one of these, with no folder of the host's own mounted in between?"""
        opened = (rule.path for rule in self._rules.of(Kind.UNPROTECT, Kind.WRITE))
        return enclosing(os.path.dirname(path), {*folders, *opened}) in folders

    def _in_tree(self, folder: str) -> bool:
        return not any(within(folder, repo.common) for repo in self._repositories.found.values())

    def _writable(self, path: str) -> bool:
        return self._rules.verdict(path).access is Access.WRITE

    def _make_room_for_agents(self) -> None:
        """A mount needs its folder, so some are made for the run."""
        top = self._workspace
        if self._policy.workspace.value == "none" or not self._writable(top):
            return
        direct = not self._review and os.access(top, os.W_OK) and os.stat(top).st_uid == os.getuid()
        for agent in self._policy.agents if direct else ():
            for path in (f"{top}/{name}" for name in agent.project_folders):
                if not (found := resolve(path)).links and (found.folder or not found.mode):
                    self._needed += [path] * (found.folder or self._writable(path))
        for path in self._needed:
            if not resolve(path).mode:
                self._rules.add(Rule(Kind.GUARD, path, Origin(BASE), stat.S_IFDIR))
        for path in (f"{top}/{name}" for name in self._policy.conventions.checkouts):
            found, parent = resolve(path), os.path.dirname(path)
            if found.links or found.closed or (found.mode and not found.folder):
                continue
            if parent in self._needed and self._may_copy(parent):
                self._needed.append(path)
            if path in self._needed or found.folder or self._review:
                mode = stat.S_IFDIR if path in self._needed else found.mode
                self._rules.add(Rule(Kind.UNPROTECT, path, _CHECKOUTS, mode))

    def _built_in(self, rule: Rule) -> bool:
        """Is it read-only by a built-in rule alone, in a folder that the sandbox can write?"""
        hooks = any(rule.path == f"{r.common}/hooks" for r in self._repositories.found.values())
        named = rule.origin.source in (BASE, HOOKS_PATH) and within(rule.path, self._workspace)
        return (
            bool(rule.mode)
            and (hooks or named)
            and self._writable(os.path.dirname(rule.path))
            and self._rules.verdict(rule.path).rule is rule
            and not self._holds_protection(rule.path)
        )

    def _holds_protection(self, path: str) -> bool:
        """The user's own `protect`, and the profiles in use, are never writable."""
        kept = (*(rule.path for rule in self._rules.of(Kind.PROTECT)), *self._policy.files)
        return any(within(each, path) for each in kept)

    def _folder(self, rule: Rule) -> str | None:
        """A file of an editor's own folder, such as .vscode, is copied with that folder."""
        if stat.S_ISDIR(rule.mode):
            return rule.path
        parent = os.path.dirname(rule.path)
        patterns = (each.pattern for each in self._policy.paths if each.kind is Kind.GUARD)
        return parent if (os.path.basename(parent),) in (each[1:-1] for each in patterns) else None

    def _may_copy(self, folder: str) -> bool:
        if self._holds_protection(folder) or not self._writable(os.path.dirname(folder)):
            return False
        if not (found := resolve(folder)).mode:
            return folder in self._needed
        inner = (r.gitdir for r in self._repositories.found.values() if within(r.gitdir, folder))
        if not all(enclosing(each, self._checkouts()) for each in inner):
            return False
        if not found.folder or not os.access(folder, os.R_OK | os.X_OK):
            return False
        files = size = 0
        for entry in () if folder in self._small else self._entries(folder):
            files, size = files + 1, size + entry.stat(follow_symlinks=False).st_size
            if files > MAX_FILES or size > MAX_BYTES or not _readable(entry):
                return False
        self._small.add(folder)
        return True

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        pending = [folder] * os.path.isdir(folder)  # a sandbox can nest folders past any recursion
        while pending:
            shown = self._rules.verdict(parent := pending.pop()).access.visible
            for entry in list(os.scandir(parent)):
                own = entry.path in self._rules.at and self._rules.verdict(entry.path)
                if (own.access.visible if own else shown) or entry.is_symlink():
                    yield entry
                    is_folder = entry.is_dir(follow_symlinks=False)
                    pending += [entry.path] * (is_folder and not self._stays_the_hosts(entry.path))

    def _checkouts(self) -> set[str]:
        return {f"{self._workspace}/{name}" for name in self._policy.conventions.checkouts}

    def _is_bulk(self, folder: str) -> bool:
        return os.path.basename(folder) in self._policy.conventions.dependency_folders

    def _stays_the_hosts(self, folder: str) -> bool:
        return self._is_bulk(folder) or (folder in self._rules.at and self._writable(folder))

    def mounts(self, tracked: dict[Repo, list[str]]) -> Iterator[Mount]:
        """Adds the single files to `tracked`, since git has to pass over what it cannot replace."""
        for folder, origin in self._folders.items():
            yield Mount(Type.BIND, folder, origin, self._store(folder).files, writable=True)
            for entry in self._entries(folder):
                if entry.is_dir(follow_symlinks=False) and self._is_bulk(entry.path):
                    yield Mount(Type.BIND, entry.path, origin, entry.path)
        files = {} if self._review else dict(islice(self._single_files(), MAX_SINGLE_FILES))
        tops = {repo.top: repo for repo in self._repositories.found.values() if repo.top}
        for top, repo in tops.items():
            group = {path for path in files if enclosing(path, tops) == top}
            if self._writable(repo.gitdir) and tracking.may_track(repo, group):
                store = Store(repo, self._repositories.git, self._resolver.state)
                for name in tracking.tracked(store, group):
                    tracked.setdefault(repo, []).append(name)
                    if (path := f"{top}/{name}") in files:
                        source = self._resolver.copy(FILE, path).files
                        yield Mount(Type.BIND, path, files[path], source, folder=False)

    def _single_files(self) -> Iterator[tuple[str, Origin]]:
        for rule in self._rules.of(Kind.GUARD):
            path = rule.path
            if stat.S_ISREG(rule.mode) and self._rules.verdict(path).access is Access.READ:
                exposed = self._writable(os.path.dirname(path)) and self._in_tree(path)
                if exposed and not self._below(path, self._folders) and os.access(path, os.R_OK):
                    yield from [(path, rule.origin)] * (os.lstat(path).st_size <= MAX_FILE)

    def lifted(self, mounts: Collection[Mount]) -> set[str]:
        """The read-only mounts that a copy, or a review's overlay, takes the place of."""
        layered = {m.target for m in mounts if m.type is Type.OVERLAY}
        lifted = {path for path in self._lifted if not self._review or enclosing(path, layered)}
        if self._review:
            lifted |= {path for path in self._checkouts() if os.path.dirname(path) in lifted}
            lifted |= {path for path in self._pointers() if enclosing(path, layered)}
        return lifted

    def _pointers(self) -> Iterator[str]:
        """The files that tie a submodule or an inner worktree to its repository, and so pin it."""
        for repo in self._repositories.found.values():
            if repo.top and within(os.path.dirname(repo.top), self._workspace):
                own = ("commondir", "gitdir") if repo.gitdir != repo.common else ()
                for path in (f"{repo.top}/.git", *(f"{repo.gitdir}/{name}" for name in own)):
                    rule = self._rules.verdict(path).rule
                    guarded = rule and (rule.kind, rule.path) == (Kind.GUARD, path)
                    if guarded and rule and stat.S_ISREG(rule.mode):
                        yield from [path] * self._writable(os.path.dirname(path))

    def _store(self, folder: str) -> Copy:
        # A copy that was made under a laxer policy may hold what this one hides.
        hidden = (p for p in self._rules.at if within(p, folder))
        hidden = (p for p in hidden if self._rules.verdict(p).access is Access.HIDDEN)
        return self._resolver.copy(FOLDER, folder, *sorted(hidden))

    def describe(self, mounts: tuple[Mount, ...]) -> None:
        """Tell each folder's copy what its mirror has to know."""
        conventions = self._policy.conventions
        denials = [r for r in self._policy.paths if r.kind in (Kind.DENY, Kind.SECRET)]
        local = [f"{self._workspace}/{name}" for name in conventions.local_settings]
        for number, copy in enumerate(self._resolver.copies):
            if copy.kind != FOLDER:
                continue
            prefix = f"{copy.path}/"
            points = {m.target: m.folder for m in mounts if not m.buried}
            points |= dict.fromkeys(self._kept, True)
            self._resolver.copies[number] = copy._replace(
                points={
                    p.removeprefix(prefix): v for p, v in points.items() if p.startswith(prefix)
                },
                hidden=tuple(
                    (r.kind.value, r.base, r.pattern)
                    for r in denials
                    if r.pattern or within(r.base, copy.path)
                ),
                spared=conventions.template_endings,
                local=tuple(p.removeprefix(prefix) for p in local if p.startswith(prefix)),
                needed=tuple(p for p in self._needed if within(p, copy.path)),
            )


def _readable(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() or os.access(entry.path, os.R_OK | os.X_OK * entry.is_dir())
