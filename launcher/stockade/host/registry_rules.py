"""Turns `network.registries` into rules: downloads are allowed, and tokens stay outside."""

from collections.abc import Callable, Iterator

from stockade.errors import StockadeError
from stockade.host.registries import HIDDEN, USER_INFO, Answer, Entry, Manager
from stockade.host.untrusted import Untrusted
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_url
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
    for name, origin in dict(policy.registries).items():
        policy = _Registry(Manager(name, places.home, state), origin, state, untrusted, ask).add_to(
            policy
        )
    return policy


class _Registry:
    def __init__(
        self, manager: Manager, origin: Origin, state: State, untrusted: Untrusted, ask: bool
    ) -> None:
        self._manager = manager
        self._origin = origin
        self._state = state
        self._credentials: list[Credential] = []
        for path in manager.files:
            if untrusted.holds(untrusted.follow(path, origin).path):
                raise StockadeError(
                    f"a sandbox could have written {path}, which names the registry",
                    where=origin,
                    hint="list the registry under network.allow instead",
                )
        self._answer: Answer = manager.answer(untrusted, ask=ask)

    def _reading(self, url: str) -> Iterator[HostRule]:
        host = host_of(url, self._origin)
        yield host
        if paths := self._manager.words("queries"):
            prefix = (split_url(url) or ("", "", ""))[2].rstrip("/")
            yield host._replace(methods=("POST",), paths=tuple(prefix + p for p in paths))

    def _mark(self, login: str, url: str) -> str:
        name = f"STOCKADE_{self._manager.name.upper()}_{len(self._credentials) + 1}"
        hosts = tuple(self._reading(url))  # another rule may allow more, but not with this token
        source = Source("registry", (self._manager.name, login))
        self._credentials.append(Credential(name, source, hosts, self._origin))
        return f"{{{{{name}}}}}"

    def _warned(self, policy: Policy, text: str) -> Policy:
        return policy._replace(warnings=(*policy.warnings, f"{self._origin}: {text}"))

    def _hiding(self, policy: Policy, kind: Kind) -> Policy:
        """A token may be in a system folder, as in /etc/pip.conf."""
        hidden = (PathRule(kind, path, (), self._origin) for path in self._manager.files)
        return policy._replace(paths=(*policy.paths, *hidden))

    def add_to(self, policy: Policy) -> Policy:
        manager, origin, answer = self._manager, self._origin, self._answer
        name, entries = manager.name, answer.entries
        if answer.secret:
            policy = self._hiding(policy, Kind.SECRET)
        if answer.fault:
            return self._warned(policy, f"no registry of {name} is allowed: {answer.fault}")
        if answer.guessed:
            # No rule can name this host, so it is reached and is not trusted.
            entries = [*entries, Entry("", f"https://{name}-registry.invalid", "")]
            text = f"{name} is not run here, so its default registry counts as an untrusted host"
            policy = self._warned(policy, f"{text}; 'stockade explain' with that profile asks it")
        if not entries:
            return self._warned(policy, f"{name} is not installed, or names no registry")
        rules: list[HostRule] = []
        lines: dict[str, list[str]] = {}
        for line, url, label in entries:
            if not url:
                lines[line] = []
                continue
            shown = url.replace(HIDDEN, self._mark(url, url), 1) if USER_INFO.search(url) else url
            lines.setdefault(line.replace("{name}", label), []).append(shown)
            for start, host in dict.fromkeys(answer.tokens):
                if host == (split_url(url) or ("", "", ""))[1]:
                    lines[start + self._mark(start, url)] = []
            rules += self._reading(url)
            rules += (host_of(site, origin) for site in download_sites(self._state, name, url))
        [joint] = manager.words("joint") or [" "]
        body = [line.replace("{url}", joint.join(urls)) for line, urls in lines.items() if line]
        config = "\n".join((*manager.words("heading"), *body, ""))
        policy = policy._replace(allow=tuple(dict.fromkeys((*policy.allow, *rules))))
        return self._with_config(policy, config) if body else policy

    def _with_config(self, policy: Policy, config: str) -> Policy:
        path, origin = self._manager.config_path, self._origin
        variables = {name: Setting(path, origin) for name in self._manager.words("variable")}
        policy = policy._replace(env_templates=variables | policy.env_templates)
        if not self._credentials:
            return policy._replace(generated=policy.generated | {path: Setting(config, origin)})
        first, *others = self._credentials
        added = (first._replace(file=path, template=config), *others)
        gateway = policy.gateway._replace(credentials=(*policy.gateway.credentials, *added))
        return self._hiding(policy._replace(gateway=gateway), Kind.DENY)
