"""The rules that come from repositories: what git needs, and what the host's git would run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.git import command, repos, tracking
from stockade.git.history import History
from stockade.git.repos import Repo
from stockade.git.settings import HostGit
from stockade.git.store import Store
from stockade.plan.access import Access
from stockade.plan.gitlayout import missing_grants
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin


class Repositories:
    """The repositories in the granted folders, and the rules that follow from them."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._state = resolver.state
        self.git = command.Git(resolver.untrusted.program)
        self.host = HostGit(
            self.git, self._state, resolver.places, self._writable, resolver.warnings
        )
        self.found = self.host.found

    def grant_metadata(self) -> list[str]:
        """A linked worktree and a submodule keep theirs outside the workspace."""
        workspace, setting = self._resolver.places.workspace, self._resolver.policy.workspace
        repo = repos.at_top(workspace)
        if setting.value == "none" or not repo or within(repo.common, workspace):
            return []
        if not repos.vouched_for(repo, self.git) or within(self._resolver.places.home, repo.common):
            return [repo.common]
        kind = Kind.READ if setting.value == "read-only" else Kind.WRITE
        self._resolver.grant(kind, resolve(repo.common), Origin("the workspace's git metadata"))
        return [repo.common]

    def protect(self) -> None:
        for path, what in list(self.host.reads()):
            self._resolver.restrict(Kind.GUARD, path, Origin(what))
        rules = self._resolver.rules
        for repo in self.found.values():
            # Inside it looks abandoned, and `git worktree prune` would drop it.
            back = repos.worktree_marker(repo)
            if back and not rules.verdict(os.path.realpath(back)).access.visible:
                self._resolver.restrict(Kind.GUARD, repo.gitdir, Origin("another worktree's"))
        if self._resolver.policy.workspace.value != "none":
            self._resolver.warnings += missing_grants(
                self._resolver, self.found.values(), self.host.configs, self.git
            )

    def add(self, markers: Iterable[str]) -> None:
        for repo in filter(None, map(repos.from_marker, markers)):
            if repo.top or repo.gitdir not in self.found:
                self.found[repo.gitdir] = repo

    def _writable(self, path: str) -> bool:
        return self._resolver.rules.verdict(resolve(path).path).access is Access.WRITE

    def _by_repo(self, paths: Iterable[str]) -> Iterator[tuple[Repo, list[str]]]:
        tops = {repo.top: repo for repo in self.found.values() if repo.top}
        groups: dict[str, list[str]] = {}
        for path in paths:
            if top := enclosing(os.path.dirname(path), tops):
                groups.setdefault(top, []).append(path)
        return (
            (tops[t], group) for t, group in groups.items() if tracking.may_track(tops[t], group)
        )

    def committed(self, paths: Iterable[str]) -> Iterator[str]:
        """The files whose very bytes are in HEAD, where anyone inside can read them anyway."""
        for repo, group in self._by_repo(paths):
            head = repos.head_commit(repos.read_refs(repo, self.git))
            history = History(Store(repo, self.git, self._state), {head} if head else set(), 1)
            yield from (f"{repo.top}/{name}" for name in history.among(_contents(repo, group)))
            if history.failure:
                self._resolver.warnings.append(
                    f"{group[0]} stays hidden even if it is committed: {history.failure}"
                )

    def tracked(self, hidden: Iterable[str]) -> dict[Repo, list[str]]:
        found, rules = {}, self._resolver.rules
        for repo, group in self._by_repo(hidden):
            names = tracking.tracked(Store(repo, self.git, self._state), set(group))
            if masked := [n for n in names if not rules.verdict(f"{repo.top}/{n}").access.visible]:
                found[repo] = masked
                more = f" and {len(masked) - 1} more" if masked[1:] else ""
                self._resolver.warnings.append(
                    f"{repo.top}/{masked[0]}{more}: hidden, but tracked by git, so what was "
                    "committed or staged can still be read from its history"
                )
        return found


def _contents(repo: Repo, paths: list[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        with suppress(OSError):  # it stays hidden, and `tracked` says so
            yield path.removeprefix(f"{repo.top}/"), read_regular(path, repos.MAX_FILE)
