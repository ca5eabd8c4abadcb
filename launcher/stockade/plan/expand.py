"""Expands patterns into rules, and restricts what the walk comes across."""

import os
import stat
from collections import Counter

from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.plan.access import GRANTS, Access
from stockade.plan.repos import Repositories
from stockade.plan.rules import CLOSED, Resolver
from stockade.plan.walk import Found, entries, walk
from stockade.policy.model import RESTRICTIONS, Kind, Origin, PathRule
from stockade.policy.patterns import Patterns
from stockade.workspace.protect.guards import MARKERS

MAX_MATCHES = 30_000
MAX_GRANTED = 1500
_LARGE_FOLDER = 100
_HOST_SOCKET = Origin("a socket, pipe or device of the host")


class Expansion:
    """The patterns of one policy, and the walk that finds their matches."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._rules = resolver.rules
        self._conventions = resolver.policy.conventions
        self._visible: dict[str, bool] = {}
        self._anchors = {r: self._anchored(r) for r in resolver.written(*Kind, patterns=True)}
        self.written = [rule for rule in self._anchors.values() if rule]
        self._spelling = None
        if any(entry.rule.kind in RESTRICTIONS for entry in resolver.policy.entries):
            from stockade.plan.spelling import Spelling

            self._spelling = Spelling(resolver)
        sought = [*self.written, *MARKERS, *(self._spelling.lookalikes if self._spelling else ())]
        self._patterns = Patterns(sought, self._conventions.dependency_folders)

    def _anchored(self, rule: PathRule) -> PathRule | None:
        if not rule.base:
            return rule
        if rule.kind in GRANTS:
            base = self._resolver.untrusted.follow(rule.base, rule.origin)
            self._resolver.links += base.links
        else:
            base = self._resolver.note_links(resolve(rule.base))
        if base.closed:
            self._resolver.add(Kind.DENY, base, CLOSED)
            return None
        return rule._replace(base=base.path)

    def apply(self, repositories: Repositories) -> Found:
        granted = [rule.path for rule in self._rules.of(*GRANTS) if stat.S_ISDIR(rule.mode)]
        found = walk(self._patterns, [*granted, *self._resolver.carried], self._reachable)
        self._search_tools(found)
        repositories.add(path for rule, path in found.matches if rule in MARKERS)
        matches = [(rule, path) for rule, path in found.matches if rule not in MARKERS]
        lookalikes = [match for match in matches if match[0].kind is Kind.LOOKALIKE]
        matches = self._by_folder([m for m in matches if m[0].kind is not Kind.LOOKALIKE])
        matched = {None, *(rule for rule, _ in matches)}  # what a closed folder holds is unknown
        self._resolver.unmatched.update(r for r, at in self._anchors.items() if at not in matched)
        grants = [(rule, path) for rule, path in matches if rule.kind in GRANTS]
        _check_count(grants, MAX_GRANTED, "patterns that grant")
        _check_count(matches, MAX_MATCHES, "all patterns")
        self._grant(grants)
        for grant in self._rules.of(*GRANTS):
            # `--write ~/.claude` meets a protected name that no walk from there would see.
            if grant.path != self._resolver.places.workspace:
                above = self._patterns.entering(grant.path)[0]
                matches += (m for m in above if m[0].kind is Kind.GUARD and m[0] not in MARKERS)
        secrets = [path for rule, path in matches if rule.kind is Kind.SECRET]
        spared = set(filter(self._harmless, secrets))
        spared.update(repositories.committed(set(secrets) - spared))
        for rule, path in matches:
            if rule.kind not in GRANTS and not (rule.kind is Kind.SECRET and path in spared):
                self._resolver.restrict(rule.kind, path, rule.origin)
        self._hide_the_rest(found)
        if self._spelling:
            self._spelling.check(lookalikes)
        return found

    def _by_folder(self, matches: list[tuple[PathRule, str]]) -> list[tuple[PathRule, str]]:
        """A large folder in which a restriction matches every name takes their place."""
        counts = Counter(
            (rule, os.path.dirname(path))
            for rule, path in matches
            if rule.kind in (Kind.DENY, Kind.PROTECT)
        )
        grants = [
            *(r.path for r in self._rules.of(*GRANTS)),
            *(p for r, p in matches if r.kind in GRANTS),
        ]
        whole = {
            (rule, folder)
            for (rule, folder), count in counts.items()
            if count >= _LARGE_FOLDER and count == len(os.listdir(folder))
            if not any(within(grant, folder) for grant in grants)
        }
        return [*whole, *(m for m in matches if (m[0], os.path.dirname(m[1])) not in whole)]

    def _grant(self, matches: list[tuple[PathRule, str]]) -> None:
        secrets = {rule.path for rule in self._rules.of(Kind.SECRET)}
        for rule, path in matches:
            target = resolve(path)
            if target.links or target.closed or within(path, self._resolver.state.path):
                continue
            # A pattern is not a grant of the very path, unless it spells the secret out.
            met = [p for r, p in self._patterns.entering(path)[0] if r.kind is Kind.SECRET]
            secret = enclosing(path, {*secrets, *(p for p in met if not self._harmless(p))})
            if (target.folder or stat.S_ISREG(target.mode)) and within(rule.base, secret or "/"):
                self._resolver.grant(rule.kind, target, rule.origin)

    def _reachable(self, folder: str) -> bool:
        """Can anything at or below the folder be seen from inside?"""
        if folder not in self._rules.at and self._visible.get(folder.rpartition("/")[0]):
            self._visible[folder] = True
            return True
        self._visible[folder] = visible = self._rules.verdict(folder).access.visible
        shown = self._rules.of(*GRANTS, Kind.TOOL, Kind.SYSTEM) if not visible else ()
        return visible or any(within(rule.path, folder) for rule in shown)

    def _search_tools(self, found: Found) -> None:
        """Toolchains are too large to walk. Credentials sit at their top, if anywhere."""
        states = self._patterns.everywhere
        for tool in self._rules.of(Kind.TOOL):
            notable = self._patterns.view(states)[0]
            for entry in (each for each in entries(tool.path, found) if notable(each.name)):
                ended, _ = self._patterns.step(states, tool.path, entry.name)
                found.matches.extend((rule, entry.path) for rule in ended)

    def _harmless(self, path: str) -> bool:
        venv = os.path.basename(path).startswith(".env") and os.path.exists(f"{path}/pyvenv.cfg")
        return venv or path.endswith(self._conventions.template_endings)

    def _hide_the_rest(self, found: Found) -> None:
        for path in found.closed:
            self._resolver.add(Kind.DENY, resolve(path), CLOSED)
        for path in {*found.special, *_bound_sockets()}:
            target = resolve(path)
            if target.closed and self._rules.verdict(target.path).access is Access.WRITE:
                self._resolver.add(Kind.DENY, target, CLOSED)
            special = target.exists and not (target.folder or stat.S_ISREG(target.mode))
            if special and target.path not in self._resolver.granted_by_name:
                self._resolver.add(Kind.DENY, target, _HOST_SOCKET)


def _check_count(matches: list[tuple[PathRule, str]], most: int, which: str) -> None:
    if len(matches) > most:
        [(worst, count)] = Counter(rule for rule, _ in matches).most_common(1)
        raise StockadeError(
            f"'{worst}' matches {count} paths; {which} may match {most}",
            where=worst.origin,
            hint="name the folders that hold them, or use a smaller workspace",
        )


def _bound_sockets() -> list[str]:
    """The kernel's list finds sockets in the folders that the walk leaves out."""
    with open("/proc/net/unix", "rb") as file:
        rows = [line.rstrip(b"\n").split(None, 7) for line in file]
    return [os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")]
