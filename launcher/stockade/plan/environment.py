"""The command's environment: an allowlist of the launcher's, and what the sandbox needs."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.gateway import SHORTEST_SECRET
from stockade.policy.model import WILDCARD, Origin, Policy, Setting, Toolchain
from stockade.policy.patterns import matcher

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


def _folded(name: str) -> str:
    """`aws-key` as `AWS_KEY`, and both `AWS_` and the regular expression `AWS_.*` as `AWS_*`."""
    name = name.upper().replace(".*", "*").rstrip(".").replace("-", "_").replace(".", "_")
    return name + "*" * name.endswith("_")


class Environment:
    def __init__(
        self, policy: Policy, toolchains: Iterable[Toolchain], given: dict[str, str]
    ) -> None:
        self._policy = policy
        self._passed = [
            *policy.env_pass,
            *(Setting(name, tool.origin) for tool in toolchains for name in tool.variables),
        ]
        self._own = {"TMPDIR": "/tmp", "GIT_CONFIG_SYSTEM": GIT_CONFIG, **given}
        self._placeholders: dict[str, str] = {}
        self._secrets: dict[str, str] = {}

    def shield(self, name: str, secret: str, placeholder: str) -> None:
        """Give a credential its placeholder, also in any other variable that holds its value."""
        self._placeholders[name] = placeholder
        if len(secret) >= SHORTEST_SECRET:
            self._secrets[secret] = placeholder

    def decide(self, name: str) -> Decision:
        if origin := _first_match(self._policy.env_deny, name):
            return Decision("denied", origin, None)
        credentials = self._policy.gateway.credentials
        if origin := next((each.origin for each in credentials if each.name == name), None):
            return Decision("set", origin, self._placeholders.get(name))
        for each in credentials:
            if each.source.kind == "env" and each.source.words[0] == name:
                return Decision("denied", each.origin, None)
        if setting := self._policy.env_set.get(name):
            return Decision("set", setting.origin, setting.value)
        if name in self._own:
            return Decision("set", _OWN, self._own[name])
        if origin := _first_match(self._passed, name):
            return Decision("passed", origin, os.environ.get(name))
        return Decision("absent", None, None)

    def _names(self) -> list[str]:
        credentials = (each.name for each in self._policy.gateway.credentials)
        return [*os.environ, *self._own, *self._policy.env_set, *credentials]

    def idle_denials(self) -> list[Setting[str]]:
        """The entries of `env.deny` that match no variable."""
        names = self._names() if self._policy.env_deny else []
        return [r for r in self._policy.env_deny if not any(_first_match([r], n) for n in names)]

    def refuse_misspelled_denials(self) -> None:
        idle = self.idle_denials()
        names = {name: _folded(name) for name in self._names()} if idle else {}
        for text, origin in idle:
            meant = [Setting(_folded(text), origin)]
            for name, folded in names.items():
                if _first_match(meant, folded) and self.decide(name).verdict in ("passed", "set"):
                    spelling = meant[0].value if _first_match(meant, name) else name
                    raise StockadeError(
                        f"'{text}' matches no variable, so it does not keep {name} out",
                        where=origin,
                        hint=f'write "{spelling}"',
                    )

    def variables(self) -> dict[str, str]:
        names = dict.fromkeys((*os.environ, *self._own, *self._policy.env_set, *self._placeholders))
        values = {name: self.decide(name).value for name in names}
        return {name: self._shielded(value) for name, value in values.items() if value is not None}

    def _shielded(self, value: str) -> str:
        for secret, placeholder in self._secrets.items():
            value = value.replace(secret, placeholder)
        return value
