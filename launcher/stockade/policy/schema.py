"""The keys of a profile, and how each adds to the policy so far."""

import os
from collections.abc import Callable, Iterator

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.policy import agents, values
from stockade.policy.document import Node
from stockade.policy.model import (
    GPU,
    Agent,
    Conventions,
    Entry,
    Kind,
    PathRule,
    Policy,
    Setting,
    Syscalls,
)
from stockade.policy.network import NETWORK_KEYS, NetworkDraft
from stockade.policy.sources import is_builtin

KEYS = (
    "version",
    "extends",
    "workspace",
    "home",
    "filesystem",
    "network",
    "env",
    "credentials",
    "git",
    "signing",
    "isolation",
    "vm",
    "seccomp",
    "limits",
    "audit",
)
ISOLATIONS = ("namespaces", "gvisor", "vm")
_LIMITS = ("time", "memory", "processes", "cpus", "tmp", "log")
_AMOUNTS: dict[str, Callable[[Node], float]] = {"processes": values.count, "cpus": values.cpus}
_FILESYSTEM = {kind.value: kind for kind in list(Kind)[:7]} | {"private": Kind.TRIPWIRE}
_BUILTIN_PATHS = {"system": Kind.SYSTEM, "secrets": Kind.SECRET, "protected": Kind.GUARD}


class Draft:
    """A policy under construction: lists add up, and a later scalar wins."""

    def __init__(self, home: str) -> None:
        self._home = home
        self.scalars: dict[str, Setting[str]] = {}
        self.seccomp: Setting[Syscalls] | None = None
        self.time: Setting[float] | None = None
        self.audit: Setting[str] | None = None
        self.limits: dict[str, Setting[float]] = {}
        self.vm: dict[str, Setting[str]] = {}
        self.agents: list[Agent] = []
        self.paths: list[PathRule] = []
        self.entries: list[Entry] = []
        self.network = NetworkDraft(home)
        self.names: dict[str, list[Setting[str]]] = {"pass": [], "deny": []}
        self.variables: dict[str, Setting[str]] = {}
        self.stand_ins: dict[str, Setting[str]] = {}
        self.conventions = Conventions()

    def apply(
        self, fields: dict[str, Node], folder: str, syscalls: Callable[[Node], Syscalls]
    ) -> None:
        """Add one layer, whose relative paths start at the folder."""
        for key, node in fields.items():
            match key:
                case "version" if node.text() not in ("1", "1.0"):
                    raise node.error(
                        f"this Stockade reads profile version 1, not {node.value}",
                        "write 'version: 1', or upgrade Stockade",
                    )
                case "workspace":
                    mode = node.choice("direct", "review", "read-only", "none")
                    self.scalars[key] = Setting(mode, node.origin)
                case "isolation":
                    self.scalars[key] = Setting(node.choice(*ISOLATIONS), node.origin)
                case "vm":
                    self._vm(node, folder)
                case "home":
                    self.scalars[key] = Setting(values.home_choice(node), node.origin)
                case "filesystem":
                    for name, entries in node.fields((*_FILESYSTEM, "stand_in")).items():
                        if name == "stand_in":
                            self._stand_ins(entries, folder)
                        else:
                            self.paths += self._path_rules(entries, _FILESYSTEM[name], folder)
                case "network":
                    for name, entries in node.fields(NETWORK_KEYS).items():
                        self.network.apply(name, entries, folder)
                case "credentials" | "git" | "signing":
                    self.network.apply(key, node, folder)
                case "env":
                    self._environment(node)
                case "seccomp":
                    self.seccomp = Setting(syscalls(node), node.origin)
                case "limits":
                    self._limits(node)
                case "audit" if path := values.file_path(node, folder, self._home):
                    self.audit = Setting(path, node.origin)
                    self.paths.append(PathRule(Kind.DENY, path, (), node.origin))
                case "agent":
                    self.agents.append(agents.parse(node, self._home))
                case "builtin":
                    self._builtin(node)

    def _vm(self, node: Node, folder: str) -> None:
        for name, item in node.fields(("kernel", "emulate")).items():
            if name == "emulate":
                self.vm[name] = Setting("true" * values.boolean(item), item.origin)
            elif path := values.file_path(item, folder, self._home):
                self.vm[name] = Setting(path, item.origin)

    def _limits(self, node: Node) -> None:
        for name, limit in node.fields(_LIMITS).items():
            if name == "time":
                self.time = Setting(values.duration(limit), limit.origin)
            else:
                amount = _AMOUNTS.get(name, values.size)(limit)
                self.limits[name] = Setting(amount, limit.origin)

    def _path_rules(self, node: Node, kind: Kind, folder: str) -> list[PathRule]:
        rules = []
        for item in node.items(tilde=True):
            if not (entry := values.path_entry(item, kind, folder, self._home)):
                continue
            rule = entry.rule
            if kind is Kind.DEVICES and item.value == GPU:
                rule = rule._replace(base=GPU)
            if rule.pattern and kind in (Kind.UNPROTECT, Kind.SOCKETS, Kind.DEVICES):
                raise item.error(f"{item.name} takes no pattern", "name each path")
            rules.append(rule)
            if kind in _FILESYSTEM.values() and not is_builtin(node.origin.source):
                self.entries.append(entry._replace(rule=rule))
        return rules

    def _stand_ins(self, node: Node, folder: str) -> None:
        for name, item in node.fields().items():
            hidden = values.file_path(Node(name, item.origin, node.name), folder, self._home)
            if hidden:
                self.paths.append(PathRule(Kind.DENY, hidden, (), item.origin))
                if shown := values.file_path(item, folder, self._home):
                    self.stand_ins[hidden] = Setting(shown, item.origin)

    def _environment(self, node: Node) -> None:
        for key, entries in node.fields(("pass", "set", "deny")).items():
            if key != "set":
                for item in entries.items():
                    name = values.variable_name(item, item.text(), pattern=True)
                    self.names[key].append(Setting(name, item.origin))
                continue
            for name, item in entries.fields().items():
                values.variable_name(item, name, pattern=False)
                text = "" if item.value == "" else item.text()
                if values.expand(item, text, empty=True) is not None:
                    self.variables[name] = Setting(text, item.origin)

    def _builtin(self, node: Node) -> None:
        fields = node.fields((*_BUILTIN_PATHS, "moved", *Conventions._fields))
        for key, kind in _BUILTIN_PATHS.items():
            self.paths += self._path_rules(fields[key], kind, "")
        self.paths += list(self._moved(fields["moved"]))

        def folders(entries: Node) -> tuple[str, ...]:
            return tuple(rule.base for rule in self._path_rules(entries, Kind.TOOL, "/"))

        def words(entries: Node | None) -> tuple[str, ...]:
            return tuple(item.text() for item in entries.items()) if entries else ()

        self.conventions = Conventions(
            folders(fields["shared_prefixes"]),
            words(fields["dependency_folders"]),
            words(fields["template_endings"]),
            words(fields["checkouts"]),
            words(fields["local_settings"]),
        )

    def _moved(self, node: Node) -> Iterator[PathRule]:
        """The built-in secrets and protections again, where tools' variables put them."""
        for usual, entries in node.fields().items():
            usual = self._home + usual.removeprefix("~")
            for item in entries.items():
                if (text := values.expand(item, item.text())) is None:
                    continue
                below = [
                    r for r in self.paths if r.kind is not Kind.SYSTEM and within(r.base, usual)
                ]
                for place in filter(None, dict.fromkeys((text, *text.split(":")))):  # or a list
                    place = os.path.abspath(os.path.expanduser(place))
                    for rule in below:
                        base = place + rule.base.removeprefix(usual)
                        yield rule._replace(base=base, origin=item.origin)

    def finish(self, files: tuple[str, ...]) -> Policy:
        if not self.seccomp:
            raise StockadeError("the base profile is incomplete", hint="install Stockade again")
        return Policy(
            workspace=self.scalars["workspace"],
            home=self.scalars["home"],
            seccomp=self.seccomp,
            time=self.time,
            paths=tuple(dict.fromkeys((*self.paths, *self.network.paths))),
            allow=self.network.allowed(),
            deny=tuple(dict.fromkeys(self.network.deny)),
            env_pass=tuple(dict.fromkeys(self.names["pass"])),
            env_templates=dict(self.variables),
            env_deny=tuple(dict.fromkeys(self.names["deny"])),
            conventions=self.conventions,
            entries=tuple(dict.fromkeys(self.entries)),
            stand_ins=dict(self.stand_ins),
            files=files,
            audit=self.audit,
            isolation=self.scalars["isolation"],
            vm=dict(self.vm),
            gateway=self.network.gateway,
            limits=dict(self.limits),
            registries=tuple(self.network.registries),
            agents=tuple({agent.origin: agent for agent in self.agents}.values()),
        )
