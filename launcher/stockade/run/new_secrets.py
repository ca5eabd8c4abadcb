"""Says which rule would hide a file that is made during a run."""

import os

from stockade.fs.paths import lineage
from stockade.plan.model import Plan
from stockade.policy.model import Kind
from stockade.workspace.protect.guards import Guards


class NewSecrets:
    """A plan's `deny` rules and built-in secrets, below the host's folders that it shows."""

    def __init__(self, plan: Plan) -> None:
        self._templates = plan.policy.conventions.template_endings
        shown = (m for m in plan.mounts if m.of_host and m.folder and not (m.buried or m.public))
        roots = [
            m.target for m in shown if {Kind.READ, Kind.WRITE} & {*plan.rules.at.get(m.target, ())}
        ]
        self._denied, self._built_in = (_guards(plan, k, roots) for k in (Kind.DENY, Kind.SECRET))

    def denial(self, path: str) -> str | None:
        return self._denied.rule_for(path)

    def rule_for(self, path: str) -> str | None:
        if rule := self.denial(path):
            return rule
        if not (rule := self._built_in.rule_for(path)) or path.endswith(self._templates):
            return None
        venvs = (f for f in lineage(path) if os.path.basename(f).startswith(".env"))
        return None if any(os.path.exists(f"{f}/pyvenv.cfg") for f in venvs) else rule


def _guards(plan: Plan, kind: Kind, roots: list[str]) -> Guards:
    patterns = [
        rule._replace(base=rule.base and os.path.realpath(rule.base))
        for rule in plan.policy.paths
        if rule.kind is kind and rule.pattern
    ]
    literals = {rule.path: str(rule.origin) for rule in plan.rules.of(kind)}
    rules = plan.watch.baseline._replace(
        patterns=patterns, literals=literals, links={}, unprotected=[]
    )
    return Guards(rules, roots)
