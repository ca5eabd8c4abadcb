"""A policy's meaning as one short text, by which logs can be compared."""

from stockade import hashing
from stockade.policy.model import Origin, Policy


def of(policy: Policy) -> str:
    """Where a rule was written does not count. Nor do variables' values, which may be secrets."""
    rules = (
        *(policy.workspace, policy.home, policy.time, policy.allow, policy.deny, policy.gateway),
        *(policy.env_pass, policy.env_deny, policy.audit, policy.isolation),
        *(tuple(sorted(each.items())) for each in (policy.limits, policy.stand_ins, policy.vm)),
    )
    paths = [(rule.kind.value, rule.base, rule.pattern) for rule in policy.paths]
    meaning = (_bare(rules), paths, policy.seccomp.value[1:], sorted(policy.env_templates))
    return hashing.digest(ascii(meaning).encode()).hex()


def _bare(value: object) -> object:
    if isinstance(value, tuple):
        return [_bare(each) for each in value if not isinstance(each, Origin)]
    return value
