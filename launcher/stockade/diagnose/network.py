"""The network's part of `explain`."""

import shlex
from typing import Any

from stockade.diagnose.answer import Answer, row
from stockade.errors import StockadeError
from stockade.gateway.rules.decide import UNLISTED, Decision, Judge
from stockade.gateway.transport import dial
from stockade.plan.model import Plan
from stockade.policy import hosts, remotes
from stockade.policy.document import Node
from stockade.policy.model import Credential, Kind, Origin, Policy, Remote, Setting

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WEBSOCKET")
_KINDS = ("query", "mutation", "subscription")


def _chosen(setting: Setting[Any]) -> dict[str, Any] | None:
    return row(*setting) if setting.origin.line else None


def _credential(credential: Credential) -> str:
    source = f"{credential.source.kind} {shlex.join(credential.source.words)}"
    hosts, text = credential.hosts, credential.name
    if credential.kind == "aws":
        [profile] = credential.source.words
        source = f"the AWS profile {profile}" if profile else "AWS's usual sources"
        text += f" from {source}, to sign"
    elif credential.kind == "oauth":
        hosts, url = hosts[:-1], hosts[-1]
        text += f" from {source} as the {credential.field} at {url}, with its tokens"
    else:
        text += f" from {source}"
    text += f" for {', '.join(map(str, hosts))}"
    text += f", also as ?{', ?'.join(credential.query)}" if credential.query else ""
    text += f", revealing {', '.join(credential.reveal)}" if credential.reveal else ""
    text += f", shown in {credential.file}" if credential.file else ""
    return text + ", exclusive" * credential.exclusive


def _remote(remote: Remote) -> str:
    pushes = f"push {' '.join(remote.push)}" if remote.push else "fetch only"
    pushes += ", fast-forward only" * bool(remote.push and not remote.force)
    name = remote.ssh.text if remote.ssh else f"{remote.host}{remote.path}"
    return f"{name}, {pushes}" + ", held" * remote.hold


def settings(policy: Policy) -> dict[str, Any]:
    return {
        "network.allow": [row(str(rule), rule.origin) for rule in policy.allow],
        "network.deny": [row(str(rule), rule.origin) for rule in policy.deny],
        "network.publish": [
            row(port.host if port.host == port.inside else str(port), origin)
            for port, origin in policy.gateway.publish
        ],
        "network.ca": [row(*setting) for setting in policy.gateway.ca],
        "network.unlisted": _chosen(policy.gateway.unlisted),
        "network.ask_timeout": _chosen(policy.gateway.ask_timeout),
        "network.inspect": _chosen(policy.gateway.inspect),
        "network.trusted": [row(str(rule), rule.origin) for rule in policy.gateway.trusted],
        "credentials": [row(_credential(c), c.origin) for c in policy.gateway.credentials],
        "git": [row(_remote(remote), remote.host.origin) for remote in policy.gateway.git],
        "signing": _chosen(policy.gateway.signing),
        "filesystem.private": [
            row(str(rule), rule.origin) for rule in policy.paths if rule.kind is Kind.TRIPWIRE
        ],
    }


def _over_ssh(policy: Policy, subject: str) -> Answer | None:
    """For a remote's address. Any other question about its host is about connections."""
    asked = "@" in subject or subject.startswith("ssh://")
    remote = asked and remotes.over_ssh(Node(subject, Origin("explain"), ""), subject)
    entries = [each for each in policy.gateway.git if remote and remote.is_same(each)]
    if not entries or Judge.of(policy, dial.is_local).denial(
        entries[0].host.host, entries[0].host.ports[0]
    ):
        return None
    reason = "; ".join(map(_remote, entries))
    return Answer(subject, "host", "allowed", reason, str(entries[0].host.origin))


def answer(plan: Plan, subject: str) -> Answer:
    policy = plan.policy
    if found := _over_ssh(policy, subject):
        return found
    scheme, authority, path = hosts.split_url(subject) or ("https", subject, "")
    name, given = hosts.split_port(authority)
    try:
        port = hosts.parse_port(given or str(hosts.SCHEME_PORTS.get(scheme)))
        host = hosts.parse_host(name)
    except ValueError:
        raise StockadeError(
            f"'{subject}' is not a host and port", hint=f"if it is a file, write ./{subject}"
        ) from None
    judge = Judge.of(policy, dial.is_local)
    decision, methods = judge.host(host, port), ""
    if decision.allowed and judge.needs_requests(host, port):
        methods = "; its requests are inspected"
        if hosts.split_url(subject):

            def ask(method: str, *kinds: str) -> Decision:
                if method not in ("GET", "POST"):
                    return judge.request(host, port, method, path or "/")
                return judge.request(host, port, method, path or "/", lambda: set(kinds))

            verdicts = {method: ask(method) for method in _METHODS}
            allowed = [method for method in _METHODS if verdicts[method].allowed]
            decision = verdicts[allowed[0] if allowed else "GET"]
            if len(allowed) < len(_METHODS):
                methods = f" for {', '.join(allowed)}" if allowed else ""
            kinds = [k for k in _KINDS if any(ask(m, k).allowed for m in allowed[-1:])]
            if allowed and len(kinds) < len(_KINDS):
                methods += f", of GraphQL {', '.join(kinds) or 'nothing'} only"
    verdict = "allowed" if decision.allowed else "denied"
    if decision.reason == UNLISTED and policy.gateway.unlisted.value == "ask":
        verdict = "asked"
    rule = str(decision.rule.origin) if decision.rule else None
    reason = f"{hosts.join_port(host, port)}: {decision.reason.removesuffix(f' by {rule}')}"
    return Answer(subject, "host", verdict, reason + methods, rule, decision.hint or None)
