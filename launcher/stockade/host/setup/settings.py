"""Makes the copy of one settings file, as its entry in the agent's profile says.

An entry lists patterns of keys, such as `hooks.**.command`, under the part that they play. In one,
`{project}` is a path in this project, `{above}` a folder that holds it, and `{other}` any other.
"""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from stockade import hashing
from stockade.fs.paths import within
from stockade.host.setup import looks
from stockade.host.setup.variables import Keys, Variables, scheme
from stockade.policy.model import HostRule
from stockade.typed import Any, NamedTuple

_ROLES = ("keep", "drop", "commands", "paths", "servers", "variables", "key_ends")
_TABLES = ("env", "environment", "headers", "http_headers")
_NAMING = ("env_vars", "env_http_headers", "bearer_token_env_var")
_GATEWAYS = re.compile(r"(?i)(https?|all|no)_proxy|.*(_ca_certs|_ca_bundle|ssl_cert_(file|dir))")
_GONE = object()
Active = list[tuple[str, str, Keys]]  # a role, a pattern, and what is left of it


class Found(NamedTuple):
    """What the settings name, each with the setting that does."""

    commands: list[tuple[list[str], str]]
    paths: list[tuple[str, str]]
    left_out: list[str]


class Copier:
    """One file's copy. `personal` is false where hooks and servers are not wanted."""

    def __init__(
        self,
        entry: dict[str, Any],
        projects: tuple[str, ...],
        variables: Variables,
        inside: Callable[[str], str],
        personal: bool,
    ) -> None:
        self._entry, self._projects, self._variables = entry, projects, variables
        self._inside, self._personal = inside, personal
        self.found = Found([], [], [])

    def _start(self) -> Active:
        return [(r, p, tuple(p.split("."))) for r in _ROLES for p in self._entry.get(r, ())]

    def _matches(self, part: str, key: str) -> bool:
        if part[0] != "{":
            return fnmatchcase(key, part)
        ours = any(within(key, project) for project in self._projects)
        above = key.startswith("/") and any(within(project, key) for project in self._projects)
        return {"{project}": ours, "{above}": above, "{other}": not (ours or above)}[part]

    def _step(self, active: Active, key: str) -> Active:
        following: Active = []
        for role, pattern, parts in active:
            if parts[:1] == ("**",):
                following.append((role, pattern, parts))
                parts = parts[1:]
            if parts and self._matches(parts[0], key):
                following.append((role, pattern, parts[1:]))
        return following

    def wanted(self, data: Any, active: Active | None = None) -> Any:
        """Only what `keep` lists, if the entry has that."""
        active = [each for each in self._start() if each[0] == "keep"] if active is None else active
        if "keep" not in self._entry or any(not parts for _, _, parts in active):
            return data
        pairs = (
            ((k, v, self._step(active, k)) for k, v in data.items())
            if isinstance(data, dict)
            else ()
        )
        return {key: self.wanted(value, following) for key, value, following in pairs if following}

    def copy(self, data: dict[str, Any]) -> dict[str, Any]:
        return dict(self._children(data, self._start(), ()))

    def _leave(self, keys: Keys, why: str) -> object:
        self.found.left_out.extend([f"{'.'.join(keys)}: {why}"] * bool(why))
        return _GONE

    def _children(self, data: Any, active: Active, keys: Keys) -> Iterator[tuple[str, Any]]:
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            copied = self._value(value, self._step(active, str(key)), (*keys, str(key)))
            if copied is not _GONE:
                yield self._inside(str(key)), copied

    def _value(self, value: Any, active: Active, keys: Keys) -> Any:
        roles = {role: pattern for role, pattern, parts in active if not parts}
        if "drop" in roles:
            return self._leave(keys, self._entry["drop"][roles["drop"]])
        if not self._personal and roles.keys() & {"servers", "variables"}:
            return _GONE
        if "servers" in roles and isinstance(value, dict):
            return self._server(value, keys)
        if "variables" in roles and isinstance(value, dict):
            return self._own_variables(value, keys)
        if "key_ends" in roles:
            return self._key_end(str(value))
        if "commands" in roles and not isinstance(value, dict):
            return self._command(value, keys)
        if "paths" in roles:
            self.found.paths.extend((each, ".".join(keys)) for each in _words(value))
        if looks.secret_key(keys[-1]) and not isinstance(value, bool):
            return self._leave(keys, "it may hold a secret" * bool(value))
        if isinstance(value, list):
            return [each for _, each in self._children(value, active, keys)]
        if not isinstance(value, dict):
            return looks.without_login(value) if isinstance(value, str) else value
        if (owner := value.get(self._entry.get("owner"))) and self._matches("{other}", str(owner)):
            return _GONE
        copied = dict(self._children(value, active, keys))
        # An agent refuses all its settings for one hook that has no command.
        lost = (self._step(active, key) for key in value.keys() - copied.keys())
        return (
            _GONE if any(r == "commands" and not p for each in lost for r, _, p in each) else copied
        )

    def _command(self, value: Any, keys: Keys) -> Any:
        if not self._personal:
            return _GONE
        if looks.in_command("\0".join(_words(value))):
            return self._leave(
                keys,
                "it seems to hold a secret; use a variable, and declare that under credentials",
            )
        self.found.commands.append((_words(value), ".".join(keys)))
        return value

    def _key_end(self, end: str) -> Any:
        """The user's answer about a key holds for its placeholder."""
        name = self._entry["key"]
        # Whoever could write the file must not learn which of their guesses was right.
        if (
            len(end) < 16
            or not self._variables.trusted
            or not os.environ.get(name, "").strip().endswith(end)
        ):
            return _GONE
        return hashing.digest(name.encode()).hex()[:20]

    def _reach(self, urls: list[str], keys: Keys) -> list[HostRule]:
        hosts = [rule for rule in map(self._variables.host, urls) if rule]
        for advice in filter(None, map(self._variables.missing_rule, hosts)):
            self._leave(keys, f"its host is not allowed; {advice}")
        return hosts

    def _undeclared(self, keys: Keys, name: str) -> None:
        self._leave(
            keys, f"its secret stays outside; add credentials: [{{name: {name}, hosts: [HOST]}}]"
        )

    def _own_variables(self, table: dict[str, Any], keys: Keys) -> dict[str, Any]:
        """The agent sets these for itself. One that is dropped is inherited from the sandbox."""
        kept = {}
        for name, value in table.items():
            if _GATEWAYS.fullmatch(name):
                self._leave((*keys, name), "the gateway sets it; export it before Stockade starts")
            elif not looks.secret_value(name, str(value)):
                self._reach(looks.urls(str(value)) * name.endswith("BASE_URL"), (*keys, name))
                kept[name] = value
            elif not self._variables.keep_outside(
                name, str(value), (*keys, name), self._variables.hosts_of(name, table, ())
            ):
                self._undeclared((*keys, name), name)
        return kept

    def _server(self, server: dict[str, Any], keys: Keys) -> Any:
        words = [*_words(server.get("command")), *_words(server.get("args"))]
        address = [str(server[key]) for key in ("url", "httpUrl") if key in server]
        if server.get("enabled") is False:
            return _GONE
        if looks.in_command("\0".join((*words, *address))):
            return self._leave(
                keys, "its arguments or URL seem to hold a secret; move that to its env or headers"
            )
        if words:
            self.found.commands.append(([*words, *_words(server.get("cwd"))], ".".join(keys)))
        hosts = self._reach([url for each in address for url in looks.urls(each)], keys)
        others = looks.urls(" ".join(words))
        plain = {key: value for key, value in server.items() if key not in (*_TABLES, *_NAMING)}
        copied = dict(self._children(plain, [], keys)) | {
            k: server[k] for k in _NAMING if k in server
        }
        named = [name for key in _NAMING for name in _words(server.get(key))]
        named += looks.references(" ".join((*words, *address)))
        for key in (key for key in _TABLES if isinstance(server.get(key), dict)):
            copied[key] = {}
            for name, value in server[key].items():
                own = hosts or self._variables.hosts_of(name, server[key], others)
                if looks.secret_value(name, text := str(value)):
                    self._secret(copied, (*keys, key, name), text, own)
                    continue
                copied[key][name] = value
                self._refer(looks.references(text), own, keys)
        for name in named:
            self._refer([name], hosts or self._variables.hosts_of(name, {}, others), keys)
        return copied

    def _refer(self, names: list[str], hosts: list[HostRule], keys: Keys) -> None:
        for name in (name for name in names if not self._variables.refer(name, hosts)):
            if looks.secret_value(name, os.environ[name]):
                self._undeclared(keys, name)
            else:
                advice = self._variables.how_to_pass(name)
                self._leave(keys, f"it uses {name}, which is not passed; {advice}")

    def _secret(self, server: dict[str, Any], keys: Keys, text: str, hosts: list[HostRule]) -> None:
        """Put a reference in its place, in the way that this agent understands."""
        *_, label, table, key = keys
        reference, header = self._entry.get("reference"), table.endswith("headers")
        name = re.sub(r"(?a)\W", "_", f"STOCKADE_MCP_{label}_{key}").upper()
        while self._variables.declared(name) and not self._variables.is_the_users(name):
            name += "_"
        if not header and (not reference or self._variables.is_the_users(key)):
            name = key
        elif declared := self._variables.declared(key):
            hosts = hosts or list(declared.hosts)
        start = scheme(text)
        bearer = key.lower() == "authorization" and start.lower().startswith("bearer")
        spelled = not looks.references(text) and (reference or bearer or not start)
        if not spelled or not self._variables.keep_outside(name, text, keys, hosts):
            self._undeclared(keys, name if header else key)
        elif reference:
            server[table][key] = start + reference.replace("NAME", name)
        elif bearer:
            server["bearer_token_env_var"] = name
        elif header:
            server["env_http_headers"] = {**_table(server.get("env_http_headers")), key: name}
        else:
            server["env_vars"] = [*_words(server.get("env_vars")), name]


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _words(value: Any) -> list[str]:
    items = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return [item for item in items if isinstance(item, str)]


def change(data: dict[str, Any], settings: dict[str, Any]) -> None:
    """Set values by their dotted keys. A list is added to, and empty text removes the key."""
    for key, value in settings.items():
        *parents, name = key.split(".")
        table = data
        for parent in parents:
            table[parent] = _table(table.get(parent))
            table = table[parent]
        if isinstance(value, list):
            table[name] = [*_words(table.get(name)), *value]
        elif not value:
            table.pop(name, None)
        else:
            table[name] = {"true": True, "false": False}.get(value, value)
