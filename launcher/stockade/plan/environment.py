"""The command's environment: an allowlist of the launcher's, and what the sandbox needs."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from stockade.plan.walk import matcher
from stockade.policy.model import WILDCARD, Origin, Policy, Setting, Toolchain

PROXY_PORT = 61080  # above the kernel's ephemeral range, and no dev server's habit
GIT_CONFIG = "/run/stockade/gitconfig"
_OWN = Origin("set by Stockade")


class Decision(NamedTuple):
    verdict: str  # passed, set, denied or absent
    origin: Origin | None
    value: str | None


def _first_match(patterns: Iterable[Setting[str]], name: str) -> Origin | None:
    for pattern in patterns:
        text = pattern.value
        if text == name or ("*" in text and matcher(text.replace("*", WILDCARD))(name)):
            return pattern.origin
    return None


class Environment:
    def __init__(
        self, policy: Policy, toolchains: Iterable[Toolchain], home: str, start: str, run: str
    ) -> None:
        self._policy = policy
        self._passed = [
            *policy.env_pass,
            *(Setting(name, tool.origin) for tool in toolchains for name in tool.variables),
        ]
        proxy = f"http://127.0.0.1:{PROXY_PORT}"
        # ALL_PROXY is not socks5h://, although the port speaks it: httpx would fail to start.
        proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy)
        proxies["NO_PROXY"] = "localhost,127.0.0.1,::1"
        self._own = {
            "HOME": home,
            "PWD": start,
            "TMPDIR": "/tmp",
            "STOCKADE_RUN": run,
            "GIT_CONFIG_SYSTEM": GIT_CONFIG,
            **proxies,
            **{name.lower(): value for name, value in proxies.items()},
        }

    def decide(self, name: str) -> Decision:
        if origin := _first_match(self._policy.env_deny, name):
            return Decision("denied", origin, None)
        if setting := self._policy.env_set.get(name):
            return Decision("set", setting.origin, setting.value)
        if name in self._own:
            return Decision("set", _OWN, self._own[name])
        if origin := _first_match(self._passed, name):
            return Decision("passed", origin, os.environ.get(name))
        return Decision("absent", None, None)

    def variables(self) -> dict[str, str]:
        names = dict.fromkeys((*os.environ, *self._own, *self._policy.env_set))
        values = {name: self.decide(name).value for name in names}
        return {name: value for name, value in values.items() if value is not None}
