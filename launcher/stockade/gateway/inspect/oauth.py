"""What goes to and comes from an OAuth token server (RFC 6749), with placeholders. No I/O."""

import base64
import json
import math
import os
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

from stockade.gateway.inspect.secrets import Secret, make_placeholder
from stockade.policy.model import HostRule

MAX_BYTES = 64 * 1024
CONTENT_TYPES = {"json": b"application/json", "form": b"application/x-www-form-urlencoded"}
# A client whose placeholder never expires asks for no refresh, and so has nothing to save.
_FOREVER = 10 * 365 * 86400
_SECRET_FIELD = re.compile(r"(?i)(token|secret|key)$")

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
            return dict(json.loads(body))
        return dict(parse_qsl(body.decode()))
    return {}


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


def _placeholder(name: str, value: str) -> str:
    """Clients read a JSON Web Token's claims. Without its signature it proves nothing."""
    if not (claims := _claims(value)):
        return make_placeholder(name, value)
    parts = (json.dumps(claims | {"exp": int(time.time()) + _FOREVER}).encode(), os.urandom(48))
    encoded = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return ".".join((value.partition(".")[0], *encoded))


def with_placeholders(value: Any, name: str = "") -> Any:
    """A reply in which each token, at any depth, is a placeholder that does not expire."""
    if isinstance(value, dict):
        return {key: with_placeholders(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [with_placeholders(each, name) for each in value]
    if name.endswith("expires_in"):
        return _FOREVER
    secret = isinstance(value, str) and value and _SECRET_FIELD.search(name)
    return _placeholder(name, value) if secret else value
