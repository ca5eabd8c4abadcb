"""All that a plan grants, in words that are the same on every machine. Pure."""

from collections.abc import Callable, Iterator

from stockade.graph.check import properties
from stockade.plan.access import GRANTS, Access
from stockade.plan.model import Plan
from stockade.policy.model import Kind, Origin
from stockade.policy.sources import is_builtin

Grant = tuple[str, str]  # for people, and in full
_MODES = ("none", "read-only", "review", "direct")


def grants(plan: Plan, name: Callable[[str], str]) -> dict[Grant, Origin]:
    """`name` gives a path as the driver knows it. A grant is listed with those that it includes."""
    return {(text, ascii(_bare(whole))): origin for text, whole, origin in _each(plan, name)}


def _bare(value: object) -> object:
    """Without the places where it was written."""
    if isinstance(value, tuple):
        return [_bare(each) for each in value if not isinstance(each, Origin)]
    return value


def _each(plan: Plan, name: Callable[[str], str]) -> Iterator[tuple[str, object, Origin]]:
    policy, gateway = plan.policy, plan.policy.gateway
    for mode in _MODES[: _MODES.index(policy.workspace.value) + 1]:
        yield f"workspace: {mode}", None, policy.workspace.origin
    for home in {"temporary", policy.home.value}:
        yield f"home: {home}", None, policy.home.origin
    calls = policy.seccomp.value
    for call in {*calls.allow} - {*calls.refuse}:
        guards = sorted(guard for guard in calls.guards if guard.call == call)
        yield f"the system call {call}", tuple(guards), policy.seccomp.origin
    for rule in plan.rules.of(*GRANTS):
        if (access := plan.rules.verdict(rule.path).access).visible:
            yield f"reading {name(rule.path)}", None, rule.origin
        if access is Access.WRITE:
            yield f"writing {name(rule.path)}", None, rule.origin
    for path in policy.paths:
        other = path.kind in (Kind.UNPROTECT, Kind.SOCKETS, Kind.DEVICES)
        if other and not is_builtin(path.origin.source):
            yield f"{path.kind.value}: {name(str(path))}", None, path.origin
    for host in properties.reachable(policy):
        yield f"the host {host}", host, host.origin
    for each in gateway.credentials:  # where a node keeps the value is its own business
        uses = (each.hosts, each.exclusive, each.kind, each.query, each.field, each.reveal)
        yield f"the credential {each.name}", uses, each.origin
    for remote in gateway.git:
        yield f"the remote {remote.host.host}{remote.path}", remote, remote.host.origin
    for port, origin in gateway.publish:
        yield f"publishing port {port}", None, origin
    for file, origin in gateway.ca:
        yield f"the authority {name(file)}", None, origin
    if gateway.unlisted.value != "deny":
        yield f"unlisted: {gateway.unlisted.value}", None, gateway.unlisted.origin
    if gateway.signing.value:
        yield "signing", None, gateway.signing.origin
    for pattern, origin in policy.env_pass:
        yield f"the variable {pattern}", None, origin
    for variable, (text, origin) in policy.env_templates.items():
        if origin.line and "${" in text:  # it is filled in from the node's own
            yield f"the variable {variable}, set from another", None, origin
    for variable, origin in properties.secret_variables(plan):
        yield f"a value for ${variable}", None, origin
