"""Says which paths a run's baseline protects, and by which rule."""

import os
from collections.abc import Callable, Iterable

from stockade.fs.paths import enclosing, lineage
from stockade.policy.model import ANY_DEPTH, Kind, Origin, PathRule
from stockade.policy.patterns import Patterns, States
from stockade.state.baseline import Baseline

# One of these is in or beside every repository.
MARKERS = tuple(
    PathRule(Kind.GUARD, "", (ANY_DEPTH, name), Origin("a repository")) for name in (".git", "HEAD")
)


def _builtin(rule: PathRule) -> bool:
    return rule.kind is Kind.GUARD


class Guards:
    """A baseline's rules, as they apply below the roots where the sandbox writes."""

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
