"""`stockade login`: an agent's own log-in, in a throwaway sandbox that holds nothing else."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.gateway.inspect import oauth
from stockade.host import profiles
from stockade.host.facts import HostFacts
from stockade.policy import layers, logins
from stockade.policy.model import Kind, PathRule, Policy, Setting
from stockade.run import session
from stockade.run.command import Outcome
from stockade.run.inside import reach
from stockade.run.logins import contents
from stockade.state.logins import Login, Store
from stockade.typed import Any

_TERMS = "your vendor's terms may forbid other software to hold a subscription's tokens"


class Attempt:
    """One try at logging in. An earlier log-in stays until this one is complete."""

    def __init__(self, agent: str, words: Sequence[str], host: HostFacts) -> None:
        self._host, self._home = host, host.places.home
        self._recipe = recipe = logins.load(agent, self._home, host.state)
        self._saved: dict[str, str] = {}
        if recipe.terminal and not (os.isatty(0) and os.isatty(1)):
            raise StockadeError(f"{agent} logs in only on a terminal", hint="run this in one")
        self.run = session.Run(session.Request(self._policy(), (*recipe.command, *words)), host)

    def _policy(self) -> Policy:
        """The user's configuration has the company's CA and denials, and may show the program."""
        recipe, flags = self._recipe, []
        for key, value in (("workspace", "none"), ("home", "temporary")):
            flags.append(layers.Flag("stockade login", (key,), value))
        request = layers.Request([recipe.sandbox], flags, False, recipe.command[0])
        policy = profiles.load(request, self._host.places, self._host.state, personal=False)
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
        new = Store(state, agent, new=True)
        with ExitStack() as stack:

            def hold_folders(gate: int) -> None:  # their files then outlast the sandbox
                for path in (self._recipe.file, *self._recipe.keep):
                    self._saved[path] = reach(path, gate, stack)

            try:
                stack.enter_context(new.lock("attempt", fcntl.LOCK_NB))
            except BlockingIOError:
                message = f"another 'stockade login {agent}' is under way"
                raise StockadeError(message, hint="finish or end that one") from None
            warn(f"{_TERMS}: check them first")
            warn("no browser opens by itself, so open any address that follows")
            new.remove()  # of an attempt that was killed
            stack.callback(new.remove)
            outcome = self.run.execute(warn, hold_folders)
            login = None
            with suppress(OSError, ValueError, TypeError, RecursionError):
                login = self._result(new.load())
            if login:
                Store(state, agent).save(login)
            return outcome, bool(login)

    def _result(self, traded: Login | None) -> Login | None:
        """None unless the agent saved the placeholders that it was given, or an API key."""
        file = contents(self._saved[self._recipe.file]).decode()
        if traded:
            login = traded._replace(file=file, kept=self._kept())
            return login if login.shown["access_token"] in file else None
        fields, name = dict(json.loads(file)), self._recipe.key_field or ""
        if not (key := oauth.token(fields, name)):
            return None
        shown = oauth.with_placeholders({"access_token": key})
        file = json.dumps(fields | {name: shown["access_token"]})
        return Login(key, "", {}, time.time(), None, shown, file)

    def _kept(self) -> dict[str, dict[str, Any]]:
        kept = {}
        for path, keys in self._recipe.keep.items():
            data = json.loads(contents(self._saved[path]) or "{}")
            kept[path.removeprefix(self._home)] = {key: data[key] for key in keys if key in data}
        return kept


def remove(agent: str, host: HostFacts) -> bool:
    """Returns whether there was a log-in."""
    logins.load(agent, host.places.home, host.state)  # refuses any other name
    Store(host.state, agent, new=True).remove()
    return Store(host.state, agent).remove()
