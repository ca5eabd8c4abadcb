"""The command's environment: an allowlist of the launcher's, and what the sandbox needs."""

from collections.abc import Iterable, Mapping, Sequence

from stockade.errors import StockadeError
from stockade.gateway import SHORTEST_SECRET
from stockade.policy.model import WILDCARD, Credential, Origin, Policy, Setting
from stockade.policy.patterns import matcher
from stockade.typed import NamedTuple

GIT_CONFIG = "/run/stockade/gitconfig"
_OWN = Origin("set by Stockade")
ToolVariable = tuple[Setting[str], str | None]  # a name, and its value unless it is the launcher's


class Placeholder(NamedTuple):
    """What the command gets in place of a credential."""

    credential: Credential
    text: str
    exposed: str  # the value, if one of the launcher's variables holds it
    others: tuple[tuple[str, str, str], ...] = ()  # the same two for further variables, by name


class Decision(NamedTuple):
    """What becomes of one variable, and by which rule."""

    verdict: str  # passed, set, denied or absent
    origin: Origin | None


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
    """The rules alone. No value of the launcher's is kept here, since any may be a secret."""

    def __init__(
        self, policy: Policy, toolchains: Sequence[ToolVariable], given: dict[str, str]
    ) -> None:
        self._policy = policy
        self._passed = [*policy.env_pass, *(name for name, value in toolchains if value is None)]
        self._own = {name.value: value for name, value in toolchains[::-1] if value is not None}
        self._own |= {"TMPDIR": "/tmp", "GIT_CONFIG_SYSTEM": GIT_CONFIG, **given}
        self.credentials = [
            each
            for each in policy.gateway.credentials
            if not _first_match(policy.env_deny, each.name)
        ]

    def decide(self, name: str) -> Decision:
        if origin := _first_match(self._policy.env_deny, name):
            return Decision("denied", origin)
        if origin := next((c.origin for c in self.credentials if name in c.variables), None):
            return Decision("set", origin)
        for each in self._policy.gateway.credentials:
            if name in each.kept_out:
                return Decision("denied", each.origin)
        if setting := self._policy.env_templates.get(name):
            return Decision("set", setting.origin)
        if name in self._own:
            return Decision("set", _OWN)
        origin = _first_match(self._passed, name)
        return Decision("passed" if origin else "absent", origin)

    def _names(self, environ: Iterable[str]) -> list[str]:
        credentials = (name for each in self._policy.gateway.credentials for name in each.variables)
        return [*environ, *self._own, *self._policy.env_templates, *credentials]

    def idle_denials(self, environ: Iterable[str]) -> list[Setting[str]]:
        """The entries of `env.deny` that match no variable."""
        names = self._names(environ) if self._policy.env_deny else []
        return [r for r in self._policy.env_deny if not any(_first_match([r], n) for n in names)]

    def refuse_misspelled_denials(self, environ: Iterable[str]) -> None:
        idle = self.idle_denials(environ)
        names = {name: _folded(name) for name in self._names(environ)} if idle else {}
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

    def set_by_policy(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {name: each.value for name, each in self._policy.variables(environ).items()}

    def variables(
        self, environ: Mapping[str, str], placeholders: Iterable[Placeholder] = ()
    ) -> dict[str, str]:
        """A credential's placeholder also goes into any other variable that holds its value."""
        values = {**environ, **self._own, **self.set_by_policy(environ)}
        for name in (name for each in self.credentials for name in each.variables):
            values.pop(name, None)
        values = {n: v for n, v in values.items() if self.decide(n).verdict in ("passed", "set")}
        for credential, text, exposed, others in placeholders:
            if len(exposed) >= SHORTEST_SECRET:
                values = {name: value.replace(exposed, text) for name, value in values.items()}
            if credential.source.kind == "registry":
                mark = f"{{{{{credential.name}}}}}"
                values = {name: value.replace(mark, text) for name, value in values.items()}
            values[credential.name] = text
            for name, shown, real in others:
                if len(real) >= SHORTEST_SECRET:
                    values = {n: value.replace(real, shown) for n, value in values.items()}
                if name and shown and self.decide(name).verdict != "denied":
                    values.setdefault(name, shown)
        return values
