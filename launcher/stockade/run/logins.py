"""A launch's part in the log-ins of `stockade login`: the files inside, and the gateway's side."""

import json
import os
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.files import read_regular, write_atomically
from stockade.gateway.inspect.secrets import Secret
from stockade.linux import forks
from stockade.plan.access import Access
from stockade.plan.environment import Placeholder
from stockade.plan.model import Plan
from stockade.policy import logins, templates
from stockade.policy.credentials import NEW_LOGIN
from stockade.policy.model import Credential, Policy
from stockade.run.context import Context
from stockade.run.inside import reach
from stockade.state.logins import Store
from stockade.typed import Any

_MAX_BYTES = 16 * 1024 * 1024


class Login:
    """One log-in as the launcher knows it, which is without its tokens."""

    def __init__(self, credential: Credential, plan: Plan, run: Context) -> None:
        self._plan, self._run = plan, run
        self._new = credential.source.kind == NEW_LOGIN
        self._recipe = logins.load(credential.source.words[0], plan.home, run.state)
        self._store = Store(run.state, self._recipe.agent, new=self._new)
        self._shown: dict[str, Any] = {"access_token": ""}
        self._kept: dict[str, dict[str, Any]] = {}
        self.file = ""
        if not self._new:
            self._shown, self.file, self._kept, ended = forks.call("reading a log-in", self._read)
            if ended:
                agent = self._recipe.agent
                run.warn(
                    f"the log-in for {agent} has ended, as {ended}; run: stockade login {agent}"
                )
        self.placeholder = Placeholder(credential, self._shown["access_token"], "")

    def _read(self) -> tuple[dict[str, Any], str, dict[str, dict[str, Any]], str]:
        if not (login := self._store.load()):
            raise StockadeError("the log-in has just been removed", hint="start the run again")
        return login.shown, login.file, login.kept, login.failure * login.ended

    def for_gateway(self, policy: Policy) -> Secret:
        """In the gateway, before it has a thread or another secret."""
        from stockade.gateway.client.refresh import Refresher
        from stockade.gateway.inspect.logins import NewLogin, StoredLogin

        recipe, store = self._recipe, self._store
        if self._new:
            return NewLogin(recipe, store)
        refresher = Refresher(recipe, store, policy, self._plan.network.trust, self._run.log)
        return StoredLogin(recipe, store, self._shown, refresher)

    def settle(self, gate: int) -> None:
        """Tells the agent's other files in the private home that it is logged in, and as whom."""
        plan, defaults = self._plan, self._recipe.defaults
        kept = {plan.home + name: keys for name, keys in self._kept.items()}
        variables = {n: v for each in plan.policy.agents for n, v in each.setup.variables.items()}
        for usual in defaults | kept:
            place = self._recipe.moved.get(usual, "")
            path = templates.fill(place, variables, self._recipe.origin.error, False) or usual
            if plan.rules.verdict(path).access is not Access.PRIVATE:
                continue  # the host's own file is never changed
            try:
                with ExitStack() as stack:
                    _update(reach(path, gate, stack), kept.get(usual, {}), defaults.get(usual, {}))
            except (OSError, ValueError, TypeError, AttributeError, RecursionError):
                self._run.warn(
                    f"{path} in the private home is not a JSON file that can be changed, "
                    f"so {self._recipe.agent} may ask how to log in"
                )


def contents(path: str) -> bytes:
    """Empty if it is absent. A link would lead to the host's files, so it raises OSError."""
    with suppress(FileNotFoundError), ExitStack() as stack:
        file = tree.hold(path, os.O_PATH | os.O_NOFOLLOW, stack)
        return read_regular(f"/proc/self/fd/{file}", _MAX_BYTES)
    return b""


def _agrees(found: Any, kept: Any) -> bool:
    """An agent keeps the dates and counts of its account up to date. The names say whose it is."""
    if isinstance(found, dict) and isinstance(kept, dict):
        return all(found.get(key) == text for key, text in kept.items() if isinstance(text, str))
    return bool(found == kept)


def _update(path: str, kept: dict[str, Any], defaults: dict[str, str]) -> None:
    text = contents(path) or b"{}"
    data = json.loads(text)
    data |= {key: value for key, value in kept.items() if not _agrees(data.get(key), value)}
    for key, value in defaults.items():
        *parents, name = key.split(".")
        table = data
        for parent in parents:
            table = table.setdefault(parent, {})
        table.setdefault(name, value == "true" or value)
    if data != json.loads(text):
        write_atomically(path, json.dumps(data, indent=2).encode())
