"""Precedence: what the rules together say about one path. Pure, and independent of their order."""

from collections.abc import Container
from enum import Enum

from stockade.fs.paths import lineage
from stockade.policy.model import Kind, Origin
from stockade.typed import NamedTuple


class Access(Enum):
    """What the sandbox can do with a path."""

    ABSENT = "absent"  # nothing grants it
    PRIVATE = "private"  # the sandbox has its own folder there
    HIDDEN = "hidden"  # inside a granted folder, but masked
    READ = "read"
    WRITE = "write"

    @property
    def visible(self) -> bool:
        return self is Access.READ or self is Access.WRITE


class Rule(NamedTuple):
    """A rule on one real path: links are resolved and patterns expanded."""

    kind: Kind
    path: str
    origin: Origin
    mode: int  # the type of what is there; 0 if nothing is


class Verdict(NamedTuple):
    """The access to one path, and the rules behind it."""

    access: Access
    rule: Rule | None  # the one that decided
    grant: Rule | None  # the deepest one that shows the host's files, or stands in for them


GRANTS = (Kind.WRITE, Kind.READ)
_BY_STRENGTH = {
    Kind.WRITE: Access.WRITE,
    Kind.READ: Access.READ,
    Kind.PRIVATE: Access.PRIVATE,
    Kind.TOOL: Access.READ,
    Kind.SYSTEM: Access.READ,
}


class Rules:
    """The rules by path. The deepest decides, and at one path a restriction beats a grant."""

    def __init__(self, managed: Container[str] = ()) -> None:
        self.at: dict[str, dict[Kind, Rule]] = {}
        self._managed = managed

    def _binding(self, rule: Rule | None) -> bool:
        """A managed restriction yields to no grant but the managed policy's own."""
        return rule is not None and rule.origin.source in self._managed

    def add(self, rule: Rule) -> None:
        here = self.at.setdefault(rule.path, {})
        if rule.kind not in here or self._binding(rule):
            here[rule.kind] = rule

    def of(self, *kinds: Kind) -> list[Rule]:
        return [rule for here in self.at.values() for rule in here.values() if rule.kind in kinds]

    def verdict(self, path: str) -> Verdict:
        access, rule, grant, guard = Access.ABSENT, None, None, None
        bound: dict[Kind, Rule] = {}
        for step in reversed(list(lineage(path))):
            if not (here := self.at.get(step)):
                continue
            denial = here.get(Kind.DENY) or here.get(Kind.SECRET)
            # `deny` names the host's files, so it leaves what the sandbox has of its own.
            for kind in (Kind.PRIVATE,) if denial else _BY_STRENGTH:
                if kind in here:
                    access, rule, grant = _BY_STRENGTH[kind], here[kind], here[kind]
                    break
            if denial:
                access, rule = Access.HIDDEN if access.visible else access, denial
            elif Kind.PROTECT in here and access is Access.WRITE:
                access, rule = Access.READ, here[Kind.PROTECT]
            guard = None if Kind.UNPROTECT in here else here.get(Kind.GUARD, guard)
            if self._managed:
                bound = {} if any(self._binding(here.get(kind)) for kind in GRANTS) else bound
                bound |= {
                    k: here[k] for k in (Kind.DENY, Kind.PROTECT) if self._binding(here.get(k))
                }
        if Kind.DENY in bound and access.visible:
            return Verdict(Access.HIDDEN, bound[Kind.DENY], grant)
        guard = bound.get(Kind.PROTECT, guard)
        if guard and access is Access.WRITE:
            access, rule = Access.READ, guard
        return Verdict(access, rule, grant)
