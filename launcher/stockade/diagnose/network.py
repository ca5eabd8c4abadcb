"""The network's part of `explain`."""

from typing import Any

from stockade.diagnose.answer import Answer, row
from stockade.errors import StockadeError
from stockade.gateway import dial
from stockade.gateway.decide import UNLISTED, Judge
from stockade.plan.model import Plan
from stockade.policy import hosts
from stockade.policy.model import Policy, Setting


def _chosen(setting: Setting[Any]) -> dict[str, Any] | None:
    return row(*setting) if setting.origin.line else None


def settings(policy: Policy) -> dict[str, Any]:
    return {
        "network.allow": [row(str(rule), rule.origin) for rule in policy.allow],
        "network.deny": [row(str(rule), rule.origin) for rule in policy.deny],
        "network.publish": [row(*setting) for setting in policy.gateway.publish],
        "network.ca": [row(*setting) for setting in policy.gateway.ca],
        "network.unlisted": _chosen(policy.gateway.unlisted),
        "network.ask_timeout": _chosen(policy.gateway.ask_timeout),
    }


def answer(plan: Plan, subject: str) -> Answer:
    policy = plan.policy
    scheme, authority, _ = hosts.split_url(subject) or ("https", subject, "")
    name, given = hosts.split_port(authority)
    try:
        port = hosts.parse_port(given or str(hosts.SCHEME_PORTS.get(scheme)))
        host = hosts.parse_host(name)
    except ValueError:
        raise StockadeError(
            f"'{subject}' is not a host and port", hint=f"if it is a file, write ./{subject}"
        ) from None
    decision = Judge(policy.allow, policy.deny, dial.is_local).host(host, port)
    verdict = "allowed" if decision.allowed else "denied"
    if decision.reason == UNLISTED and policy.gateway.unlisted.value == "ask":
        verdict = "asked"
    rule = str(decision.rule.origin) if decision.rule else None
    reason = f"{hosts.join_port(host, port)}: {decision.reason.removesuffix(f' by {rule}')}"
    return Answer(subject, "host", verdict, reason, rule, decision.hint or None)
