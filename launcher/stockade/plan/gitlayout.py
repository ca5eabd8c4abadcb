"""Warnings that name the grant which a repository's layout needs and does not have.

Nothing at the far end of these pointers points back, so none of them can grant by itself.
"""

import os
from collections.abc import Iterable, Iterator

from stockade.fs.paths import lineage, within
from stockade.git import repos
from stockade.git.command import Git
from stockade.git.repos import Repo
from stockade.plan.environment import Environment
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind


def missing_grants(
    resolver: Resolver, found: Iterable[Repo], configs: Iterable[str], git: Git
) -> Iterator[str]:
    """`configs` are the repositories' own, with all that they include."""
    workspace = resolver.places.workspace

    forbids = resolver.policy.managed.forbids

    def absent(path: str) -> bool:
        """What a rule hides is not missing."""
        access, rule, _ = resolver.rules.verdict(real := os.path.realpath(path))
        hidden = rule and rule.kind in (Kind.DENY, Kind.SECRET)
        return not access.visible and not hidden and os.path.exists(real)

    def grant(flag: str, path: str) -> str:
        real, locked = os.path.realpath(path), forbids(f"filesystem.{flag[2:]}")
        import shlex

        return f"{real} ({locked})" if locked else f"{flag} {shlex.quote(real)}"

    here = [repo for repo in found if within(repo.top or repo.gitdir, workspace)]
    for repo in here:
        if repo.top and absent(repo.common):
            why = "does not point back, so it " * (repo.top == workspace)
            yield (
                f"{repo.top}/.git leads to {repo.common}, which {why}is not granted; "
                f"if it is this project's, add {grant('--write', repo.common)}"
            )
            continue
        for store in filter(absent, repos.alternates(repo)):
            yield f"{repo.top or repo.gitdir} borrows objects: git needs {grant('--read', store)}"
        if repo.top == workspace and (tree := repos.named_worktree(repo, git)) and absent(tree):
            yield f"{workspace} has its files elsewhere: git needs {grant('--write', tree)}"
    folders = {folder for repo in here for folder in repo[:2]}
    for path in configs:
        if os.path.dirname(path) not in folders and absent(path):
            yield f"a repository's config includes another: git needs {grant('--read', path)}"
    environment = Environment(resolver.policy, (), {})
    for name in ("GIT_DIR", "GIT_WORK_TREE"):
        if value := resolver.host.environ.get(name):
            path = os.path.realpath(value)
            usual = any(repo.top == workspace and path in (repo.gitdir, repo.top) for repo in here)
            needs = [grant("--write", path)] if absent(path) else []
            locked = forbids("env.pass")
            passing = f"the variable ({locked})" if locked else f"--env {name}"
            needs += [passing] * (environment.decide(name).verdict == "absent")
            if needs and not usual:
                yield f"{name} is set: for git to follow it inside, add {' '.join(needs)}"
    if not any(workspace in (repo.top, repo.gitdir) for repo in here):
        above = (f for f in lineage(workspace) if not within(resolver.places.home, f))
        if (repo_above := next(filter(None, map(repos.at_top, above)), None)) and repo_above.top:
            needs = [grant("--write", repo_above.top)] if absent(repo_above.top) else []
            if not within(repo_above.common, repo_above.top) and absent(repo_above.common):
                needs.append(grant("--write", repo_above.common))
            if needs:
                yield f"{workspace} is part of a larger repository: git needs {' '.join(needs)}"
