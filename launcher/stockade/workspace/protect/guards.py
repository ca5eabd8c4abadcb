"""Which paths are protected, as plain data that outlives a crash, and the questions asked of it."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from stockade.fs.paths import enclosing, lineage
from stockade.git.repos import Repo
from stockade.policy.model import ANY_DEPTH, Kind, Origin, PathRule
from stockade.policy.patterns import Patterns, States

HOOKS_PATH = "git's core.hooksPath"
# One of these is in or beside every repository.
MARKERS = tuple(
    PathRule(Kind.GUARD, "", (ANY_DEPTH, name), Origin("a repository")) for name in (".git", "HEAD")
)


class Baseline(NamedTuple):
    """How things stood when the run began."""

    patterns: list[PathRule]
    dependency_folders: list[str]
    literals: dict[str, str]  # a protected path, and its rule
    unprotected: list[str]
    redirects: list[str]  # absent files that would point an existing repository elsewhere
    zones: dict[str, bool]  # each mount, and whether the sandbox writes the host's files there
    links: dict[str, str]  # protected links, which no mount can hold in place
    repos: list[Repo]
    hook_paths: tuple[str, ...] = ()  # each relative core.hooksPath of the user's own configs
    runs_next: dict[str, str] = {}  # noqa: RUF012  # writable files that git would run, and why

    def git_directories(self) -> set[str]:
        return {folder for repo in self.repos for folder in repo[:2]}

    def hook_folders(self) -> set[str]:
        """Each core.hooksPath that lies in a working tree, relative to it."""
        return {*self.hook_paths} | {
            path.removeprefix(f"{top}/")
            for path, rule in self.literals.items()
            if rule == HOOKS_PATH and (top := enclosing(path, {r.top or "" for r in self.repos}))
        }

    def to_json(self) -> dict[str, Any]:
        patterns = [[r.kind.value, r.base, r.pattern, str(r.origin)] for r in self.patterns]
        return self._asdict() | {"patterns": patterns}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Baseline":
        patterns = [PathRule(Kind(k), b, tuple(p), Origin(o)) for k, b, p, o in data["patterns"]]
        return cls(**data)._replace(patterns=patterns, repos=[Repo(*r) for r in data["repos"]])


def _builtin(rule: PathRule) -> bool:
    return rule.kind is Kind.GUARD


class Guards:
    def __init__(self, baseline: Baseline, roots: Iterable[str]) -> None:
        self.baseline = baseline
        self.roots = sorted(roots)
        self._patterns = Patterns([*baseline.patterns, *MARKERS], baseline.dependency_folders)
        self._waypoints = {
            folder for path in (*baseline.literals, *baseline.links) for folder in lineage(path)
        }
        self._folders: dict[str, tuple[States, PathRule | None]] = {}

    def _at(self, path: str) -> tuple[States, PathRule | None]:
        """The states below a path, and the pattern that protects it or one of its parents."""
        if len(self._folders) > 100_000:
            self._folders.clear()
        states: States = frozenset()
        rule, unknown = None, []
        for step in lineage(path):
            if step in self._folders:
                states, rule = self._folders[step]
                break
            unknown.append(step)
        for step in reversed(unknown):
            ended, states = self._patterns.step(states, *os.path.split(step))
            rules = [r for r in (rule, *ended) if r and r not in MARKERS]
            lifted = step in self.baseline.unprotected
            rules = [r for r in rules if r.kind is Kind.PROTECT or not lifted]
            # Where a writable mount begins, the plan has let a deeper grant win.
            rule = None if step in self.roots else min(rules, key=_builtin, default=None)
            states |= self._patterns.starting_at(step)
            if step in self.roots:
                states |= self._patterns.entering(step)[1]
            self._folders[step] = states, rule
        return states, rule

    def rule_for(self, path: str, *, link: bool = False) -> str | None:
        """Why a path is protected. A link is, too, where it would stand for a protected folder."""
        root = enclosing(path, self.roots) or "/"
        if len(literal := enclosing(path, self.baseline.literals) or "") > len(root):
            return self.baseline.literals[literal]
        if path in self.baseline.unprotected:
            link = False
        elif len(enclosing(path, self.baseline.links) or "") > len(root):
            return "in place of a protected link"
        rule = self._at(path)[1]
        if link and not rule:
            if path in self._waypoints:
                return "a link in place of a protected path's folder"
            folder, name = os.path.split(path)
            rule = next((r for r, _ in self._patterns.unfinished(self._at(folder)[0], name)), None)
        return str(rule.origin) if rule else None

    def worth_entering(self, folder: str) -> bool:
        return bool(self._at(folder)[0] or folder in self._waypoints or self.rule_for(folder))

    def notable_in(self, folder: str) -> Callable[[str], object]:
        """A quick test that is false only for names in the folder that cannot be protected."""
        if self.rule_for(folder) or folder in self._waypoints:
            return bool
        return self._patterns.view(self._at(folder)[0])[0]
