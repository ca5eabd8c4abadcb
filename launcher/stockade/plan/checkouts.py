"""Lets an agent remove a worktree of its own that an earlier run left.

A folder with a mount inside cannot be removed. So such a worktree gets none, and is watched and
swept as it was in the run that made it. That is done only if the sweep would take nothing from it.
"""

import os
import stat
from collections.abc import Iterator

from stockade.fs.paths import within
from stockade.git.repos import Repo
from stockade.plan.access import Rule
from stockade.plan.repos import Repositories
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind

_POINTERS = ("commondir", "gitdir")


def free(resolver: Resolver, repositories: Repositories) -> None:
    folders = {f"{resolver.places.workspace}/{n}" for n in resolver.policy.conventions.checkouts}
    for repo in list(repositories.found.values()):
        if repo.top and os.path.dirname(repo.top) in folders and repo.gitdir != repo.common:
            parts = (repo.top, repo.gitdir)
            paths = [path for path in resolver.rules.at if any(within(path, p) for p in parts)]
            rules = [rule for path in paths for rule in resolver.rules.at[path].values()]
            linked = any(within(link.path, p) for link in resolver.restricted_links for p in parts)
            others = (r for r in repositories.found.values() if r is not repo)
            nested = any(within(r.top or r.gitdir, p) for r in others for p in parts)
            if not (linked or nested) and _as_checked_out(repo, rules, repositories):
                del repositories.found[repo.gitdir]
                for path in paths:
                    del resolver.rules.at[path]


def _as_checked_out(repo: Repo, rules: list[Rule], repositories: Repositories) -> bool:
    if any(rule.kind is not Kind.GUARD for rule in rules):
        return False
    pointers = {f"{repo.top}/.git", *(f"{repo.gitdir}/{name}" for name in _POINTERS)}
    files = {path for rule in rules if rule.mode for path in _files(rule.path)} - pointers
    plain = all(stat.S_ISREG(os.lstat(path).st_mode) for path in files)
    return plain and set(repositories.committed(files)) == files


def _files(top: str) -> Iterator[str]:
    pending = [top]
    for path in pending:
        if os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK):
            pending += (f"{path}/{name}" for name in os.listdir(path))
        else:
            yield path
