"""Turns `network.registries` into rules: downloads are allowed, and tokens stay outside."""

import base64
import os
import re
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import unquote, urljoin

from stockade.errors import StockadeError
from stockade.policy.document import Node
from stockade.policy.hostile import Hostile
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
from stockade.policy.registries import USER_INFO, Entry, Manager
from stockade.state import State

_READING = ("GET", "HEAD")
_PROBE_SECONDS = 5
_MAX_PAGE = 2 * 1024 * 1024


def ask(manager: Manager, hostile: Hostile) -> list[Entry]:
    program = next(filter(None, map(hostile.as_named, manager.words("programs"))), None)
    return manager.entries(program, hostile.search_path())


def host_of(url: str, origin: Origin) -> HostRule:
    return host_rule(Node(url, origin, "a registry"), url, deny=False, whole_host=True)


def add(policy: Policy, places: Places, state: State, *, online: bool) -> Policy:
    """Unless `online`, only the download hosts that are already known are added."""
    hostile = Hostile.of(policy, places, state)
    for name, origin in dict(policy.registries).items():
        policy = _Registry(
            Manager(name, places.home, state), origin, state, hostile, online
        ).add_to(policy)
    return policy


class _Registry:
    def __init__(
        self, manager: Manager, origin: Origin, state: State, hostile: Hostile, online: bool
    ) -> None:
        self._online = online
        self._manager = manager
        self._origin = origin
        self._state = state
        self._hostile = hostile
        self._credentials: list[Credential] = []
        for path in manager.files:
            if hostile.holds(hostile.follow(path, origin).path):
                raise StockadeError(
                    f"a sandbox could have written {path}, which names the registry",
                    where=origin,
                    hint="list the registry under network.allow instead",
                )

    def _reading(self, url: str) -> Iterator[HostRule]:
        host = host_of(url, self._origin)
        yield host._replace(methods=_READING)
        if paths := self._manager.words("queries"):
            prefix = (split_url(url) or ("", "", ""))[2].rstrip("/")
            yield host._replace(methods=("POST",), paths=tuple(prefix + p for p in paths))

    def _mark(self, secret: str, url: str) -> str:
        name = f"STOCKADE_{self._manager.name.upper()}_{len(self._credentials) + 1}"
        hosts = tuple(self._reading(url))  # another rule may allow more, but not with this token
        self._credentials.append(Credential(name, Source("value", (secret,)), hosts, self._origin))
        return f"{{{{{name}}}}}"

    def _masked(self, url: str) -> tuple[str, str | None]:
        """The URL with a mark in place of its password, and the header that it stands for."""
        if not (found := USER_INFO.search(url)):
            return url, None
        user, colon, password = found[1].partition(":")
        header = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        mark = self._mark(unquote(password or user), url)
        login = f"{user}:{mark}" if password else mark + colon
        return url[: found.start(1)] + login + url[found.end(1) :], f"Basic {header}"

    def _tokens(self, url: str) -> Iterator[tuple[str, str]]:
        """The lines of the tool's settings that log in to this registry, and their headers."""
        _, authority, _ = split_url(url) or ("", "", "")
        for expression in self._manager.words("tokens"):
            for found in re.finditer(expression, self._manager.settings):
                token = os.path.expandvars(found["token"].strip("\"'"))
                if found["host"] == authority and "${" not in token:
                    yield found["key"] + self._mark(token, url), f"Bearer {token}"

    def add_to(self, policy: Policy) -> Policy:
        manager, origin = self._manager, self._origin
        entries = ask(manager, self._hostile)
        if not entries:
            warning = f"{origin}: {manager.name} is not installed, or names no registry"
            return policy._replace(warnings=(*policy.warnings, warning))
        rules: list[HostRule] = []
        lines: dict[str, list[str]] = {}
        for entry in entries:
            if not entry.url:
                lines[entry.line] = []
                continue
            url, header = self._masked(entry.url)
            lines.setdefault(entry.line.replace("{name}", entry.name), []).append(url)
            for line, bearer in self._tokens(entry.url):
                lines[line], header = [], bearer
            rules += self._reading(entry.url)
            downloads = self._download_hosts(USER_INFO.sub("", entry.url), header)
            rules += (host_of(each, origin)._replace(methods=_READING) for each in downloads)
        [joint] = manager.words("joint") or [" "]
        body = [line.replace("{url}", joint.join(urls)) for line, urls in lines.items() if line]
        config = "\n".join((*manager.words("heading"), *body, ""))
        policy = policy._replace(allow=tuple(dict.fromkeys((*policy.allow, *rules))))
        return self._with_config(policy, config) if body else policy

    def _with_config(self, policy: Policy, config: str) -> Policy:
        path, origin = self._manager.config_path, self._origin
        variables = {name: Setting(path, origin) for name in self._manager.words("variable")}
        policy = policy._replace(env_set=variables | policy.env_set)
        if not self._credentials:
            return policy._replace(generated=policy.generated | {path: Setting(config, origin)})
        first, *others = self._credentials
        added = (first._replace(file=path, template=config), *others)
        gateway = policy.gateway._replace(credentials=(*policy.gateway.credentials, *added))
        # The token may be in a system folder, as in /etc/pip.conf.
        hidden = (PathRule(Kind.DENY, f, (), origin) for f in self._manager.files)
        return policy._replace(gateway=gateway, paths=(*policy.paths, *hidden))

    def _download_hosts(self, url: str, header: str | None) -> list[str]:
        """Follow one download from the launcher. Where that leads is the registry's own choice."""

        def probe() -> list[str]:
            for steps in self._manager.probes() if self._online else ():
                with suppress(OSError, ValueError, HTTPException):
                    return sorted(_follow(url, steps, header))
            return []

        return self._state.cached(("downloads", self._manager.name, url), probe, keep=bool)


def _follow(registry: str, steps: list[str], header: str | None) -> set[str]:
    """The hosts on the way from a first page, by each expression's link in turn, to a file."""
    seen = set()

    def site(url: str) -> str:
        return "{}://{}".format(*split_url(url) or ())

    class Recorder(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *arguments):  # type: ignore[no-untyped-def]
            seen.add(site(arguments[-1]))
            return super().redirect_request(*arguments)

    url = urljoin(f"{registry.rstrip('/')}/", steps[0])
    for expression in (*steps[1:], None):
        if not url.startswith(("http://", "https://")):
            raise ValueError("not a download")
        seen.add(site(url))
        request = urllib.request.Request(url, method="GET" if expression else "HEAD")
        if header and site(url) == site(registry):
            request.add_unredirected_header("Authorization", header)
        try:
            with urllib.request.build_opener(Recorder).open(
                request, timeout=_PROBE_SECONDS
            ) as page:
                text, url = page.read(_MAX_PAGE).decode(errors="replace"), page.url
        except OSError:
            if expression:
                raise
        if expression:
            if not (link := re.search(expression, text)):
                raise ValueError("no link")
            url = urljoin(url, link[1])
    return seen
