"""The places through which agents can reach each other without a hand-off. Pure."""

import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stockade.fs.paths import enclosing, lineage
from stockade.graph.check import properties
from stockade.plan.access import GRANTS, Access
from stockade.plan.model import Plan, Type
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import GPU, Kind, Policy

_ANY = "that is picked at the start"


class Reach(NamedTuple):
    """What one agent can read and write that another might too."""

    paths: dict[str, Access]  # of the host: each holds down to the next that is listed
    others: dict[str, Access]  # ports, repositories and homes, by name


class Place(NamedTuple):
    """Something that one agent writes and another reads."""

    name: str
    writers: tuple[str, ...]
    readers: tuple[str, ...]  # the writers too


def reach(plan: Plan, policy: Policy) -> Reach:
    paths = {"/": Access.ABSENT}
    for mount in plan.mounts:
        if not mount.buried and mount.type is not Type.LINK:
            shown = Access.READ if mount.of_host or mount.type is Type.OVERLAY else Access.ABSENT
            paths[mount.target] = Access.WRITE if mount.direct else shown
    # A read-only mount does not keep anyone from writing to a socket or a pipe.
    for rule in plan.rules.of(*GRANTS):
        special = stat.S_ISSOCK(rule.mode) or stat.S_ISFIFO(rule.mode)
        if special and plan.rules.verdict(rule.path).access.visible:
            paths[rule.path] = Access.WRITE
    others = {}
    if policy.home.value != "temporary":
        others[f"the home {policy.home.value}"] = Access.WRITE
    for device in policy.paths:
        if device.kind is Kind.DEVICES and device.base != GPU:
            others[f"the device {device.base}"] = Access.WRITE
    for host in policy.allow:
        if host.host in LOCALHOST:
            # A model's server does not pass one client's words to another; a published port does.
            others[f"the published port {host.ports[0]}"] = Access.READ
            if host.ports[0] >= 1024:  # the kernel could pick that very one
                others.setdefault(f"the published port {_ANY}", Access.READ)
            if not properties.trusted(host, policy):
                others[f"port {host.ports[0]}"] = Access.WRITE
    for port, _ in policy.gateway.publish:
        others[f"the published port {port.host or _ANY}"] = Access.WRITE
    for remote in sorted(policy.gateway.git, key=lambda each: bool(each.push and not each.hold)):
        access = Access.WRITE if remote.push and not remote.hold else Access.READ
        others[f"the repository {remote.host.host}{remote.path}"] = access
    return Reach(paths, others)


def places(agents: Mapping[str, Reach]) -> list[Place]:
    """Whatever the order of the agents: what one writes is still there for the next run."""
    found: dict[tuple[tuple[str, ...], ...], Place] = {}
    for name, access in _accesses(agents):
        readers = tuple(agent for agent, each in access.items() if each.visible)
        writers = tuple(agent for agent in readers if access[agent] is Access.WRITE)
        if writers and name.startswith("the published port"):
            writers = readers  # a connection carries data both ways
        if writers and len(readers) > 1:
            found.setdefault((writers, readers), Place(name, writers, readers))
    return list(found.values())


def _accesses(agents: Mapping[str, Reach]) -> Iterator[tuple[str, dict[str, Access]]]:
    """Only of the agents that a place is shown to, since most of a fleet have nothing in common."""
    order = {name: number for number, name in enumerate(agents)}
    shown: dict[str, list[str]] = {}
    others: dict[str, dict[str, Access]] = {}
    for name, each in agents.items():
        for path in (path for path, access in each.paths.items() if access.visible):
            shown.setdefault(path, []).append(name)
        for place, access in each.others.items():
            others.setdefault(place, {})[name] = access
    written = {
        p for r in agents.values() for p, access in r.paths.items() if access is Access.WRITE
    }
    # Where two agents' trees overlap, the overlap starts at a path that one of them lists.
    for path in sorted({path for each in agents.values() for path in each.paths}):
        if enclosing(path, written):
            near = {name for step in lineage(path) for name in shown.get(step, ())}
            listed = {name: agents[name].paths for name in sorted(near, key=order.__getitem__)}
            yield path, {a: paths[enclosing(path, paths) or "/"] for a, paths in listed.items()}
    yield from sorted(others.items())
