"""`kind: oauth`: a secret that goes only to its token server, and the tokens that it earns."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote_plus

from stockade.gateway.inspect import masking, oauth
from stockade.gateway.inspect.oauth import Fields, Form, Grant
from stockade.gateway.inspect.secrets import REMEMBERED, Misused, Secret
from stockade.gateway.messages import Headers
from stockade.policy.model import Credential
from stockade.typed import Any

MAX_TOKENS = 256  # of each kind. Past that, the oldest one's placeholder stops working.
_REFRESH = "refresh_token"


class Token(Secret):
    """One that the token server gave. It has no source to be read from again."""

    def __init__(self, credential: Credential, value: str, placeholder: str) -> None:
        self.credential, self.known, self.placeholder = credential, [value], placeholder

    def value(self) -> str:
        return self.known[0]

    def rejected(self, value: str) -> bool:
        return False


class Client(Grant):
    """A client secret or a refresh token."""

    def _begin(self) -> None:
        super()._begin()
        *hosts, self.token_url = self.credential.hosts
        self._for_hosts = self.credential._replace(hosts=tuple(hosts))
        self._access: list[Token] = []  # each list has the latest last
        self._refresh: list[Token] = []
        self._successor = ("", "")  # the source's refresh token, and the one that replaced it

    def _new_placeholder(self) -> str:
        """Clients differ on escaping a secret in Basic authentication. A slash shows which way."""
        text = super()._new_placeholder()
        return text if quote_plus(self._value) == self._value else f"{text[:-21]}/{text[-20:]}"

    def tokens(self) -> list[Secret]:
        return list(self._access)

    def hidden(self) -> dict[str, str]:
        latest = (*self._access[-REMEMBERED:], *self._refresh[-REMEMBERED:])
        own = dict.fromkeys(filter(None, self._successor), self.placeholder) | super().hidden()
        return own | {each.value(): each.placeholder for each in latest}

    def token_request(self, fields: Fields) -> Fields | None:
        return None

    def in_basic(self, headers: Headers) -> Callable[[str], str] | None:
        """If the placeholder is the password, how the client would have spelled the secret."""
        password = (masking.basic(headers.get(b"authorization")) or b"").partition(b":")[2]
        spellings: tuple[Callable[[str], str], ...] = (str, quote_plus)
        found = (spell for spell in spellings if spell(self.placeholder).encode() == password)
        return next(found, None) if self.credential.field != _REFRESH else None

    def fill(self, form: Form, headers: Headers) -> Headers | None:
        """Puts real values in their own fields. None if the request has no placeholder of its."""
        own, used = self.credential.field, False
        if form.has(own, self.placeholder):
            form.swap(own, self.placeholder, self._latest(self.value()))
            used = True
        for token in list(self._refresh):
            if form.has(_REFRESH, token.placeholder):
                form.swap(_REFRESH, token.placeholder, token.value())
                used = True
        if spell := self.in_basic(headers):
            user = (masking.basic(headers.get(b"authorization")) or b"").partition(b":")[0]
            login = masking.base64(user + b":" + spell(self.value()).encode())
            headers, used = headers.with_only(b"authorization", b"Basic " + login), True
        if form.mentions(self.placeholder[-20:]):
            other = "client_secret" if own == _REFRESH else _REFRESH
            raise Misused(
                f"{self.credential.name} may be sent only as the {own} of a form or a JSON object",
                f"if it is a {other}, add field: {other} to the credential",
                widens=True,
            )
        return headers if used else None

    def remember(self, name: str, value: str, placeholder: str) -> None:
        kept = self._refresh if re.search("(?i)refresh", name) else self._access
        with self._lock:
            kept[:] = [each for each in kept if each.placeholder != placeholder][1 - MAX_TOKENS :]
            kept.append(Token(self._for_hosts, value, placeholder))

    def placeholder_of(self, value: str) -> str | None:
        """A server may give the same token again."""
        given = (*self._access, *self._refresh)
        return next((each.placeholder for each in given if each.value() == value), None)

    def _latest(self, first: str) -> str:
        replaced, successor = self._successor
        return successor if first == replaced else first

    def replace(self, old: object, new: str) -> bool:
        """The server gave one refresh token for another. Was that the source's own?"""
        first = self.known[0]
        if self.credential.field == _REFRESH and old == self._latest(first) != new:
            self._successor = (first, new)
            return old == first
        return False


def hand_over(clients: Sequence[Client], sent: Form, reply: bytes) -> tuple[bytes, list[Client]]:
    """A token server's reply, with placeholders. Also returns those whose value it has replaced.

    The sandbox can ask for the reply in any format, so one that is not understood is a ValueError.
    """
    form = Form(reply)
    fields, found = dict(form.pairs), []

    def stand_in(name: str, value: str) -> str:
        known = next(filter(None, (each.placeholder_of(value) for each in clients)), None)
        text = known or oauth.placeholder(name, value, forever=False)
        if name.lower().endswith("token") and oauth.token({name: value}, name):
            for each in clients:
                each.remember(name, value, text)
        found.append(text)
        return text

    shown: Any = oauth.with_placeholders(fields, stand_in=stand_in)
    if not form.strict or not (found or "error" in fields):
        raise ValueError("its reply is neither JSON nor a form with a token in it")
    old, new = dict(sent.pairs).get(_REFRESH), oauth.token(fields, _REFRESH)
    replaced = [each for each in clients if new and each.replace(old, new)]
    return oauth.encode(shown, form.kind), replaced
