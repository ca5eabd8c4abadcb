"""`kind: aws`: the user's keys, which sign again what the sandbox signed with placeholders."""

import base64
import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from urllib.parse import quote

from stockade.errors import StockadeError, install_extra
from stockade.gateway.inspect.secrets import REMEMBERED, Secret
from stockade.gateway.messages import Headers, Request, Response
from stockade.policy import urlpaths
from stockade.typed import Any

_EARLY = 600  # seconds before they expire, keys are read again; a request may wait in a queue
_RETRY_SECONDS = 30  # AWS answers a stale key as it does a common mistake


def refusal(request: Request, text: str) -> Response:
    """In the form of its service's errors. A client shows no reason that it cannot parse."""
    from html import escape

    signature = request.headers.get(b"authorization") + urlpaths.unquote(request.path)
    error = f"<Error><Code>AccessDenied</Code><Message>{escape(text)}</Message></Error>"
    kind = b"text/xml"
    if b"/ec2/aws4_request" in signature:
        error = f"<Response><Errors>{error}</Errors></Response>"
    elif b"form" in request.headers.get(b"content-type"):
        error = f"<ErrorResponse>{error}</ErrorResponse>"
    elif not re.search(rb"/s3[\w-]*/aws4_request|AWSAccessKeyId=|^AWS ", signature):
        error = json.dumps({"__type": "AccessDeniedException", "message": text})
        kind = b"application/json"
    return Response(403, b"Forbidden", Headers([(b"Content-Type", kind)]), [error.encode()])


class Keys(Secret):
    """Its text is the JSON of `host.aws`. Its placeholder stands for the secret key."""

    rejections = (400, 401, 403)

    def _begin(self) -> None:
        self.known: list[str] = []
        self._remember()

    def _remember(self) -> None:
        self._keys: dict[str, Any] = json.loads(self._value)
        hidden = filter(None, (self._keys["secret"], self._keys["token"], *self.known))
        self.known = [*dict.fromkeys(hidden)][:REMEMBERED]

    def _new_placeholder(self) -> str:
        return os.urandom(10).hex() + hashlib.sha256(self.credential.name.encode()).hexdigest()[:20]

    @property
    def key_id(self) -> str:
        """The placeholder for the access key's id."""
        digest = hashlib.sha256(self.placeholder.encode()).digest()
        return "AKIA" + base64.b32encode(digest)[:16].decode()

    def tokens(self) -> list[Secret]:
        return []

    def variables(self) -> list[tuple[str, str, str]]:
        keys = self._keys
        return [
            ("AWS_ACCESS_KEY_ID", self.key_id, keys["id"]),
            ("", self.placeholder, keys["token"]),
            *((name, keys["region"], "") for name in ("AWS_REGION", "AWS_DEFAULT_REGION")),
        ]

    def signed(self, request: Request) -> bool:
        """Does the request say that it was signed with the placeholders?"""
        query = urlpaths.unquote(request.path.partition("?")[2]).decode("latin-1")
        in_query = re.search(rf"(^|&)(X-Amz-Credential|AWSAccessKeyId)={self.key_id}", query)
        return bool(in_query) or self.key_id.encode() in request.headers.get(b"authorization")

    def sign(
        self, request: Request, keep: Callable[[Request], Request]
    ) -> tuple[Request, str, list[str]]:
        """Also returns the service, and more to mask in the reply. `keep` lets a body be reread."""
        from stockade.gateway.inspect import minting, sigv4  # botocore is slow to import

        claim = sigv4.claim(request)
        request, whole = minting.check(request, claim.service, self.credential.reveal)
        placeholders = sigv4.KeyPair(self.key_id, self.placeholder, "")
        request, way = sigv4.verified(request, claim, placeholders, keep, hashed=whole)
        keys = json.loads(self.value())
        real = sigv4.KeyPair(keys["id"], keys["secret"], keys["token"])
        request, signature = sigv4.signed_again(request, claim, way, real)
        # To a wrong signature, S3 answers with the text that it expected, also in hexadecimal.
        tokens = filter(None, (real.token, quote(real.token, safe="")))
        return request, claim.service, [signature, *(each.encode().hex(" ") for each in tokens)]

    def value(self) -> str:
        with self._lock:
            now, expires = time.time(), self._keys["expires"]
            due = self._read_at + (_RETRY_SECONDS if self._rejected else self.credential.source.ttl)
            if expires and not self._rejected:
                due = max(expires - _EARLY, (self._read_at + expires) / 2, self._read_at + 1)
            if now > min(due, max(expires or due, self._read_at + 1)):
                try:
                    self._value = self._read()
                    self._remember()
                except StockadeError:
                    if not expires or expires < time.time():
                        raise  # keys that were only about to expire serve until they do
                self._read_at, self._rejected = time.time(), False
            return self._value

    def _checked(self, text: str) -> str:
        return text

    def _read(self) -> str:
        if not find_spec("botocore"):
            raise StockadeError(
                "kind: aws needs botocore, which is not installed",
                where=self.credential.origin,
                hint=f"{install_extra('aws')}\n"
                "or, beside Stockade's .deb: sudo apt-get install python3-botocore",
            )
        [profile] = self.credential.source.words
        try:
            folder = os.getcwd()  # where a relative AWS_CONFIG_FILE starts
        except FileNotFoundError:
            folder = "/"
        words = (sys.executable, "-P", "-m", "stockade.host.aws")
        # Not as arguments, which have room for only so many places.
        asked = json.dumps([profile, folder, *self._untrusted.places]).encode()
        text = self._output(words, sys.executable, "botocore", asked=asked)
        found = json.loads(text)
        if "fault" in found:
            raise self._missing(found["fault"], failed=found["failed"])
        if not re.fullmatch(r"[!-~]+", "".join(found[key] for key in ("id", "secret", "token"))):
            raise self._missing("its keys are not one word of ASCII each", failed=True)
        return text
