"""The administrator's policy: its denials hold, and its locked keys are ceilings."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, lineage, within
from stockade.policy import secrets
from stockade.policy.document import Node
from stockade.policy.model import (
    DEFAULT_LOG_LIMIT,
    GPU,
    WILDCARD,
    Credential,
    HostRule,
    Kind,
    Origin,
    PathRule,
    Places,
    Policy,
    Remote,
    Setting,
    Syscalls,
)
from stockade.policy.patterns import Patterns, matcher
from stockade.policy.sources import is_builtin
from stockade.typed import TypeVar

T = TypeVar("T")

# From the narrowest value to the widest.
_ORDERS = {
    "workspace": ("none", "read-only", "review", "direct"),
    "home": ("temporary", "project"),
    "isolation": ("vm", "gvisor", "namespaces"),
    "network.inspect": ("all", "auto"),
    "network.unlisted": ("deny", "ask"),
}
_GRANTS = (Kind.READ, Kind.WRITE)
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
    "seccomp",
    "audit",
    *{key for locks in _PATH_LOCKS.values() for key in locks},
    *("network.allow", "network.publish", "network.trusted", "network.ca"),
    *("env.pass", "env.set", "credentials", "signing"),
    *(
        "limits.time",
        "limits.memory",
        "limits.processes",
        "limits.cpus",
        "limits.tmp",
        "limits.log",
    ),
)


def check_owners(files: Iterable[str]) -> None:
    """Nobody else may be able to change one, or a link on the way to it."""
    ends = set()
    for file in files:
        ends |= {os.path.realpath(file), *(os.path.dirname(k.path) for k in resolve(file).links)}
    for path in sorted({step for end in ends for step in lineage(end)}):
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
    limits &= not wide.graphql or set() < set(rule.graphql) <= set(wide.graphql)
    limits &= wide.encoded_slashes or not rule.encoded_slashes
    return host and ports and limits and (rule.inspect or not wide.inspect)


def _within_name(name: Setting[str], wide: Setting[str]) -> bool:
    return bool(matcher(wide.value.replace("*", WILDCARD))(name.value))


def _same_file(one: Setting[str], other: Setting[str]) -> bool:
    return resolve(one.value).path == resolve(other.value).path


def _same_credential(one: Credential, other: Credential) -> bool:
    def meaning(credential: Credential) -> object:
        hosts = {(str(rule), rule.plain) for rule in credential.hosts}
        return credential._replace(hosts=(), origin=Origin("")), hosts

    return meaning(one) == meaning(other)


def _within_calls(asked: Syscalls, own: Syscalls) -> bool:
    """By what each lets through: any file can have any name."""
    guards = {guard for guard in own.guards if guard.call in asked.allow}
    nesting = own.user_namespaces or not asked.user_namespaces
    return set(asked.allow) <= set(own.allow) and guards <= set(asked.guards) and nesting


def _real(rule: PathRule) -> str:
    return GPU if rule.base == GPU else resolve(rule.base).path


def _overlap(one: str, other: str) -> bool:
    return within(one, other) or within(other, one)


class _Ceiling:
    """Cuts a policy down to the managed one, key by key."""

    def __init__(self, own: Policy, places: Places) -> None:
        self._own = own
        self._locks = own.managed.locks
        self._places = places
        self._workspace = places.workspace
        self.dropped: list[str] = []
        self.idle: list[str] = []

    def _drop(self, key: str, what: object, origin: Origin) -> None:
        self.dropped.append(f"{origin}: {what} is dropped, as {self._locks[key]} locks {key}")

    def _only_own(
        self,
        key: str,
        asked: Iterable[T],
        own: tuple[T, ...],
        describe: Callable[[T], tuple[object, Origin]],
        covered: Callable[[T, T], bool],
    ) -> tuple[T, ...]:
        """The managed rules are in force, so any other either adds nothing or goes beyond them."""
        if key not in self._locks:
            return tuple(asked)
        for rule in asked:
            if not any(covered(rule, limit) for limit in own):
                self._drop(key, *describe(rule))
        return own

    def _scalar(self, key: str, asked: Setting[str], own: Setting[str]) -> Setting[str]:
        order = _ORDERS[key]
        mine, limit = asked.value, own.value
        narrower = mine in order and (
            order.index(mine) <= order.index(limit) if limit in order else key == "home"
        )
        if key not in self._locks or mine == limit or narrower:
            return asked
        self._drop(key, mine, asked.origin)
        return own

    def _vm(self, asked: dict[str, Setting[str]]) -> dict[str, Setting[str]]:
        """Where a virtual machine is the floor, another kernel or an emulator could lower it."""
        if "isolation" not in self._locks or self._own.isolation.value != "vm":
            return asked
        own = {name: setting.value for name, setting in self._own.vm.items()}
        for name, (value, origin) in asked.items():
            if value != own.get(name, ""):
                self._drop("isolation", f"vm.{name}", origin)
        return self._own.vm

    def _seccomp(self, asked: Setting[Syscalls]) -> Setting[Syscalls]:
        if "seccomp" not in self._locks or _within_calls(asked.value, self._own.seccomp.value):
            return asked
        self._drop("seccomp", asked.value.name, asked.origin)
        return self._own.seccomp

    def _audit(self, asked: Setting[str] | None) -> Setting[str] | None:
        own = self._own.audit
        if "audit" not in self._locks:
            return asked
        if asked and not (own and _same_file(asked, own)):
            self._drop("audit", *asked)
        return own

    def _unlisted(self, asked: Setting[str]) -> Setting[str]:
        kept = self._scalar("network.unlisted", asked, self._own.gateway.unlisted)
        if kept.value == "ask" and "network.allow" in self._locks:  # nobody could answer yes
            self._drop("network.allow", "'unlisted: ask'", kept.origin)
            return Setting("deny", self._locks["network.allow"])
        return kept

    def _passed(self, asked: tuple[Setting[str], ...]) -> tuple[Setting[str], ...]:
        """Nobody chose what a built-in profile passes, so a warning has to say what is lost."""
        if "env.pass" not in self._locks:
            return asked
        own = self._own.env_pass
        for rule in (rule for rule in asked if not any(_within_name(rule, k) for k in own)):
            self._drop("env.pass", *rule)
            if not is_builtin(rule.origin.source):
                continue
            present = (Setting(name, rule.origin) for name in sorted(os.environ))
            lost = [
                each.value
                for each in present
                if _within_name(each, rule) and not any(_within_name(each, k) for k in own)
                if each.value not in self._own.env_templates
            ]
            if lost:
                profile = os.path.basename(rule.origin.source).removesuffix(".yaml")
                self.dropped[-1] += (
                    f", so the {profile} profile runs without your {', '.join(lost)}; "
                    "the administrator can list that under env.pass"
                )
            else:
                self.idle.append(self.dropped[-1])
        return own

    def _amount(
        self, key: str, asked: Setting[float] | None, own: Setting[float] | None
    ) -> Setting[float] | None:
        if key in self._locks and asked and own and asked.value > own.value:
            self._drop(key, "a higher limit", asked.origin)
            return own
        return asked

    def _opens_workspace(self, rule: PathRule, real: str, mode: str) -> bool:
        if "workspace" not in self._locks or not _overlap(real, self._workspace):
            return False
        if self._own.workspace.value == "review":  # in another mode, nothing holds a write back
            return rule.kind is Kind.WRITE and mode != "review"
        beyond = {"none": (Kind.READ, Kind.WRITE, Kind.SOCKETS), "read-only": (Kind.WRITE,)}
        return (
            rule.kind in beyond.get(self._own.workspace.value, ()) and rule not in self._own.paths
        )

    def _remotes(self, asked: Iterable[Remote]) -> Iterator[Remote]:
        """An entry narrows a host that is allowed broadly, but adds to the managed ones there."""
        gated = {remote.host.host for remote in self._own.gateway.git}
        for remote in asked:
            adds = remote.host.host in gated
            if remote.ssh:  # it brings no host rule that could be dropped in its place
                adds |= not any(_within_host(remote.host, wide) for wide in self._own.allow)
            keys = ["network.allow"] * adds + ["credentials"] * bool(remote.ssh)
            key = next((key for key in keys if key in self._locks), None)
            if key and remote not in self._own.gateway.git:
                self._drop(key, f"the git entry for {remote.path}", remote.host.origin)
            else:
                yield remote

    def _signing(self, asked: Setting[bool]) -> Setting[bool]:
        """It uses a key of the user's, as a credential does."""
        key = next((key for key in ("signing", "credentials") if key in self._locks), None)
        if key and asked.value and not self._own.gateway.signing.value:
            self._drop(key, "signing", asked.origin)
            return self._own.gateway.signing
        return asked

    def _paths(self, rules: Iterable[PathRule], mode: str) -> Iterator[PathRule]:
        for rule in rules:
            if rule.kind not in _PATH_LOCKS:
                yield rule
                continue
            real, locks = _real(rule), _PATH_LOCKS[rule.kind]
            if rule.kind in _GRANTS and not rule.pattern and stat.S_ISSOCK(resolve(real).mode):
                locks = locks | _PATH_LOCKS[Kind.SOCKETS]  # whichever key names it
            if self._opens_workspace(rule, real, mode):
                self._drop("workspace", rule, rule.origin)
                continue
            for key, kinds in locks.items() if rule not in self._own.paths else ():
                if key in self._locks and not self._has_room(rule, real, kinds):
                    self._drop(key, rule, rule.origin)
                    break
            else:
                yield rule

    @cached_property
    def _granted(self) -> list[PathRule]:
        """The managed grants, on real paths."""
        return [r._replace(base=_real(r)) for r in self._own.paths if r.kind in _PATH_LOCKS]

    @cached_property
    def _secrets(self) -> tuple[set[str], Patterns]:
        patterns = (rule for rule in self._own.paths if rule.kind is Kind.SECRET)
        return set(map(_real, secrets.named(self._own, self._places))), Patterns(patterns, ())

    def _has_room(self, rule: PathRule, real: str, kinds: tuple[Kind, ...]) -> bool:
        limits = [limit for limit in self._granted if limit.kind in kinds]
        if any((limit.base, limit.pattern) == (real, rule.pattern) for limit in limits):
            return True
        if Kind.WRITE not in kinds:
            return False  # a socket, a device and a lifted protection are each that very path
        room = {limit.base for limit in limits if not limit.pattern}
        if self._own.workspace.value in ("direct", "review"):
            room.add(self._workspace)
        if not (folder := enclosing(real, room)):
            return False
        # The deepest rule wins, so a grant must not reach into what is closed or read-only there.
        named, patterns = self._secrets
        spared = self._own.conventions.template_endings
        met = {path for _, path in patterns.entering(real)[0] if not path.endswith(spared)}
        if enclosing(real, named) or any(within(path, folder) and path != folder for path in met):
            return False
        for read in (r for r in self._granted if r.kind is Kind.READ and r.kind not in kinds):
            if read.pattern and _overlap(real, read.base):
                return False
            reached = within(real, read.base) or (rule.pattern and within(read.base, real))
            if reached and read.base != folder and within(read.base, folder):
                return False
        return True

    def _variables(self, asked: Policy) -> dict[str, Setting[str]]:
        """Compared by value, because different texts can stand for the same one."""
        if "env.set" not in self._locks:
            return asked.env_templates
        own = self._own.variables(os.environ)
        for name, (value, origin) in asked.variables(os.environ).items():
            if name not in own or own[name].value != value:
                self._drop("env.set", name, origin)
        return self._own.env_templates

    def _credentials(self, asked: tuple[Credential, ...]) -> tuple[Credential, ...]:
        own = self._own.gateway.credentials
        kept = self._only_own(
            "credentials", asked, own, lambda c: (c.name, c.origin), _same_credential
        )
        # A placeholder would take the place of a variable's managed value.
        taken = self._own.env_templates if "env.set" in self._locks else {}
        for each in (each for each in kept if taken.keys() & each.variables and each not in own):
            self._drop("env.set", f"the credential {each.name}", each.origin)
        return tuple(each for each in kept if not taken.keys() & each.variables or each in own)

    def _inspected(self, rules: Iterable[HostRule]) -> Iterator[HostRule]:
        locked = "network.inspect" in self._locks and self._own.gateway.inspect.value == "all"
        for rule in rules:
            if locked and not rule.inspect and rule not in self._own.allow:
                self._drop("network.inspect", f"the exemption of {rule.host}", rule.origin)
                yield rule._replace(inspect=True)
            else:
                yield rule

    def apply(self, policy: Policy) -> Policy:
        own, gateway = self._own, policy.gateway

        def host(rule: HostRule) -> tuple[object, Origin]:
            return str(rule), rule.origin

        def setting(each: Setting[T]) -> tuple[object, Origin]:
            return each

        variables = self._variables(policy)
        credentials = self._credentials(gateway.credentials)
        # What was to stay outside, behind a placeholder, must not pass in as it is instead.
        exposed = [
            Setting(name, each.origin)
            for each in gateway.credentials
            for name in (each.kept_out if each not in credentials else ())
            if name
            not in (*own.env_templates, *(n for kept in credentials for n in kept.variables))
        ]
        workspace = self._scalar("workspace", policy.workspace, own.workspace)
        # Forwards, git entries, trusted hosts and registries are all among these by now.
        allow = self._only_own("network.allow", policy.allow, own.allow, host, _within_host)
        ceilings = {"log": Setting[float](DEFAULT_LOG_LIMIT, Origin("the default"))} | own.limits
        limits = {
            name: self._amount(f"limits.{name}", limit, ceilings.get(name)) or limit
            for name, limit in policy.limits.items()
        }
        gateway = gateway._replace(
            publish=self._only_own(
                "network.publish",
                gateway.publish,
                own.gateway.publish,
                setting,
                lambda a, b: a.value == b.value,
            ),
            git=tuple(self._remotes(gateway.git)),
            signing=self._signing(gateway.signing),
            ca=self._only_own("network.ca", gateway.ca, own.gateway.ca, setting, _same_file),
            trusted=self._only_own(
                "network.trusted", gateway.trusted, own.gateway.trusted, host, _within_host
            ),
            credentials=credentials,
            inspect=self._scalar("network.inspect", gateway.inspect, own.gateway.inspect),
            unlisted=self._unlisted(gateway.unlisted),
        )
        return policy._replace(
            workspace=workspace,
            home=self._scalar("home", policy.home, own.home),
            isolation=self._scalar("isolation", policy.isolation, own.isolation),
            vm=self._vm(policy.vm),
            seccomp=self._seccomp(policy.seccomp),
            time=self._amount("limits.time", policy.time, own.time),
            limits=limits,
            paths=tuple(self._paths(policy.paths, workspace.value)),
            allow=tuple(self._inspected(allow)),
            env_pass=self._passed(policy.env_pass),
            audit=self._audit(policy.audit),
            env_deny=(*policy.env_deny, *exposed),
            env_templates=variables,
            gateway=gateway,
        )


def enforce(policy: Policy, own: Policy, places: Places) -> Policy:
    """`own` is the policy that the base and the managed one make by themselves."""
    if own.registries and "network.allow" in own.managed.locks:
        raise StockadeError(
            "a locked network.allow cannot have registries, which users' settings would choose",
            where=own.registries[0].origin,
            hint="list the registry's hosts under network.allow",
        )
    if "network.ca" in own.managed.locks:
        # The user chooses these two folders, and so what a relative path or ~ stands for.
        chosen = (places.workspace, places.home)
        check_owners(path for path, _ in own.gateway.ca if enclosing(path, chosen))
    ceiling = _Ceiling(own, places)
    limited = ceiling.apply(policy)
    dropped = tuple(dict.fromkeys(ceiling.dropped))
    return limited._replace(managed=own.managed._replace(dropped=dropped, idle=tuple(ceiling.idle)))
