"""What no mount can prevent, and so is watched for while the command runs."""

import os
from collections.abc import Iterable

from stockade.fs.paths import lineage
from stockade.git.repos import Repo
from stockade.plan.access import Access
from stockade.plan.model import Mount, Type, Watch
from stockade.plan.repos import Repositories
from stockade.plan.rules import Resolver
from stockade.plan.walk import Found
from stockade.policy.model import Kind, PathRule
from stockade.state.baseline import Baseline
from stockade.workspace.protect.guards import MARKERS

_PROTECTING = (Kind.PROTECT, Kind.GUARD)


def build(
    resolver: Resolver,
    patterns: Iterable[PathRule],
    found: Found,
    repositories: Repositories,
    mounts: Iterable[Mount],
    tracked: dict[Repo, list[str]],
) -> Watch:
    rules = resolver.rules

    def exposed(path: str) -> bool:
        """Could the sandbox make or replace this name?"""
        return rules.verdict(os.path.dirname(path)).access is Access.WRITE

    literals = {
        rule.path: str(rule.origin)
        for rule in rules.of(*_PROTECTING)
        if exposed(rule.path) and rules.verdict(rule.path).access is not Access.WRITE
    }
    links = {link.path: link.text for link in resolver.restricted_links if exposed(link.path)}
    baseline = Baseline(
        patterns=[rule for rule in patterns if rule.kind in _PROTECTING],
        dependency_folders=list(resolver.policy.conventions.dependency_folders),
        literals=literals,
        unprotected=[rule.path for rule in rules.of(Kind.UNPROTECT)],
        redirects=[path for path in repositories.host.redirects() if path in literals],
        zones={m.target: m.direct for m in mounts if not m.buried and m.type is not Type.LINK},
        links=links,
        repos=[repo for repo in repositories.found.values() if exposed(f"{repo.gitdir}/HEAD")],
        copies=tuple(resolver.copies),
        hook_paths=tuple(repositories.host.hook_paths),
        runs_next={
            path: why
            for path, why in repositories.host.runs_next.items()
            if rules.verdict(os.path.realpath(path)).access is Access.WRITE
        },
    )
    parents = {step for path in (*literals, *links) for step in lineage(os.path.dirname(path))}
    folders = [*found.folders, *parents.difference(found.folders)]
    markers = [path for rule, path in found.matches if rule in MARKERS]
    matches = [p for rule, p in found.matches if rule.kind in _PROTECTING and rule not in MARKERS]
    return Watch(baseline, folders, tracked, markers, matches, found.began)
