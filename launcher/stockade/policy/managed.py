"""The administrator's policy: its denials hold, and its locked keys are ceilings."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from stockade.errors import StockadeError
from stockade.paths import lineage, within
from stockade.policy.document import Node
from stockade.policy.model import HostRule, Kind, Origin, PathRule, Policy, Remote, Setting

T = TypeVar("T")

# From the narrowest value to the widest.
_ORDERS = {
    "workspace": ("none", "read-only", "review", "direct"),
    "home": ("temporary", "project"),
    "seccomp": ("strict", "default", "nested"),
    "network.inspect": ("all", "auto"),
    "network.unlisted": ("deny", "ask"),
}
# Which locks bind a rule, and which of the managed rules make room for it under each.
_PATH_LOCKS: dict[Kind, dict[str, tuple[Kind, ...]]] = {
    Kind.READ: {"filesystem.read": (Kind.READ, Kind.WRITE)},
    Kind.WRITE: {"filesystem.read": (Kind.READ, Kind.WRITE), "filesystem.write": (Kind.WRITE,)},
    Kind.SOCKETS: {
        "filesystem.read": (Kind.READ, Kind.SOCKETS),
        "filesystem.sockets": (Kind.SOCKETS,),
    },
    Kind.DEVICES: {"filesystem.devices": (Kind.DEVICES,)},
    Kind.UNPROTECT: {"filesystem.unprotect": (Kind.UNPROTECT,)},
}
_LOCKABLE = (
    *_ORDERS,
    *{key for locks in _PATH_LOCKS.values() for key in locks},
    *("network.allow", "network.publish", "network.trusted", "network.ca"),
    *("env.pass", "env.set", "credentials"),
    *("limits.time", "limits.memory", "limits.processes", "limits.tmp", "limits.log"),
)


def check_owners(files: Iterable[str]) -> None:
    for path in {step for file in files for step in lineage(os.path.realpath(file))}:
        status = os.stat(path)
        if status.st_uid != 0 or status.st_mode & (
            stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
        ):
            raise StockadeError(
                f"the managed policy does not count, because others than root can change {path}",
                hint=f"sudo chown root {path}; sudo chmod go-w {path}",
            )


def locks(node: Node | None) -> dict[str, Origin]:
    return {item.choice(*_LOCKABLE): item.origin for item in (node.items() if node else ())}


def _within_host(rule: HostRule, wide: HostRule) -> bool:
    if rule.network and wide.network:
        host = rule.network[0] in wide.network and rule.network[-1] in wide.network
    else:
        host = wide.host == rule.host or (wide.host[0] == "*" and rule.host.endswith(wide.host[1:]))
    ports = not wide.ports or (bool(rule.ports) and set(rule.ports) <= set(wide.ports))
    limits = not wide.narrow or (rule.methods, rule.paths) == (wide.methods, wide.paths)
    return host and ports and limits


class _Ceiling:
    def __init__(self, own: Policy, workspace: str) -> None:
        self._own = own
        self._locks = own.managed.locks
        self._workspace = workspace
        self.dropped: list[str] = []

    def _drop(self, key: str, what: object, origin: Origin) -> None:
        self.dropped.append(f"{origin}: {what} is dropped, as {self._locks[key]} locks {key}")

    def _only_own(
        self,
        key: str,
        asked: Iterable[T],
        own: tuple[T, ...],
        describe: Callable[[T], tuple[object, Origin]],
        covered: Callable[[T, T], bool] | None = None,
    ) -> tuple[T, ...]:
        """The managed rules are in force, so any other either adds nothing or goes beyond them."""
        if key not in self._locks:
            return tuple(asked)
        for rule in asked:
            same = (describe(rule)[0] == describe(limit)[0] for limit in own)
            if not any(same) and not (covered and any(covered(rule, limit) for limit in own)):
                self._drop(key, *describe(rule))
        return own

    def _scalar(
        self, key: str, asked: Setting[T], own: Setting[T], word: Callable[[T], str] = str
    ) -> Setting[T]:
        order = _ORDERS[key]
        mine, limit = word(asked.value), word(own.value)
        narrower = mine in order and (
            order.index(mine) <= order.index(limit) if limit in order else key == "home"
        )
        if key not in self._locks or mine == limit or narrower:
            return asked
        self._drop(key, mine, asked.origin)
        return own

    def _amount(
        self, key: str, asked: Setting[float] | None, own: Setting[float] | None
    ) -> Setting[float] | None:
        if key in self._locks and asked and own and asked.value > own.value:
            self._drop(key, "a higher limit", asked.origin)
            return own
        return asked

    def _opens_workspace(self, rule: PathRule, real: str) -> bool:
        beyond = {"none": (Kind.READ, Kind.WRITE), "read-only": (Kind.WRITE,)}
        overlaps = within(real, self._workspace) or within(self._workspace, real)
        kinds = beyond.get(self._own.workspace.value, ()) if "workspace" in self._locks else ()
        return rule.kind in kinds and overlaps and rule not in self._own.paths

    def _remotes(self, asked: Iterable[Remote]) -> Iterator[Remote]:
        """An entry narrows a host that is allowed broadly, but adds to the managed ones there."""
        gated = {remote.host.host for remote in self._own.gateway.git}
        for remote in asked:
            adds = remote.host.host in gated and remote not in self._own.gateway.git
            if adds and "network.allow" in self._locks:
                self._drop("network.allow", f"the git entry for {remote.path}", remote.host.origin)
            else:
                yield remote

    def _paths(self, rules: Iterable[PathRule]) -> Iterator[PathRule]:
        secrets = [r.base for r in self._own.paths if r.kind is Kind.SECRET and r.base]
        for rule in rules:
            real = os.path.realpath(rule.base)
            if self._opens_workspace(rule, real):
                self._drop("workspace", rule, rule.origin)
                continue
            for key, kinds in _PATH_LOCKS.get(rule.kind, {}).items():
                limits = [r for r in self._own.paths if r.kind in kinds]
                if key not in self._locks or any(r[1:3] == rule[1:3] for r in limits):
                    continue
                room = [os.path.realpath(r.base) for r in limits if not r.pattern]
                if Kind.WRITE in kinds and self._own.workspace.value in ("direct", "review"):
                    room.append(self._workspace)
                if not any(within(real, p) for p in room) or any(within(real, s) for s in secrets):
                    self._drop(key, rule, rule.origin)
                    break
            else:
                yield rule

    def apply(self, policy: Policy) -> Policy:
        own, gateway = self._own, policy.gateway

        def host(rule: HostRule) -> tuple[object, Origin]:
            return str(rule), rule.origin

        def setting(each: Setting[T]) -> tuple[object, Origin]:
            return each

        variables = self._only_own(
            "env.set",
            policy.env_set.items(),
            tuple(own.env_set.items()),
            lambda e: (e[0], e[1].origin),
        )
        limits = {
            name: self._amount(f"limits.{name}", limit, own.limits.get(name)) or limit
            for name, limit in policy.limits.items()
        }
        gateway = gateway._replace(
            publish=self._only_own(
                "network.publish", gateway.publish, own.gateway.publish, setting
            ),
            git=tuple(self._remotes(gateway.git)),
            ca=self._only_own("network.ca", gateway.ca, own.gateway.ca, setting),
            trusted=self._only_own("network.trusted", gateway.trusted, own.gateway.trusted, host),
            credentials=self._only_own(
                "credentials",
                gateway.credentials,
                own.gateway.credentials,
                lambda c: (c.name, c.origin),
            ),
            inspect=self._scalar("network.inspect", gateway.inspect, own.gateway.inspect),
            unlisted=self._scalar("network.unlisted", gateway.unlisted, own.gateway.unlisted),
        )
        return policy._replace(
            workspace=self._scalar("workspace", policy.workspace, own.workspace),
            home=self._scalar("home", policy.home, own.home),
            seccomp=self._scalar("seccomp", policy.seccomp, own.seccomp, lambda each: each.name),
            time=self._amount("limits.time", policy.time, own.time),
            limits=limits,
            paths=tuple(self._paths(policy.paths)),
            # Forwards, git entries, trusted hosts and registries are all among these by now.
            allow=self._only_own("network.allow", policy.allow, own.allow, host, _within_host),
            env_pass=self._only_own("env.pass", policy.env_pass, own.env_pass, setting),
            env_set=dict(variables),
            gateway=gateway,
        )


def enforce(policy: Policy, own: Policy, workspace: str) -> Policy:
    """`own` is the policy that the base and the managed one make by themselves."""
    if own.registries and "network.allow" in own.managed.locks:
        raise StockadeError(
            "a locked network.allow cannot have registries, which users' settings would choose",
            where=own.registries[0].origin,
            hint="list the registry's hosts under network.allow",
        )
    ceiling = _Ceiling(own, workspace)
    limited = ceiling.apply(policy)
    dropped = tuple(dict.fromkeys(ceiling.dropped))
    return limited._replace(managed=own.managed._replace(dropped=dropped))
