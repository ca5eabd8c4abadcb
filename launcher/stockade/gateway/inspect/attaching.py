"""The credentials of one request: which of them it uses, where they go, and what comes back."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import quote

from stockade.gateway.inspect import bodies, clients, masking, oauth
from stockade.gateway.inspect.aws import Keys
from stockade.gateway.inspect.clients import Client
from stockade.gateway.inspect.secrets import Misused, Secret
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.rules.decide import Target, admits
from stockade.policy import urlpaths
from stockade.policy.hosts import covers
from stockade.policy.model import HostRule, Remote


class Attachment:
    """Its methods come in order. They raise ValueError to refuse, and a source's StockadeError."""

    def __init__(self, secrets: Iterable[Secret], target: Target, secure: bool) -> None:
        self._target, self._secure = target, secure
        self.secrets = [each for each in secrets if self._covers(each.credential.hosts)]
        self.used: list[Secret] = []
        self.mask: masking.Mask | None = None
        self.stored = False  # the reply is an object as it was stored, in whatever encoding
        self.replaced: list[Client] = []  # refresh tokens that the server has replaced
        self._tokens: list[Secret] = []  # those of `used` that go in headers or the query
        self._signer: Keys | None = None
        self._grants: list[oauth.Grant] = []  # to whose token server it goes
        self._clients: list[Client] = []  # those of them that it uses
        self._fields: oauth.Fields = {}
        self._sent: dict[Secret, str] = {}
        self._spellings: dict[bytes, bytes] = {}  # of what was sent, beside the values' own

    def _covers(self, rules: Iterable[HostRule]) -> bool:
        return any(covers(rule, self._target.host, self._target.port) for rule in rules)

    def _admits(self, rules: Iterable[HostRule], method: str, request: Request) -> bool:
        return any(
            self._covers([rule])
            and (self._secure or rule.plain)
            and admits(rule, method, request.path)
            for rule in rules
        )

    def choose(self, method: str, request: Request, remotes: list[Remote]) -> Headers:
        """Decides which placeholders will be replaced. The headers still hold them."""
        headers = request.headers
        tokens = [token for each in self.secrets for token in each.tokens()]
        usable = [each for each in tokens if self._admits(each.credential.hosts, method, request)]
        for remote in remotes:
            secret = next((s for s in usable if s.credential.name == remote.credential), None)
            if secret and not headers.get(b"authorization"):
                login = urlpaths.unquote(remote.user) + b":" + secret.placeholder.encode()
                headers = headers.with_only(b"authorization", b"Basic " + masking.base64(login))
        for each in self.secrets:
            if isinstance(each, oauth.Grant) and self._admits([each.token_url], method, request):
                self._grants.append(each)
            elif isinstance(each, Keys) and each.signed(request):
                allowed = self._admits(each.credential.hosts, method, request)
                self._signer = each if allowed else self._signer
        headers = self.without_others(headers, request.path)
        self._tokens = [
            each
            for each in usable
            if masking.carries(headers, each.placeholder.encode())
            or masking.in_query(request.path, each.credential.query, each.placeholder, "")
            != request.path
        ]
        self.used = [*self._tokens, *filter(None, [self._signer])]
        return headers

    def without_others(self, headers: Headers, path: str) -> Headers:
        """Where a credential is exclusive, a request may carry no other."""
        for origin in [s.credential.origin for s in self.secrets if s.credential.exclusive][:1]:
            if place := self._other_credential(headers, path):
                raise ValueError(f"{place} holds another credential, and {origin} is exclusive")
            return headers.without(b"cookie")  # it could be a stranger's session
        return headers

    def _other_credential(self, headers: Headers, path: str) -> str | None:
        tokens = [token for each in self.secrets for token in each.tokens()]
        if any(isinstance(each, Client) and each.in_basic(headers) for each in self._grants):
            headers = headers.without(b"authorization")
        if self._signer:  # all of these are written anew, or are S3's keys for encrypting objects
            signing = (b"authorization", b"x-amz-")
            headers = Headers(h for h in headers if not h[0].lower().startswith(signing))
            path = re.sub(rf"\bX-Amz-Credential={self._signer.key_id}[^&]*", "", path)
        named = {name for each in tokens for name in each.credential.query}
        placeholders = (each.placeholder.encode() for each in (*self.secrets, *tokens))
        return masking.other_credential(headers, path, placeholders, named)

    def in_headers(self, headers: Headers) -> Headers:
        shown = headers.get(b"authorization")
        for secret in self._tokens:
            real = self._sent[secret] = secret.value()
            headers = masking.put_in(headers, secret.placeholder.encode(), real.encode())
        self._note_login(shown, headers)
        self._make_mask()
        return headers

    def _note_login(self, shown: bytes, headers: Headers) -> None:
        scheme, _, sent = headers.get(b"authorization").partition(b" ")
        if scheme == b"Basic" and sent != shown.partition(b" ")[2]:
            self._spellings[sent] = shown.partition(b" ")[2]

    def _make_mask(self) -> None:
        hidden = {
            form: placeholder.encode()
            for secret in (*self.secrets, *self._tokens)
            for value, placeholder in secret.hidden().items()
            for form in masking.forms(value.encode())
        }
        self.mask = masking.Mask(self._spellings | hidden) if hidden else None

    def put_in(self, request: Request, keep: Callable[[Request], Request]) -> Request | Response:
        """The request with real values, or an answer in a token server's place.

        `keep` makes its body one that can be read more than once.
        """
        if self._grants:
            body = bodies.whole(request.body or (), oauth.MAX_BYTES)
            self._fields = oauth.decode(body)
            for grant in self._grants:
                if answer := grant.token_request(self._fields):
                    status = (400, b"Bad Request") if "error" in answer else (200, b"OK")
                    headers = Headers([(b"Content-Type", oauth.CONTENT_TYPES["json"])])
                    return Response(*status, headers, [oauth.encode(answer, "json")])
            request = self._for_token_server(request._replace(body=request.body and [body]), body)
        if self._signer:
            if self._tokens:
                raise Misused("it is signed for AWS, and has another placeholder too")
            request, service, hidden = self._signer.sign(request, keep)
            self._spellings |= {text.encode(): b"" for text in hidden}
            self.stored = service.startswith("s3")
            self._sent[self._signer] = ""
        path, headers = request.path, self.in_headers(request.headers)
        for each in self._tokens:
            real = quote(self._sent[each], safe="")
            path = masking.in_query(path, each.credential.query, each.placeholder, real)
        return request._replace(path=path, headers=headers)

    def _for_token_server(self, request: Request, body: bytes) -> Request:
        form = self._form = oauth.Form(body)
        headers = request.headers
        for each in self._grants:
            if isinstance(each, Client) and (filled := each.fill(form, headers)) is not None:
                headers = filled
                self._clients.append(each)
        if not self._clients:
            return request
        self.used += self._clients
        for name, value in form.pairs if form.changed else ():  # it may be an old token
            if name == "refresh_token" and isinstance(value, str) and not form.has(name, value):
                self._spellings |= dict.fromkeys(masking.forms(value.encode()), b"")
        self._note_login(request.headers.get(b"authorization"), headers)
        if not form.changed:
            return request._replace(headers=headers)
        # Written and labelled anew, so that the server finds the value in no other field.
        body = form.encode()
        headers = headers.without(b"content-encoding").with_only(
            b"content-length", b"%d" % len(body)
        )
        headers = headers.with_only(b"content-type", oauth.CONTENT_TYPES[form.kind])
        return request._replace(headers=headers, body=[body])

    def reply(self, reply: Response) -> Response:
        """A final one. From a token server, it gets placeholders for its tokens."""
        succeeded = reply.status // 100 == 2
        if self._clients and reply.status // 100 == 3:
            raise ValueError("it answered with a redirect, which could carry a token")
        logins = [each for each in self._grants if not isinstance(each, Client)]
        if not (reply.body and (self._clients or (logins and succeeded))):
            return reply
        body, headers = reply.body, reply.headers
        if headers.get(b"content-encoding").lower() == b"gzip":
            body, headers = bodies.gunzipped(body), headers.without(b"content-encoding")
        text = bodies.whole(body, oauth.MAX_BYTES)
        for grant in logins if succeeded else ():
            text = grant.token_reply(self._fields, text)
        if self._clients:
            try:
                text, self.replaced = clients.hand_over(self._clients, self._form, text)
            except ValueError:
                if succeeded:
                    raise  # while an error's page is only masked
            headers = headers.without(b"set-cookie")  # it may be a session of its own
            self._make_mask()
        headers = headers.with_only(b"content-length", b"%d" % len(text))
        return reply._replace(headers=headers, body=[text])

    def signs(self, request: Request, name: bytes) -> bool:
        """Does a signature cover this header?"""
        signature = request.headers.get(b"authorization") + request.path.encode()
        return bool(self._signer) and name in signature

    def tries_again(self, status: int) -> bool:
        """Tells each secret that was sent if it was turned down. Has any a new value at once?"""
        return any([s.rejected(v) for s, v in self._sent.items() if status in s.rejections])  # noqa: C419
