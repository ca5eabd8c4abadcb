"""The rules that come from repositories: what git needs, and what the host's git would run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stockade.files import read_regular
from stockade.paths import enclosing, within
from stockade.plan.rules import Resolver
from stockade.policy.links import resolve
from stockade.policy.model import Kind, Origin
from stockade.workspace import git, index, repos
from stockade.workspace.guards import HOOKS_PATH
from stockade.workspace.history import History
from stockade.workspace.repos import Repo
from stockade.workspace.store import Store

REDIRECTS = ("commondir", "config.worktree")
_OWN_FILES = (*REDIRECTS, "config", "hooks", "gitdir")


class Repositories:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._state = resolver.state
        self.git = git.Git(resolver.hostile)
        self.found: dict[str, Repo] = {}
        self.configs: list[str] = []

    def grant_metadata(self) -> list[str]:
        """A linked worktree and a submodule keep theirs outside the workspace."""
        workspace, setting = self._resolver.places.workspace, self._resolver.policy.workspace
        repo = repos.at_top(workspace)
        if setting.value == "none" or not repo or within(repo.common, workspace):
            return []
        if not repos.vouched_for(repo, self.git) or within(self._resolver.places.home, repo.common):
            if not self._resolver.rules.verdict(repo.common).access.visible:
                self._resolver.warnings.append(
                    f"{workspace}/.git leads to {repo.common}, which does not point back, so it is "
                    "not granted; if it is this project's, grant it with --write"
                )
            return [repo.common]
        kind = Kind.READ if setting.value == "read-only" else Kind.WRITE
        self._resolver.grant(kind, resolve(repo.common), Origin("the workspace's git metadata"))
        return [repo.common]

    def protect(self, hooks: str | None) -> None:
        for path, what in self._host_reads(hooks):
            self._resolver.restrict(Kind.GUARD, path, Origin(what))
        rules = self._resolver.rules
        for repo in self.found.values():
            # Inside it looks abandoned, and `git worktree prune` would drop it.
            back = repos.pointer(f"{repo.gitdir}/gitdir")
            if back and not rules.verdict(os.path.realpath(back)).access.visible:
                self._resolver.restrict(Kind.GUARD, repo.gitdir, Origin("another worktree's"))

    def add(self, markers: Iterable[str]) -> None:
        for repo in filter(None, map(repos.from_marker, markers)):
            if repo.top or repo.gitdir not in self.found:
                self.found[repo.gitdir] = repo

    def _host_reads(self, hooks: str | None) -> Iterator[tuple[str, str]]:
        """Each path that the host's git reads or runs, and what it is."""
        for repo in self.found.values():
            marker = f"{repo.top}/.git"
            if repo.top and not os.path.isdir(marker):
                yield marker, "git's pointer to the repository"
            # By the names that git follows, so that links on the way are noticed too.
            named = repo.top and (repos.pointer(marker, "gitdir: ") or marker)
            for folder in filter(
                None, (named or repo.gitdir, repos.pointer(f"{repo.gitdir}/commondir"))
            ):
                yield from ((f"{folder}/{name}", "git's own files") for name in _OWN_FILES)
            configs = [f"{repo.common}/config", f"{repo.gitdir}/config.worktree"]
            folders = [hooks] if hooks else []
            for config in configs:  # grows by what each includes
                for key, value in self.settings(config)[0]:
                    path = os.path.expanduser(value or "")
                    if path and key == "core.hookspath":
                        folders.append(path)
                    elif path and git.INCLUDE.fullmatch(key) and len(configs) < 100:
                        configs.append(os.path.join(os.path.dirname(config), path))
                        yield configs[-1], f"included by {config}"
            self.configs += configs
            for folder in folders:
                yield os.path.join(repo.top or repo.gitdir, folder), HOOKS_PATH

    def settings(self, config: str) -> tuple[list[git.Entry], bool]:
        """The entries without credentials, if any matter, and whether some were dropped."""
        content = repos.contents(config)
        if not git.worth_reading(content):
            return [], False

        def scrub() -> tuple[list[git.Entry], bool]:
            entries = self.git.entries(content)
            clean = git.without_credentials(entries or ())
            # What git rejects is no config, but some file that an include names.
            return clean, clean != entries if entries is not None else not self.git.installed

        return self._state.cached((content, self.git.installed), scrub)

    def redirects(self) -> list[str]:
        paths = (f"{part}/{n}" for r in self.found.values() for part in r[:2] for n in REDIRECTS)
        return [path for path in dict.fromkeys(paths) if not os.path.lexists(path)]

    def _by_repo(self, paths: Iterable[str]) -> Iterator[tuple[Repo, list[str]]]:
        tops = {repo.top: repo for repo in self.found.values() if repo.top}
        groups: dict[str, list[str]] = {}
        for path in paths:
            if top := enclosing(os.path.dirname(path), tops):
                groups.setdefault(top, []).append(path)
        return ((tops[t], group) for t, group in groups.items() if index.may_track(tops[t], group))

    def committed(self, paths: Iterable[str]) -> Iterator[str]:
        """The files whose very bytes are in HEAD, where anyone inside can read them anyway."""
        for repo, group in self._by_repo(paths):
            head = repos.head_commit(repos.read_refs(repo, self.git))
            history = History(Store(repo, self.git, self._state), {head} if head else set(), 1)
            for path in group:
                with suppress(OSError):
                    content = read_regular(path, repos.MAX_FILE)
                    if history.has(path.removeprefix(f"{repo.top}/"), content):
                        yield path

    def tracked(self, hidden: Iterable[str]) -> dict[Repo, list[str]]:
        found, rules = {}, self._resolver.rules
        for repo, group in self._by_repo(hidden):
            names = index.tracked(Store(repo, self.git, self._state), set(group))
            if masked := [n for n in names if not rules.verdict(f"{repo.top}/{n}").access.visible]:
                found[repo] = masked
                more = f" and {len(masked) - 1} more" if masked[1:] else ""
                self._resolver.warnings.append(
                    f"{repo.top}/{masked[0]}{more}: hidden, but tracked by git, so what was "
                    "committed or staged can still be read from its history"
                )
        return found
