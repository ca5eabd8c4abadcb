"""What goes to and comes from an OAuth token server (RFC 6749), with placeholders. No I/O."""

import base64
import json
import math
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

from stockade.gateway import shallow
from stockade.gateway.inspect.secrets import Secret, make_placeholder
from stockade.policy.model import HostRule
from stockade.typed import Any

MAX_BYTES = 64 * 1024
CONTENT_TYPES = {"json": b"application/json", "form": b"application/x-www-form-urlencoded"}
# A client whose placeholder never expires asks for no refresh, and so has nothing to save.
_FOREVER = 10 * 365 * 86400
_SECRET_FIELD = re.compile(r"(?i)(token|secret|key)$")
_FORM = re.compile(rb"[\w.~%+&=:/,*-]*")

Fields = dict[str, Any]


class Grant(Secret, ABC):
    """A credential that also has a part in the requests to its token server."""

    token_url: HostRule

    @abstractmethod
    def token_request(self, fields: Fields) -> Fields | None:
        """An answer in the server's place, or None to send the request on."""

    def token_reply(self, request: Fields, reply: bytes) -> bytes:
        """What the sandbox gets of a successful one."""
        return reply


def decode(body: bytes) -> Fields:
    """JSON or a form, whatever it is labelled. Anything else has no fields."""
    with suppress(ValueError, RecursionError):
        if body.lstrip().startswith(b"{"):
            return dict(shallow.loads(body))
        return dict(parse_qsl(body.decode()))
    return {}


class Form:
    """A body in which single values can be replaced. Unlike `decode`, it keeps repeated fields."""

    def __init__(self, body: bytes) -> None:
        self.kind = "json" if body.lstrip().startswith(b"{") else "form"
        self.pairs: list[tuple[str, Any]] = []
        self.changed = self.strict = False  # `strict` if it can be nothing else than its kind
        self._body = body
        with suppress(ValueError, RecursionError):
            if self.kind == "json":
                self.pairs = list(shallow.loads(body).items())
            else:
                self.pairs = parse_qsl(body.decode().strip(), True, errors="strict")
            self.strict = self.kind == "json" or bool(_FORM.fullmatch(body.strip()))
        self._given = self.pairs

    def has(self, name: str, value: str) -> bool:
        """As it came, whatever has been swapped since."""
        return (name, value) in self._given

    def mentions(self, text: str) -> bool:
        return text in repr(self.pairs) if self.pairs else text.encode() in self._body

    def swap(self, name: str, old: str, new: str) -> None:
        self.pairs = [(name, new) if pair == (name, old) else pair for pair in self.pairs]
        self.changed = True

    def encode(self) -> bytes:
        text = json.dumps(dict(self.pairs)) if self.kind == "json" else urlencode(self.pairs)
        return text.encode()


def encode(fields: Fields, kind: str) -> bytes:
    return (json.dumps(fields) if kind == "json" else urlencode(fields)).encode()


def token(reply: Fields, name: str) -> str:
    """Empty unless it could go in a header."""
    value = reply.get(name)
    return value if isinstance(value, str) and re.fullmatch(r"[!-~]{1,16384}", value) else ""


def _claims(text: str) -> Fields:
    """Those of a JSON Web Token. Any other text has none."""
    if found := re.fullmatch(r"eyJ[\w-]+\.(eyJ[\w-]+)\.[\w-]+", text, re.ASCII):
        with suppress(ValueError):
            return decode(base64.urlsafe_b64decode(found[1] + "=="))
    return {}


def expiry(reply: Fields, now: float) -> float | None:
    """By this machine's clock, which need not agree with the server's."""
    claims = _claims(token(reply, "access_token"))
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        lasts = float(reply.get("expires_in") or claims["exp"] - claims.get("iat", now))
        return now + lasts if 0 < lasts < math.inf else None
    return None


def placeholder(name: str, value: str, *, forever: bool = True) -> str:
    """Clients read a JSON Web Token's claims. Without its signature it proves nothing."""
    if not (claims := _claims(value)):
        return make_placeholder(name, value)
    claims |= {"exp": int(time.time()) + _FOREVER} if forever else {}
    parts = (json.dumps(claims).encode(), os.urandom(48))
    encoded = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return ".".join((value.partition(".")[0], *encoded))


def with_placeholders(
    value: Any, name: str = "", stand_in: Callable[[str, str], str] | None = None
) -> Any:
    """A reply in which each token, at any depth, is a placeholder.

    `stand_in` makes one of a field's name and value. Without it, they are ones that do not expire.
    """
    if isinstance(value, dict):
        return {key: with_placeholders(each, key, stand_in) for key, each in value.items()}
    if isinstance(value, list):
        return [with_placeholders(each, name, stand_in) for each in value]
    if name.endswith("expires_in") and not stand_in:
        return _FOREVER
    secret = isinstance(value, str) and value and _SECRET_FIELD.search(name)
    return (stand_in or placeholder)(name, value) if secret else value
