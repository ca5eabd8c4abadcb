"""An agent's `setup`: a fixed command with registries, and with no model and no credential."""

from collections.abc import Iterable, Iterator

from stockade.errors import StockadeError
from stockade.graph.check import properties
from stockade.graph.check.properties import Property, Reason
from stockade.plan.model import Plan
from stockade.policy.document import Node, as_tree
from stockade.policy.model import Credential, HostRule, Kind, Origin, Policy, Setting

_SHARED = ("workspace", "home", "isolation")
_RESTRICTING = (Kind.DENY, Kind.PROTECT, Kind.TRIPWIRE, Kind.SECRET, Kind.GUARD)


def first_layer(agent: Policy, origin: Origin) -> Node:
    shared = {key: getattr(agent, key).value for key in _SHARED}
    return Node(as_tree(shared, origin.line)[0], origin, "")


def _credentials(policy: Policy) -> list[Credential]:
    """A registry's own log-in is part of the access to it, and is good for downloads alone."""
    return [each for each in policy.gateway.credentials if each.source.kind != "registry"]


def _forbidden(policy: Policy) -> Iterator[tuple[str, Origin]]:
    yield from (("an agent's profile", each.origin) for each in policy.agents)
    yield from ((f"the credential {each.name}", each.origin) for each in _credentials(policy))
    yield from (("a git remote", each.host.origin) for each in policy.gateway.git)
    if policy.gateway.signing.value:
        yield "signing", policy.gateway.signing.origin


def confined(asked: Policy, usual: Policy, agent: Policy, where: Origin) -> Policy:
    """`usual` is what it would have without a profile of its own.

    What that brings and a setup may not have is left out. What it asks for itself is refused.
    """
    for key in _SHARED:
        if (setting := getattr(asked, key)).value != getattr(agent, key).value:
            hint = "remove it here, and set it in the agent's profile"
            raise setting.origin.error(f"a setup has its agent's {key}", hint)
    inherited = set(_forbidden(usual))
    for what, origin in _forbidden(asked):
        if (what, origin) not in inherited:
            hint = "a setup runs strangers' code, so it has no model and no credential"
            raise where.error(f"a setup cannot have {what} ({origin})", hint)
    gateway, dropped = asked.gateway, _credentials(asked)
    models = {each.origin.source for each in asked.agents}
    hosts = {*(r for each in dropped for r in each.hosts), *(each.host for each in gateway.git)}
    gone = {rule.host for rule in hosts} & {rule.host for rule in usual.allow}
    # A variable that a credential is read from is kept out only while that credential is there.
    names = {(name, e.origin) for e in dropped for name in (*e.variables, *e.kept_out)}
    restrictions = (rule for rule in agent.paths if rule.kind in _RESTRICTING)
    return asked._replace(
        workspace=agent.workspace,
        home=agent.home,
        agents=(),
        allow=tuple(r for r in asked.allow if r.origin.source not in models and r.host not in gone),
        gateway=gateway._replace(
            credentials=tuple(each for each in gateway.credentials if each not in dropped),
            git=(),
            signing=gateway.signing._replace(value=False),
        ),
        paths=tuple(dict.fromkeys((*asked.paths, *restrictions))),
        stand_ins=agent.stand_ins | asked.stand_ins,
        env_deny=(*asked.env_deny, *agent.env_deny, *(Setting(*each) for each in sorted(names))),
        time=asked.time or agent.time,
        limits=agent.limits | asked.limits,
        audit=asked.audit or agent.audit,
        vm=agent.vm,
    )


def reasons(plan: Plan, policy: Policy, named: Iterable[HostRule], *, public: bool) -> list[Reason]:
    """No model reads what a registry sends, so that alone is not untrusted input here.

    `named` are the hosts that it has beside its registries.
    """
    for name, origin in properties.secret_variables(plan):
        hint = f"add env: {{deny: [{name}]}} to the setup's profile"
        raise StockadeError(f"a setup cannot be given ${name}", where=origin, hint=hint)
    kept = set(named)
    bare = policy._replace(allow=tuple(rule for rule in policy.allow if rule in kept))
    others = properties.of(plan, bare, public=public)
    found = properties.of(plan, policy, public=public)
    return [each for each in found if each.property is not Property.UNTRUSTED or each in others]
