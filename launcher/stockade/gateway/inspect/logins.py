"""A log-in of `stockade login` as a credential: while it is made, and in the runs that use it."""

import os
import time
from _thread import allocate_lock
from collections.abc import Callable

from stockade.errors import StockadeError
from stockade.gateway.inspect import oauth
from stockade.gateway.inspect.oauth import Fields, Grant
from stockade.gateway.inspect.secrets import REMEMBERED, Ended
from stockade.policy.logins import Recipe
from stockade.state.logins import Login, Store

_CLIENT = ["client_id", "client_secret"]
_UNSUPPORTED = {"error": "unsupported_grant_type"}


class NewLogin(Grant):
    """Keeps the tokens for which the agent trades its code. The agent gets placeholders."""

    def __init__(self, recipe: Recipe, store: Store) -> None:
        self.credential, self.token_url, self._store = recipe.new(), recipe.token_url, store
        self.placeholder, self.known = os.urandom(16).hex(), []

    def value(self) -> str:
        return self.known[0]

    def rejected(self, value: str) -> bool:
        return False

    def token_request(self, fields: Fields) -> Fields | None:
        # Codex goes on to ask for an API key, which it would save as it is. It can do without.
        return None if fields.get("grant_type") == "authorization_code" else _UNSUPPORTED

    def token_reply(self, request: Fields, reply: bytes) -> bytes:
        fields, now = oauth.decode(reply), time.time()
        if not (access := oauth.token(fields, "access_token")):
            raise ValueError("its reply holds no access token")
        # Unless told, a client may suppose that its refresh token lasts a month.
        shown = oauth.with_placeholders(fields | {"refresh_token_expires_in": 0})
        refresh = oauth.token(fields, "refresh_token")
        client = {key: request[key] for key in _CLIENT if key in request}
        self._store.save(Login(access, refresh, client, now, oauth.expiry(fields, now), shown))
        self.known.insert(0, access)
        self.placeholder = shown["access_token"]
        return oauth.encode(shown, "json")


class StoredLogin(Grant):
    """Read for each request, since any run may have refreshed it."""

    def __init__(
        self, recipe: Recipe, store: Store, shown: Fields, refresh: Callable[[str], None]
    ) -> None:
        """`refresh` takes the argument of `Login.due`, and leaves its outcome in the store."""
        self.credential, self.token_url, self._store = recipe.stored(), recipe.token_url, store
        self._shown, self._refresh, self._lock = shown, refresh, allocate_lock()
        self.placeholder, self.known = shown["access_token"], []
        self._load()

    def _load(self) -> Login:
        if not (login := self._store.load()):
            raise self._ended("it was removed")
        self.known = [*dict.fromkeys((login.access, *self.known))][:REMEMBERED]
        return login

    def _ended(self, why: str) -> Ended:
        agent = self._store.agent
        hint = f"to log in again, run outside the sandbox: stockade login {agent}"
        return Ended(f"the log-in for {agent} has ended, as {why}", hint=hint)

    def _failure(self, login: Login, why: str) -> StockadeError:
        if login.ended:
            return self._ended(login.failure)
        return StockadeError(f"the log-in for {self._store.agent} was not refreshed: {why}")

    def value(self, rejected: str = "") -> str:
        with self._lock:
            login, fault = self._load(), ""
            if login.due(rejected):
                try:
                    self._refresh(rejected)
                except StockadeError as error:
                    fault = str(error)
                login = self._load()
        # A token that was only about to expire serves until it does.
        if (why := fault or login.failure) and (login.expired or login.access == rejected):
            raise self._failure(login, why)
        return login.access

    def rejected(self, value: str) -> bool:
        try:
            return self.value(value) != value
        except Ended:
            login = self._store.load()
            return not login or login.expired  # the next try is told why, and is not sent
        except StockadeError:
            return False

    def token_request(self, fields: Fields) -> Fields | None:
        """Nothing of a sandbox's goes into a refresh: it could narrow the scope for every run."""
        if fields.get("refresh_token", "") != self._shown.get("refresh_token"):
            return None
        self.value()
        if (login := self._load()).failure:
            raise self._failure(login, login.failure)
        return self._shown
