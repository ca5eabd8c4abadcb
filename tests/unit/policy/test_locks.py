"""What a managed policy's locks leave of a user's layer."""

import os
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade.errors import StockadeError
from stockade.plan.access import Access, Rule, Rules
from stockade.policy import hosts, layers, managed
from stockade.policy.document import Node, as_tree
from stockade.policy.model import Kind, Managed, Origin, Places

PLACES = Places("/absent/project", "/absent/project", "/absent/home", "/absent/config", "")
FOLDERS = ["/absent/a", "/absent/a/b", "/absent/a/b/c", "/absent/ab"]
ORDERS = {
    "workspace": ["none", "read-only", "review", "direct"],
    "home": ["temporary", "project", "shared:all"],
    "network.inspect": ["all", "auto"],
    "network.unlisted": ["deny", "ask"],
}
LOCKS = [*ORDERS, "filesystem.read", "filesystem.write", "network.allow", "network.publish"]
LOCKS += ["env.pass", "env.set", "limits.time", "limits.memory"]


class Memory(dict):
    def cached(self, key, compute):
        if key not in self:
            self[key] = compute()
        return self[key]


CACHE = Memory()


def policies(own, users, locks):
    """The merged policy, and the managed one alone."""
    merged, found = layers.Layers(PLACES, CACHE), []
    for source, data in (("managed", own), ("user", users)):
        merged.add_document(Node(as_tree(data, 1)[0], Origin(source, 1), ""))
        found.append(merged.finish())
    locked = Managed(("managed",), dict.fromkeys(locks, Origin("managed", 9)))
    return found[1], found[0]._replace(managed=locked)


def enforced(own, users, *locks):
    return managed.enforce(*policies(own, users, locks), PLACES)


def some(*values):
    return st.lists(st.sampled_from(values), max_size=3)


def keys(**optional):
    return st.fixed_dictionaries({}, optional=optional)


PROFILES = keys(
    workspace=st.sampled_from(ORDERS["workspace"]),
    home=st.sampled_from(ORDERS["home"]),
    filesystem=st.fixed_dictionaries({"read": some(*FOLDERS), "write": some(*FOLDERS)}),
    network=keys(
        allow=some("a.test", "*.a.test", "b.a.test:22", "*", "192.0.2.0/24", "192.0.2.1:*"),
        publish=some(3000, 4000),
        inspect=st.sampled_from(ORDERS["network.inspect"]),
        unlisted=st.sampled_from(ORDERS["network.unlisted"]),
    ),
    env=keys(set=keys(A=st.sampled_from("12"), B=st.just("1")), **{"pass": some("A", "A*", "*")}),
    limits=keys(time=st.sampled_from(["1m", "1h"]), memory=st.sampled_from(["1G", "2G"])),
)


def allowed(policy):
    """Under each lock, the set of what a sandbox could do."""
    rules, gateway = Rules(), policy.gateway
    for rule in policy.paths:
        if rule.kind in (Kind.READ, Kind.WRITE):
            rules.add(Rule(rule.kind, rule.base, rule.origin, 0))
    names = ("a.test", "b.a.test", "c.test", ip_address("192.0.2.1"), ip_address("192.0.2.2"))
    targets = [(name, port) for name in names for port in (22, 443)]
    chosen = (policy.workspace, policy.home, gateway.inspect, gateway.unlisted)
    limits = {"time": policy.time, "memory": policy.limits.get("memory")}
    return {
        **{
            key: set(order[: order.index(setting.value) + 1])
            for (key, order), setting in zip(ORDERS.items(), chosen, strict=True)
        },
        **{
            f"limits.{name}": {n for n in (3600, 2**31, 2**40) if not limit or n <= limit.value}
            for name, limit in limits.items()
        },
        "filesystem.read": {f for f in FOLDERS if rules.verdict(f).access.visible},
        "filesystem.write": {f for f in FOLDERS if rules.verdict(f).access is Access.WRITE},
        "network.allow": {t for t in targets if any(hosts.covers(r, *t) for r in policy.allow)},
        "network.publish": {port.value for port in gateway.publish},
        "env.pass": {name.value for name in policy.env_pass},
        "env.set": {(name, each.value) for name, each in policy.variables({}).items()},
    }


@given(PROFILES, PROFILES, st.sets(st.sampled_from(LOCKS)) | st.just(LOCKS))
def test_under_a_lock_nothing_is_wider_than_the_managed_policy(own, users, locks):
    policy, ceiling = policies(own, users, locks)
    once = managed.enforce(policy, ceiling, PLACES)
    found, limit = allowed(once), allowed(ceiling)
    assert not {key: found[key] - limit[key] for key in locks if found[key] - limit[key]}
    # Enforcing it again changes nothing, and has nothing left to drop.
    assert managed.enforce(once, ceiling, PLACES) == once._replace(managed=ceiling.managed)


@settings(max_examples=20)
@given(PROFILES, PROFILES)
def test_without_locks_nothing_is_dropped(own, users):
    policy, ceiling = policies(own, users, ())
    assert managed.enforce(policy, ceiling, PLACES) == policy._replace(managed=ceiling.managed)


def test_a_narrower_choice_stands_and_a_wider_one_is_reported():
    own = {"workspace": "review"}
    narrower = enforced(own, {"workspace": "none"}, "workspace")
    assert (narrower.workspace.value, narrower.managed.dropped) == ("none", ())
    wider = enforced(own, {"workspace": "direct"}, "workspace")
    assert wider.workspace.value == "review"
    assert wider.managed.dropped == ("user:1: direct is dropped, as managed:9 locks workspace",)


def test_a_grant_stands_only_inside_a_managed_one():
    own, users = ({"filesystem": {"write": each}} for each in (FOLDERS[0], FOLDERS[1:]))
    policy = enforced(own, users, "filesystem.write")
    assert [rule.base for rule in policy.paths if rule.origin.source == "user"] == FOLDERS[1:3]


@pytest.mark.parametrize(("value", "dropped"), [("same", 0), ("other", 1)])
def test_locked_variables_are_compared_by_value(monkeypatch, value, dropped):
    monkeypatch.setenv("MINE", value)
    own, users = ({"env": {"set": {"A": text}}} for text in ("same", "${MINE}"))
    policy = enforced(own, users, "env.set")
    assert policy.variables(os.environ)["A"].value == "same"
    assert len(policy.managed.dropped) == dropped


def test_a_policy_holds_no_variables_value(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    monkeypatch.delenv("UNSET", raising=False)
    texts = {"A": "x ${TOKEN}", "B": "${UNSET?}", "C": "$${TOKEN}"}
    policy = enforced({"env": {"set": {"B": "earlier"}}}, {"env": {"set": texts}})
    assert "hunter2" not in repr(policy)
    values = {name: each.value for name, each in policy.variables({"TOKEN": "${C}"}).items()}
    assert values.items() >= {"A": "x ${C}", "B": "earlier", "C": "${TOKEN}"}.items()
    with pytest.raises(StockadeError, match="UNSET is not set"):
        enforced({}, {"env": {"set": {"A": "${UNSET}"}}})
