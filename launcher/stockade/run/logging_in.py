"""`stockade login`: an agent's own log-in, in a throwaway sandbox that holds nothing else."""

import fcntl
import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import within
from stockade.host import profiles
from stockade.host.facts import HostFacts
from stockade.policy import layers, logins
from stockade.policy.model import Kind, PathRule, Policy, Setting
from stockade.run import session
from stockade.run.command import Outcome
from stockade.run.logins import beneath, contents
from stockade.state.logins import Store


class Attempt:
    """One try at logging in. An earlier log-in stays until this one is complete."""

    def __init__(self, agent: str, words: Sequence[str], host: HostFacts) -> None:
        self._host, self._home = host, host.places.home
        self._recipe = recipe = logins.load(agent, self._home, host.state)
        if recipe.terminal and not (os.isatty(0) and os.isatty(1)):
            raise StockadeError(f"{agent} logs in only on a terminal", hint="run this in one")
        self.run = session.Run(session.Request(self._policy(), (*recipe.command, *words)), host)

    def _policy(self) -> Policy:
        """The user's configuration has the company's CA and denials, and may show the program."""
        recipe, flags = self._recipe, []
        for key, value in (("workspace", "none"), ("home", "temporary")):
            flags.append(layers.Flag("stockade login", (key,), value))
        request = layers.Request([recipe.sandbox], flags, False, recipe.command[0])
        policy = profiles.load(request, self._host.places, self._host.state)
        locks = policy.managed.locks
        if lock := locks.get("credentials"):
            message = f"{lock} locks credentials, so no run could use this log-in"
            raise StockadeError(message, hint="ask the administrator for a key")
        files = (recipe.file, *recipe.keep, *recipe.defaults)

        def harmless(rule: PathRule) -> bool:
            if rule.kind is Kind.READ:
                granted = os.path.realpath(rule.base)
                return not any(within(os.path.realpath(file), granted) for file in files)
            return rule.kind not in (Kind.WRITE, Kind.SOCKETS)

        # With a key in sight, an agent may see no need to log in.
        keys = [
            Setting(name, each.origin)
            for each in policy.gateway.credentials
            if each.source.kind == "env"
            for name in (each.name, each.source.words[0])
        ]
        return policy._replace(
            agents=(),  # the user's settings could name a keyring, or start hooks
            paths=tuple(filter(harmless, policy.paths)),
            allow=(*policy.allow, *(() if "network.allow" in locks else recipe.login_hosts)),
            deny=(*policy.deny, *recipe.deny),
            env_deny=(*policy.env_deny, *keys),
            gateway=policy.gateway._replace(credentials=(recipe.new(),)),
        )

    def execute(self, warn: Callable[[str], None]) -> tuple[Outcome, bool]:
        """Also returns whether a log-in was kept."""
        agent, state = self._recipe.agent, self._host.state
        new, homes = Store(state, agent, new=True), []
        with ExitStack() as stack:

            def hold_home(gate: int) -> None:  # its files then outlast the sandbox
                homes.append(tree.hold(f"/proc/{gate}/root{self._home}", tree.FOLDER, stack))

            try:
                stack.enter_context(new.lock("attempt", fcntl.LOCK_NB))
            except BlockingIOError:
                message = f"another 'stockade login {agent}' is under way"
                raise StockadeError(message, hint="finish or end that one") from None
            new.remove()  # of an attempt that was killed
            stack.callback(new.remove)
            outcome = self.run.execute(warn, hold_home)
            if not (login := new.load()):
                return outcome, False
            try:
                file = self._saved(homes[0], self._recipe.file, stack).decode()
                kept = self._kept(homes[0], stack)
            except (OSError, ValueError, TypeError, RecursionError):
                return outcome, False
            if login.shown["access_token"] not in file:
                return outcome, False
            Store(state, agent).save(login._replace(file=file, kept=kept))
            return outcome, True

    def _saved(self, home: int, path: str, stack: ExitStack) -> bytes:
        return contents(beneath(home, path.removeprefix(self._home), stack))

    def _kept(self, home: int, stack: ExitStack) -> dict[str, dict[str, Any]]:
        kept = {}
        for path, keys in self._recipe.keep.items():
            data = json.loads(self._saved(home, path, stack) or "{}")
            kept[path.removeprefix(self._home)] = {key: data[key] for key in keys if key in data}
        return kept


def remove(agent: str, host: HostFacts) -> bool:
    """Returns whether there was a log-in."""
    logins.load(agent, host.places.home, host.state)  # refuses any other name
    Store(host.state, agent, new=True).remove()
    return Store(host.state, agent).remove()
