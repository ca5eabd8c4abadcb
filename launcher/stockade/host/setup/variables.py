"""The variables and headers in an agent's settings. Secrets among them become credentials.

The copy then names a variable that holds the placeholder. Runs share a private home, and each has
placeholders of its own, so none is written into a file.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.host.setup import formats, looks
from stockade.policy.document import Node
from stockade.policy.hosts import covers, host_rule, join_port
from stockade.policy.model import Credential, HostRule, Origin, Policy, Source
from stockade.policy.sources import is_builtin
from stockade.typed import Any

KIND = "settings"
Keys = tuple[str, ...]
_SCHEME = re.compile(r"(?i)(bearer|token) +")


def value(source: Source) -> str:
    """Empty if it has gone since the policy was made."""
    [path] = source.words
    try:
        found: Any = formats.parse(path, read_regular(path, formats.MAX_BYTES))
        for key in source.field:
            found = found[int(key) if isinstance(found, list) else key]
    except (OSError, ValueError, LookupError, TypeError):
        return ""
    return found.removeprefix(scheme(found)) if isinstance(found, str) else ""


def scheme(text: str) -> str:
    """It stays in the copy, so that a reply which repeats the bare token is still caught."""
    return found[0] if (found := _SCHEME.match(text)) else ""


class Variables:
    """Those of one file. `credentials` is shared by all files, and starts as the policy's."""

    def __init__(
        self,
        policy: Policy,
        credentials: list[Credential],
        path: str,
        trusted: bool,
        known: Callable[[], Mapping[str, str]],
    ) -> None:
        self._policy, self._credentials = policy, credentials
        self._path, self.trusted, self._known = path, trusted, known
        self._origin = Origin(path)

    def host(self, url: str) -> HostRule | None:
        try:
            rule = host_rule(Node(url, self._origin, ""), url, deny=False, whole_host=True)
        except StockadeError:
            return None
        return None if "*" in rule.host or "/" in rule.host else rule

    def missing_rule(self, rule: HostRule) -> str:
        """How to allow a host, unless it is allowed."""
        host = rule.network[0] if rule.network else rule.host
        if any(covers(each, host, rule.ports[0]) for each in self._policy.allow):
            return ""
        flag = f"--allow-host {join_port(rule.host, rule.ports[0])}"
        return self._policy.managed.forbids("network.allow") or f"add {flag}"

    def how_to_pass(self, name: str) -> str:
        return self._policy.managed.forbids("env.pass") or f"add --env {name}"

    def hosts_of(
        self, name: str, beside: Mapping[str, Any], others: Iterable[str]
    ) -> list[HostRule]:
        """JIRA_TOKEN is for JIRA_URL. Failing that: a well-known name, or the only URL given."""
        family = {k: str(v) for k, v in beside.items() if k.split("_")[0] == name.split("_")[0]}
        urls = {
            url for k, v in family.items() if k.endswith(("URL", "HOST")) for url in looks.urls(v)
        }
        if not urls and not any(key.endswith(("URL", "HOST")) for key in family):
            urls = {f"https://{h}" for h in self._known().get(name, "").split()} or set(others)
        found = [self.host(url) for url in urls]
        return [rule for rule in found if rule] if len(found) == 1 else []

    def declared(self, name: str) -> Credential | None:
        return next((each for each in self._credentials if each.name == name), None)

    def is_the_users(self, name: str) -> bool:
        each = self.declared(name)
        return each is not None and each.source.kind != KIND and not is_builtin(each.origin.source)

    def is_passed(self, name: str) -> bool:
        named = (each.value for each in self._policy.env_pass)
        passed = any(re.fullmatch(re.escape(each).replace(r"\*", ".*"), name) for each in named)
        return passed or name in ("HOME", "PWD", *self._policy.env_templates)

    def keep_outside(self, name: str, text: str, keys: Keys, hosts: Iterable[HostRule]) -> bool:
        """Give the variable a placeholder for the text at these keys. False if that cannot be."""
        if not self.trusted or not re.fullmatch(r"[ -~]{8,16384}", text.removeprefix(scheme(text))):
            return self.is_the_users(name)
        source = Source(KIND, (self._path,), keys)
        if not (declared := self.declared(name)):
            return self._add(name, source, hosts)
        if declared.source.kind == "env" and not os.environ.get(declared.source.words[0]):
            more = () if self.is_the_users(name) else self._inspectable(hosts)
            found = declared._replace(source=source, hosts=(*declared.hosts, *more))
            self._credentials[self._credentials.index(declared)] = found
            return True
        return declared.source.kind != KIND

    def refer(self, name: str, hosts: Iterable[HostRule]) -> bool:
        """The settings name one of the launcher's variables. False if it will be missing inside."""
        if not os.environ.get(name) or self.declared(name) or self.is_passed(name):
            return True
        fits = self.trusted and re.fullmatch(r"[ -~]{8,16384}", os.environ[name])
        secret = fits and looks.secret_value(name, os.environ[name])
        return bool(secret) and self._add(name, Source("env", (name,)), hosts)

    def _inspectable(self, hosts: Iterable[HostRule]) -> tuple[HostRule, ...]:
        exempt = [rule for rule in self._policy.allow if not rule.inspect]
        return tuple(
            rule
            for rule in hosts
            if not any(
                covers(e, rule.network[0] if rule.network else rule.host, rule.ports[0])
                for e in exempt
            )
        )

    def _add(self, name: str, source: Source, hosts: Iterable[HostRule]) -> bool:
        if (hosts := self._inspectable(hosts)) and re.fullmatch(r"(?a)[A-Za-z_]\w*", name):
            self._credentials.append(
                Credential(name, source, hosts, self._origin, optional=True, carried=True)
            )
            return True
        return False
