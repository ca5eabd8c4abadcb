"""The user's rules that match nothing at present."""

import os
from collections.abc import Iterator
from typing import Any

from stockade.diagnose.answer import row
from stockade.plan.inspection import includes
from stockade.plan.model import Plan
from stockade.policy.model import WILDCARD, Kind

HEADING = "Rules that match nothing"


def rules(plan: Plan) -> list[dict[str, Any]]:
    return [{"key": key, **row(value, origin)} for key, value, origin in _found(plan)]


def _found(plan: Plan) -> Iterator[tuple[str, str, object]]:
    policy = plan.policy
    for rule, text, _ in policy.entries:
        if rule in plan.unmatched:
            key = "private" if rule.kind is Kind.TRIPWIRE else rule.kind.value
            yield f"filesystem.{key}", text.replace(WILDCARD, "*"), rule.origin
    for name, origin in plan.environment.idle_denials(os.environ):
        yield "env.deny", name, origin
    # An address may lie behind any name, and a name at any allowed address.
    if policy.gateway.unlisted.value == "deny" and not any(rule.network for rule in policy.allow):
        for host in (rule for rule in policy.deny if not rule.network):
            if not any(includes(host, each) or includes(each, host) for each in policy.allow):
                yield "network.deny", str(host), host.origin
