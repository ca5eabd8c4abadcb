"""The mounts that give a sandbox its git configs, none of which has a credential."""

import os
import stat
from collections.abc import Iterable, Iterator

from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.git import read_only
from stockade.git.settings import ignore_line
from stockade.linux import lease
from stockade.plan.access import GRANTS, Access
from stockade.plan.gitsettings import GitSettings
from stockade.plan.model import Mount, Type
from stockade.plan.repos import Repositories
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin
from stockade.state.copies import CONFIG

_COPIES = "/run/stockade/git"


class GitFiles:
    """The files that are mounted for the sandbox's git."""

    def __init__(self, resolver: Resolver, repositories: Repositories) -> None:
        self._resolver = resolver
        self._places = resolver.places
        self._rules = resolver.rules
        self._host = repositories.host
        self.settings = GitSettings(resolver, repositories.host)

    def private(self, run: str) -> list[Mount]:
        """For each config that only Stockade's own rule keeps read-only, a link to a copy of it."""
        origin = Origin("a private copy of a git config")
        mounts: list[Mount] = []
        review = self._resolver.policy.workspace.value == "review"
        for path in dict.fromkeys(self._configs()):
            rule, found = self._rules.verdict(path).rule, resolve(path)
            wanted = (
                rule is not None
                and (rule.kind, rule.path) == (Kind.GUARD, path)
                and self._rules.verdict(os.path.dirname(path)).access is Access.WRITE
                and not any(kind in self._rules.at[path] for kind in GRANTS)
            )
            to_be_made = not found.mode and path.endswith(".worktree") and not review
            usable = (stat.S_ISREG(found.mode) or to_be_made) and not found.links
            if wanted and usable and self._host.git.installed:
                copy = self._resolver.copy(CONFIG, path)
                name = os.path.basename(copy.store)
                if review:  # a later run must not pass on what a review wrote
                    store = self._resolver.state.join("runs", run, "copies", name)
                    self._resolver.copies[-1] = copy = copy._replace(store=store)
                self._host.private.add(path)
                link = Mount(Type.REDIRECT, path, origin, f"{_COPIES}/{name}/config", folder=False)
                mounts += (
                    Mount(Type.BIND, f"{_COPIES}/{name}", origin, copy.files, writable=True),
                    # As on a mask, content says that what lies beneath must not even be read.
                    link._replace(content=b"" if self._host.settings(path).scrubbed else None),
                )
        return mounts

    def _configs(self) -> Iterator[str]:
        """Not those among another repository's files, where git would commit the link."""
        found = self._host.found.values()
        tops = {repo.top: repo for repo in found if repo.top}
        for repo in found:
            top = enclosing(repo.common, tops)
            if "/.git/" in f"{repo.common}/" or not top or tops[top].common == repo.common:
                yield from (f"{repo.common}/config", f"{repo.gitdir}/config.worktree")

    def scrubbed(self) -> Iterator[Mount]:
        """A copy without credentials for each config that has any, unless it is granted by name."""
        origin = Origin("a git config, without its credentials")
        for path, content in self._host.scrubbed(lambda p: self._rules.verdict(p).access.visible):
            granted = any(kind in self._rules.at.get(path, ()) for kind in GRANTS)
            if not granted and path not in self._host.private:
                yield Mount(Type.FILE, path, origin, folder=False, content=content)

    def own(self, hidden: list[str]) -> list[Mount]:
        """The system-level config inside, which the private home and a repository can override."""
        # Without these lines `git add -A` would stage a mask, or stop at an unreadable one.
        ignored = b"".join(ignore_line(p.removeprefix(self._places.workspace)) for p in hidden)
        origin = Origin("git's settings inside")
        fixed = [
            rule.path
            for rule in self._rules.of(Kind.GUARD, Kind.PROTECT)
            if stat.S_ISREG(rule.mode) and within(rule.path, self._places.workspace)
            if "/.git/" not in f"{rule.path}/"
        ]
        attributes = read_only.attributes(fixed, self._protected_folders())
        guarded = (rule.path for rule in self._rules.of(Kind.GUARD, Kind.PROTECT) if rule.mode)
        # A guest's files are opened in a way that a lease would fail, and not delay.
        beside_init = self._resolver.policy.isolation.value == "namespaces"
        waits = beside_init and self._in_gits_way([*filter(os.path.isabs, hidden), *guarded])
        if waits and (why := lease.unavailable()):
            waits, warning = False, f"git may stop half-way at a protected file, since {why}"
            self._resolver.warnings.append(warning)
        if waits and fixed and self._resolver.policy.workspace.value != "review":
            from stockade.git import cleaning

            names = (path.removeprefix(self._places.workspace) for path in fixed)
            ignored += cleaning.ending(map(ignore_line, names))
        return [
            Mount(Type.FILE, path, origin, folder=False, content=content)
            for path, content in self.settings.files(ignored, attributes, waits).items()
        ]

    def _protected_folders(self) -> Iterator[str]:
        """The user's own, each from the top of its working tree."""
        workspace = self._places.workspace
        tops = {repo.top for repo in self._host.found.values() if repo.top}
        for rule in self._rules.of(Kind.PROTECT):
            if stat.S_ISDIR(rule.mode) and within(rule.path, workspace):
                yield rule.path.removeprefix(enclosing(rule.path, tops) or workspace)

    def _in_gits_way(self, paths: Iterable[str]) -> bool:
        """Is any of them in a working tree, or does one tie a worktree to its repository?"""
        repos = self._host.found.values()
        tops = {repo.top for repo in repos if repo.top}
        linked = any(repo.gitdir != repo.common for repo in repos)
        return linked or any(tops and "/.git/" not in p and enclosing(p, tops) for p in paths)
