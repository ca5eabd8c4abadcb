"""The three properties of one sandbox, each with the rules of its plan that bring it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple

from stockade.fs.paths import within
from stockade.plan.access import GRANTS
from stockade.plan.model import Plan
from stockade.policy import remotes
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import GPU, HostRule, Kind, Origin, Policy

PROGRAM = Origin("the agent's program")  # like its prompt, it is the author's and not data
_SECRET_NAME = re.compile(r"(?i)(^|_)(token|secret|password|passwd|credentials?|(api)?key)($|_)")


class Property(Enum):
    """One of the three of which an agent may have two."""

    UNTRUSTED = "untrusted_input"
    PRIVATE = "private_data"
    ACTS = "acts_outside"

    def __str__(self) -> str:
        return self.value.replace("_", " ")


class Reason(NamedTuple):
    """A rule that gives an agent a property, and how to be rid of it."""

    property: Property
    text: str
    origin: Origin
    remedy: str


def of(plan: Plan, policy: Policy, *, public: bool = False) -> tuple[Reason, ...]:
    """Agents whose policies differ only in origins and hosts can share one plan."""
    found = (*_network(policy), *_secrets(plan, policy), *_files(plan, policy, public))
    return tuple(dict.fromkeys(found))


def describe(plan: Plan) -> dict[str, list[dict[str, Any]]]:
    """For `explain`: under each property its reasons, which are none if the run lacks it."""
    reasons = of(plan, plan.policy)
    return {
        kind.value: [
            {"value": r.text, "rule": str(r.origin)} for r in reasons if r.property is kind
        ]
        for kind in Property
    }


def _takes_in(outer: HostRule, inner: HostRule) -> bool:
    """Is every host that one rule matches matched by the other?"""
    if outer.host in LOCALHOST and inner.host in LOCALHOST:
        return True
    if outer.network and inner.network:
        same = outer.network.version == inner.network.version
        return same and inner.network[0] in outer.network and inner.network[-1] in outer.network
    if outer.host.startswith("*."):
        return not inner.network and inner.host.endswith(outer.host[1:])
    return outer.host in ("*", inner.host)


def _covered(rule: HostRule, others: Iterable[HostRule]) -> bool:
    ports = [other.ports for other in others if _takes_in(other, rule)]
    return () in ports or (bool(rule.ports) and set(rule.ports) <= set().union(*ports))


def trusted(rule: HostRule, policy: Policy) -> bool:
    # The whole internet is on nobody's side, whatever a profile says.
    named = (
        each
        for each in policy.gateway.trusted
        if each.host != "*" and not (each.network and not each.network.prefixlen)
    )
    return _covered(rule, named)


def reachable(policy: Policy) -> list[HostRule]:
    denied = [rule for rule in policy.deny if not rule.narrow]
    # A denial of one spelling of loopback leaves the others.
    return [r for r in policy.allow if r.host in LOCALHOST or not _covered(r, denied)]


def _network(policy: Policy) -> Iterator[Reason]:
    def both(text: str, origin: Origin, remedy: str) -> Iterator[Reason]:
        return (Reason(kind, text, origin, remedy) for kind in (Property.UNTRUSTED, Property.ACTS))

    gateway = policy.gateway
    gated = {rule: remote for remote in gateway.git for rule in remotes.rules(remote)}
    for rule in reachable(policy):
        name = str(HostRule(rule.host, rule.ports, rule.origin))
        remedy = f"remove {name}, or list it under network.trusted if it is on your side"
        if remote := gated.get(rule):
            if not trusted(rule, policy):
                yield Reason(Property.UNTRUSTED, f"fetches from {name}", rule.origin, remedy)
        elif trusted(rule, policy):
            continue
        elif rule.host in LOCALHOST:
            yield Reason(Property.ACTS, f"reaches the forwarded port {name}", rule.origin, remedy)
        else:
            remedy = "allow trusted hosts only" if rule.host == "*" else remedy
            yield from both(f"reaches {name}", rule.origin, remedy)
    for remote in gateway.git:
        if remote.ssh:
            name, origin = f"{remote.host.host}{remote.path}", remote.host.origin
            if not trusted(remote.host, policy):
                remedy = f"remove it, or list {remote.host} under network.trusted if it is yours"
                yield Reason(Property.UNTRUSTED, f"fetches from {name}", origin, remedy)
                # As with a credential for its host, the key opens what others cannot read.
                yield Reason(Property.PRIVATE, f"uses your SSH key for {name}", origin, remedy)
        if remote.push and not remote.hold:
            text = f"pushes to {remote.host.host}{remote.path}"
            yield Reason(Property.ACTS, text, remote.host.origin, "set 'hold: true' on the remote")
    if gateway.unlisted.value == "ask":
        # A person is asked about the host, and sees nothing of what is sent or received.
        yield from both("may ask for any host", gateway.unlisted.origin, "set 'unlisted: deny'")
    for port, origin in gateway.publish:
        yield from both(f"publishes port {port}", origin, f"do not publish port {port}")


def _secrets(plan: Plan, policy: Policy) -> Iterator[Reason]:
    for each in policy.gateway.credentials:
        if host := next((host for host in each.hosts if not trusted(host, policy)), None):
            text = f"has the credential {each.name} for {host.host}"
            yield Reason(Property.PRIVATE, text, each.origin, f"remove {each.name}")
        if each.reveal:  # whoever its hosts are, real keys come inside
            text = f"can get real AWS credentials by {each.reveal[0]}"
            yield Reason(Property.PRIVATE, text, each.origin, "remove 'reveal'")
    for name, origin in secret_variables(plan):
        remedy = f"make {name} a credential for a trusted host, or remove it"
        yield Reason(Property.PRIVATE, f"is given ${name}", origin, remedy)


def secret_variables(plan: Plan) -> Iterator[tuple[str, Origin]]:
    """Those of the launcher's that the command is given, and that are named like a secret."""
    for name, value in sorted(plan.environment.variables(os.environ).items()):
        if value and _SECRET_NAME.search(name) and value in os.environ.values():
            yield name, plan.environment.decide(name).origin or Origin("the environment")


def _files(plan: Plan, policy: Policy, public: bool) -> Iterator[Reason]:
    rules = plan.rules
    mode, setting = policy.workspace
    if mode != "none" and not public:
        remedy = "set 'workspace: none', or 'public: true' if it holds nothing private"
        yield Reason(Property.PRIVATE, "reads the workspace", setting, remedy)
    if policy.home.value == "project" and not public:
        text = "reads the project's home, where other runs leave what they have read"
        yield Reason(Property.PRIVATE, text, policy.home.origin, "set 'home: temporary'")
    # The other grants are the workspace and its repository's metadata.
    written = {r.origin for r in policy.paths if r.kind in (*GRANTS, Kind.SOCKETS)} - {PROGRAM}
    for rule in rules.of(*GRANTS):
        if rule.origin not in written or not rules.verdict(rule.path).access.visible:
            continue
        remedy = f"do not grant {rule.path}"
        if stat.S_ISSOCK(rule.mode):
            yield Reason(Property.ACTS, f"reaches the socket {rule.path}", rule.origin, remedy)
        elif not (within(rule.path, plan.workspace) and (public or mode != "none")):
            yield Reason(Property.PRIVATE, f"reads {rule.path}", rule.origin, remedy)
    for rule in rules.of(Kind.TRIPWIRE):
        if rule.mode and rules.verdict(rule.path).access.visible:
            text = f"reads the private {rule.path}"
            yield Reason(Property.PRIVATE, text, rule.origin, f"deny {rule.path}")
    for device in policy.paths:
        if device.kind is Kind.DEVICES and device.base != GPU:
            for kind in (Property.PRIVATE, Property.ACTS):
                remedy = f"do not grant {device.base}"
                yield Reason(kind, f"uses the device {device.base}", device.origin, remedy)
    for mount in plan.mounts:
        if not mount.direct:
            continue
        if mode == "direct" and (
            within(mount.target, plan.workspace) or mount.origin not in written
        ):
            yield Reason(Property.ACTS, "writes the workspace", setting, "set 'workspace: review'")
        else:
            remedy = f"do not grant writes to {mount.target}"
            yield Reason(Property.ACTS, f"writes {mount.target}", mount.origin, remedy)
