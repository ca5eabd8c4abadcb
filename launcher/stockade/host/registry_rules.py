"""Turns `network.registries` into rules: downloads are allowed, and tokens stay outside."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator

from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.host.certificates import JAVA_STORES, SYSTEM_BUNDLES, java_stores
from stockade.host.registries import CARRIED, HIDDEN, USER_INFO, Answer, Manager
from stockade.host.untrusted import Untrusted
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_port, split_url
from stockade.policy.model import (
    Credential,
    HostRule,
    Kind,
    Origin,
    PathRule,
    Places,
    Policy,
    Setting,
    Source,
)
from stockade.policy.patterns import covers
from stockade.state.folder import State

_READING = ("GET", "HEAD")


def host_of(url: str, origin: Origin) -> HostRule:
    """The rule for downloads from a URL's host."""
    rule = host_rule(Node(url, origin, "a registry"), url, deny=False, whole_host=True)
    return rule._replace(methods=_READING)


def download_sites(
    state: State, name: str, url: str, find: Callable[[], list[str]] = list
) -> list[str]:
    """Where a registry's downloads lead, if a run has found that out. Nothing empty is kept."""
    key = ("downloads", name, USER_INFO.sub("", url))
    return state.cached(key, lambda: find(), keep=bool)  # the cache goes by the lambda's file


def add(policy: Policy, places: Places, state: State, *, ask: bool) -> Policy:
    """It sends nothing, so only the download hosts that are already known are added."""
    untrusted = Untrusted.of(policy, places, state)
    locked = policy.managed.forbids("network.allow")
    managers = ((Manager(n, places.home, state), at) for n, at in dict(policy.registries).items())
    used = [
        _Registry(m, at, state, untrusted, ask, locked) for m, at in managers if m.in_use(untrusted)
    ]
    for each in used:
        policy = each.allowed(policy)
    # One tool may find its log-in among another's settings, as Yarn does among npm's.
    urls = [url for each in used for url in each.urls]
    for each in used:
        policy = each.configured(policy, urls)
    return policy


def _is_at(url: str, host: str) -> bool:
    authority = (split_url(USER_INFO.sub("", url)) or ("", "", ""))[1].lower()
    return host.lower() in (authority, split_port(authority)[0], f"{authority}:443")


class _Registry:
    def __init__(
        self,
        manager: Manager,
        origin: Origin,
        state: State,
        untrusted: Untrusted,
        ask: bool,
        locked: str,
    ) -> None:
        self._manager, self._origin = manager, origin
        self._state, self._untrusted = state, untrusted
        self._credentials: list[Credential] = []
        for path in manager.files:
            if untrusted.holds(untrusted.follow(path, origin).path):
                raise StockadeError(
                    f"a sandbox could have written {path}, which names the registry",
                    where=origin,
                    hint=locked or "list the registry under network.allow instead",
                )
        self._answer: Answer = manager.answer(untrusted, ask=ask)
        self.urls = [entry.url for entry in self._answer.entries if entry.url]

    def _reading(self, url: str) -> Iterator[HostRule]:
        host = host_of(url, self._origin)
        yield host
        if paths := self._manager.words("queries"):
            prefix = (split_url(url) or ("", "", ""))[2].rstrip("/")
            yield host._replace(methods=("POST",), paths=tuple(prefix + p for p in paths))

    def _mark(self, login: str, urls: Iterable[str]) -> str:
        name = f"STOCKADE_{self._manager.name.upper()}_{len(self._credentials) + 1}"
        # Another rule may allow more, but not with this token.
        hosts = tuple(dict.fromkeys(rule for url in urls for rule in self._reading(url)))
        source = Source("registry", (self._manager.name, login))
        self._credentials.append(Credential(name, source, hosts, self._origin))
        return f"{{{{{name}}}}}"

    def _warned(self, policy: Policy, *texts: str) -> Policy:
        added = (f"{self._origin}: {text}" for text in texts)
        return policy._replace(warnings=(*policy.warnings, *added))

    def _hiding(self, policy: Policy, kind: Kind) -> Policy:
        """A token may be in a system folder, as in /etc/pip.conf."""
        hidden = (PathRule(kind, path, (), self._origin) for path in self._manager.hidden)
        return policy._replace(paths=(*policy.paths, *hidden))

    def allowed(self, policy: Policy) -> Policy:
        answer, name, urls = self._answer, self._manager.name, self.urls
        policy = self._warned(policy, *answer.notes)
        if answer.secret:
            policy = self._hiding(policy, Kind.SECRET)
        if answer.fault:
            return self._warned(policy, f"no registry of {name} is allowed: {answer.fault}")
        if answer.guessed:
            # No rule can name this host, so it is reached and is not trusted.
            urls = [*urls, f"https://{name}-registry.invalid"]
            text = f"{name} is not run here, so its default registry counts as an untrusted host"
            policy = self._warned(policy, f"{text}; 'stockade explain' with that profile asks it")
        if not urls and not self._manager.words("optional"):
            return self._warned(policy, f"{name} is not installed, or names no registry")
        rules = [rule for url in urls for rule in self._reading(url)]
        for url in urls:
            rules += (host_of(s, self._origin) for s in download_sites(self._state, name, url))
        return self._trusting(policy._replace(allow=tuple(dict.fromkeys((*policy.allow, *rules)))))

    def _trusting(self, policy: Policy) -> Policy:
        """The authorities that the tool's settings name."""
        paths = [*self._answer.authorities]
        if self._manager.words("java_stores") and self.urls:
            paths += java_stores(self._untrusted, os.environ)
        usual = set(map(os.path.realpath, (*SYSTEM_BUNDLES, *JAVA_STORES)))
        for found in (resolve(path) for path in dict.fromkeys(paths) if os.path.isabs(path)):
            if self._untrusted.planted(found) or self._untrusted.holds(found.path):
                text = f"{found.path} is left out: a sandbox could write it"
                policy = self._warned(policy, f"{text}; list it under network.ca")
            elif stat.S_ISREG(found.mode) and found.path not in usual:
                files = (*policy.gateway.ca, Setting(found.path, self._origin))
                policy = policy._replace(gateway=policy.gateway._replace(ca=files))
        return policy

    def _config(self) -> str:
        """The settings that the tool itself named."""
        lines: dict[str, list[str]] = {}
        for line, url, label in (entry for entry in self._answer.entries if entry.line):
            if USER_INFO.search(url):
                url = url.replace(HIDDEN, self._mark(url, [url]), 1)
            lines.setdefault(line.replace("{name}", label), []).append(url)
        [joint] = self._manager.words("joint") or [" "]
        body = [line.replace("{url}", joint.join(urls)) for line, urls in lines.items()]
        return "\n".join((*self._manager.words("heading"), *body, ""))

    def _with_marks(self, text: str, policy: Policy, registries: list[str]) -> str:
        """A line is left out whose log-in is for a host that is no registry."""
        for number, (mark, urls, host) in enumerate(self._answer.logins):
            if mark not in text:
                continue
            named = (
                [f"https://{host}"] if host and self._manager.words("logs_in_where_allowed") else []
            )
            allowed = [url for url in named if any(_is_at(url, r.host) for r in policy.allow)]
            if at := urls or [url for url in registries if _is_at(url, host)] or allowed:
                text = text.replace(mark, self._mark(f"{CARRIED}{number}", at))
            elif text.startswith("{"):
                text = text.replace(mark, "")
            else:
                text = "".join(line for line in text.splitlines(True) if mark not in line)
        return text

    def configured(self, policy: Policy, registries: list[str]) -> Policy:
        manager, origin, answer = self._manager, self._origin, self._answer
        if answer.fault or not (self.urls or answer.logins):
            return policy
        files, main = dict(answer.files), manager.config_path
        variables = dict(word.partition("=")[::2] for word in manager.words("set"))
        if main:
            files[main] = self._config() + files.get(main, "")
            variables |= dict.fromkeys(manager.words("variable"), main)
        taken = {*policy.generated, *(each.file for each in policy.gateway.credentials)}
        for path in [path for path in files if path in taken or _cannot_cover(policy, path)]:
            del files[path]
        for name, text in answer.variables.items():
            variables[name] = self._with_marks(text, policy, registries)
        templates = {
            name: Setting(_literal(text, origin), origin) for name, text in variables.items()
        }
        policy = policy._replace(env_templates=templates | policy.env_templates)
        for path, text in files.items():
            text = self._with_marks(text, policy, registries)
            for copy in (path, *(manager.copies if path == main else ())):
                if copy not in taken and not _cannot_cover(policy, copy):
                    policy = self._with_file(policy, copy, text)
        credentials = (*policy.gateway.credentials, *self._credentials)
        policy = policy._replace(gateway=policy.gateway._replace(credentials=credentials))
        return self._hiding(policy, Kind.DENY) if self._credentials else policy

    def _with_file(self, policy: Policy, path: str, text: str) -> Policy:
        """A credential brings one file along, so a second file needs a second credential."""
        used = [n for n, each in enumerate(self._credentials) if f"{{{{{each.name}}}}}" in text]
        if not used:
            added = {path: Setting(text, self._origin)} if text else {}
            return policy._replace(generated=policy.generated | added)
        first = self._credentials[used[0]]
        if first.file:
            name = f"STOCKADE_{self._manager.name.upper()}_{len(self._credentials) + 1}"
            self._credentials.append(first._replace(name=name, file=path, template=text))
        else:
            self._credentials[used[0]] = first._replace(file=path, template=text)
        return policy


def _literal(text: str, origin: Origin) -> str:
    return text.replace("${", "$${") if origin.line else text


def _cannot_cover(policy: Policy, path: str) -> bool:
    """In a granted folder, a mount needs a file of the host's to lie on."""
    grants = (rule for rule in policy.paths if rule.kind in (Kind.READ, Kind.WRITE))
    return not os.path.isfile(path) and any(covers(rule, path) for rule in grants)
