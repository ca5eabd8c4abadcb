"""Reads credentials and private files in a fork, which hands them to the gateway alone.

The mounts and the environment need placeholders before there is a gateway. The launcher learns
those and no value, so neither does any helper that it forks.
"""

import marshal
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.gateway.inspect import fingerprints
from stockade.gateway.inspect.secrets import Missing, Secret
from stockade.linux.forks import Fork
from stockade.plan.environment import Placeholder
from stockade.plan.model import Plan
from stockade.policy.model import Credential, Kind
from stockade.run.context import Context
from stockade.typed import Any

_MAX_PRIVATE = 8 * 1024 * 1024


class Vault:
    """The launcher's handle. It never reads `descriptor`, which is for the gateway."""

    def __init__(
        self, credentials: list[Credential], plan: Plan, run: Context, stack: ExitStack
    ) -> None:
        self._plan, self._state, self._credentials = plan, run.state, credentials
        self._env = {**os.environ, **plan.environment.set_by_policy(os.environ)}
        self.descriptor, self._writing = os.pipe()
        stack.callback(os.close, self.descriptor)
        if all(map(self._unset, credentials)) and not plan.rules.of(Kind.TRIPWIRE):
            self._secrets: dict[int, Secret] = {}
            self._private: dict[bytes, str] = {}
            self._hand_over()  # there is nothing to read, which is not worth a fork
            self.close: Callable[[], None] = lambda: None
            self.placeholders: list[Placeholder] = []
            return
        try:
            fork = Fork("reading the credentials", self._read, stack, self._hand_over)
        finally:
            os.close(self._writing)
        self.close = fork.stop
        found, warnings = fork.result()
        for warning in warnings:
            run.warn(warning)
        self.placeholders = [Placeholder(self._credentials[n], *rest) for n, *rest in found]

    def _unset(self, credential: Credential) -> bool:
        source, plain = credential.source, _kind_of(credential) is Secret
        return (
            plain
            and credential.optional
            and source.kind == "env"
            and not self._env.get(source.words[0])
        )

    def _read(self) -> tuple[list[tuple[Any, ...]], list[str]]:
        """In the fork. It gives a value back only if one of the launcher's variables holds it."""
        self._secrets, warnings = {}, []
        for number, credential in enumerate(self._credentials):
            try:
                self._secrets[number] = self._secret(credential)
            except Missing as error:
                # Without an exclusive one, the sandbox could send its hosts any key.
                if not credential.optional or (error.failed and credential.exclusive):
                    raise
                warnings += [f"{error}; the run goes on without it"] * error.failed
        self._private = _private_pieces(self._plan)
        variables = "\0".join((*os.environ.values(), *self._env.values()))

        def exposed(value: str) -> str:
            return value if value in variables else ""

        found = [
            (
                *(number, secret.placeholder, exposed(secret.known[0])),
                tuple((name, text, exposed(real)) for name, text, real in secret.variables()),
            )
            for number, secret in self._secrets.items()
        ]
        return found, warnings

    def _secret(self, credential: Credential) -> Secret:
        plan = self._plan
        if credential.source.kind == "settings":
            from stockade.host.setup import variables

            return Secret(credential, plan.untrusted, self._env, variables.value(credential.source))
        if credential.source.kind != "registry":
            return _kind_of(credential)(credential, plan.untrusted, self._env)
        from stockade.host.registries import Manager

        name, login = credential.source.words
        text = Manager(name, plan.home, self._state).login(login, plan.untrusted)
        return Secret(credential, plan.untrusted, self._env, text)

    def _hand_over(self) -> None:
        """In the fork. What the pipe cannot hold waits here for the gateway."""
        secrets = {n: s.kept for n, s in self._secrets.items()}
        with open(self._writing, "wb") as file:
            file.write(marshal.dumps((secrets, self._private)))

    def take(self) -> tuple[list[Secret], dict[bytes, str]]:
        """In the gateway: the credentials, and the pieces of the private files."""
        with open(self.descriptor, "rb") as file:
            values, private = marshal.loads(file.read())
        secrets = [
            _kind_of(each)(each, self._plan.untrusted, self._env, *values[number])
            for number, each in enumerate(self._credentials)
            if number in values
        ]
        return secrets, private


def _kind_of(credential: Credential) -> type[Secret]:
    if credential.kind == "aws":
        from stockade.gateway.inspect.aws import Keys

        return Keys
    if credential.kind == "oauth":
        from stockade.gateway.inspect.clients import Client

        return Client
    return Secret


def _private_pieces(plan: Plan) -> dict[bytes, str]:
    found: dict[bytes, str] = {}
    room = _MAX_PRIVATE
    for rule in plan.rules.of(Kind.TRIPWIRE):
        try:
            for path in _files(rule.path) if rule.mode else ():
                room -= len(content := read_regular(path, room))
                found |= dict.fromkeys(fingerprints.of(content), path)
        except OSError as error:
            hint = "private files may hold 8 MiB in all; hide others with filesystem.deny"
            message = f"cannot watch for {error.filename}: {error.strerror}"
            raise StockadeError(message, where=rule.origin, hint=hint) from None
    return found


def _files(path: str) -> Iterator[str]:
    pending = [path]
    while pending:
        mode = os.lstat(path := pending.pop()).st_mode
        if stat.S_ISREG(mode):
            yield path
        elif stat.S_ISDIR(mode):
            pending += (f"{path}/{name}" for name in os.listdir(path))
