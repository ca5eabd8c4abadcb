"""One inspected request: the rules, git, private content, then credentials; and its response."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from stockade.errors import StockadeError
from stockade.gateway.inspect import bodies, gitgate, leaks, masking, oauth
from stockade.gateway.inspect.fingerprints import Index
from stockade.gateway.inspect.secrets import Ended, Secret, Secrets
from stockade.gateway.journal import Journal, Refused
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.rules.decide import Decision, Judge, Target, admits
from stockade.host.certificates import Trust
from stockade.policy import urlpaths
from stockade.policy.hosts import covers
from stockade.policy.model import Policy

# With these, a server acts on another method or path than the one that was judged.
_OVERRIDE = re.compile(rb"x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]", re.IGNORECASE)
_READABLE = (b"", b"identity", b"gzip")


class Pipeline:
    """What a run's inspected requests share. Any number of them may be open on one connection."""

    def __init__(
        self, policy: Policy, trust: Trust, secrets: Secrets, judge: Judge, journal: Journal
    ) -> None:
        self.policy, self.trust, self.secrets = policy, trust, secrets
        self.judge, self.journal = judge, journal
        self._open: set[Exchange] = set()
        self.forges: gitgate.Forges  # set where there is a `git` entry

    @cached_property
    def index(self) -> Index:
        return Index(self.secrets.private)

    def searches(self, target: Target) -> bool:
        """Must what goes there be searched for private content?"""
        trusted = any(
            covers(rule, target.host, target.port) for rule in self.policy.gateway.trusted
        )
        return bool(self.secrets.private) and not trusted

    @contextmanager
    def begin(self, target: Target, secure: bool, peer: Callable[[], str]) -> Iterator["Exchange"]:
        """For an admitted target. `peer` gives the server's address, which a held push records."""
        with ExitStack() as stack:
            self._open.add(exchange := Exchange(self, target, secure, peer, stack))
            stack.callback(self._open.discard, exchange)
            stack.callback(exchange.log_answer, None)
            yield exchange

    def finish(self) -> None:
        """At the end of the run, log the requests that still wait for an answer."""
        for exchange in list(self._open):
            exchange.log_answer(None)


class Exchange:
    """One request and its responses. If it becomes a WebSocket, `scan` and `mask` go on."""

    def __init__(
        self,
        pipeline: Pipeline,
        target: Target,
        secure: bool,
        peer: Callable[[], str],
        stack: ExitStack,
    ) -> None:
        self._pipeline, self._target, self._secure = pipeline, target, secure
        self._peer, self._stack = peer, stack
        self._index = pipeline.index if pipeline.searches(target) else None
        self._secrets = [
            secret
            for secret in pipeline.secrets.credentials
            if any(covers(rule, target.host, target.port) for rule in secret.credential.hosts)
        ]
        self._used: list[Secret] = []
        self._sent: dict[Secret, str] = {}
        self._granting: tuple[oauth.Grant, oauth.Fields] | None = None
        self._logged: tuple[str, str | None] = ("-", None)  # the method and the path
        self._unanswered: list[Decision] = []  # at most one: a list, as `pop` is atomic
        self.scan = leaks.Scan(self._index) if self._index else None
        self.mask: masking.Mask | None = None

    def _log(self, decision: Decision, status: int | None) -> None:
        used = ", ".join(secret.credential.name for secret in self._used if decision.allowed)
        self._pipeline.journal.request(self._target, decision, *self._logged, status, used or None)

    def log_answer(self, status: int | None) -> None:
        try:
            decision = self._unanswered.pop()
        except IndexError:
            return
        self._log(decision, status)

    def refuse(self, why: Decision | str, status: int | None = 403) -> Refused:
        decision = Decision(False, why) if isinstance(why, str) else why
        self._log(decision, status)
        return Refused.of("this request", decision)

    def request(self, request: Request) -> Request | Response:
        """The request to send, or an answer in the server's place. Raises Refused or Unreachable.

        The body is read only if the head is allowed. One that is not read comes back as it was.
        """
        self._search_head(request)  # before the method and path can reach the log
        method = "WEBSOCKET" if request.websocket else request.method
        self._logged = (method[:32], request.path.partition("?")[0][:2048])
        self._gate = gate = gitgate.Gate(self._pipeline.policy, self._target, request)
        if refusal := gate.refusal():
            raise self.refuse(refusal)
        decision = self._judge(method, request)
        # An extension would compress frames, in which nothing could be searched or masked.
        headers = self._choose_credentials(method, request).without(b"sec-websocket-extensions")
        self._rewrites = gate.advertises and (gate.holds or bool(self._index))
        if self._secrets or self._rewrites:
            headers = headers.with_only(b"accept-encoding", b"identity")
        request = request._replace(headers=headers)
        if gate.lfs_call:
            return self._large_files(request, decision)
        try:
            if self._index or (gate.pushes and gate.limits):
                request = self._examine_body(request)
            if grant := self._grant_for(request):
                body = bodies.whole(request.body or (), oauth.MAX_BYTES)
                if answer := self._token_request(grant, oauth.decode(body)):
                    self._log(decision._replace(reason="answered by the gateway"), answer.status)
                    return answer
                request = request._replace(body=request.body and [body])
        except gitgate.Declined as declined:
            self._log(declined.decision, declined.answer.status)
            return declined.answer
        except ValueError as error:
            raise self.refuse(str(error)) from None
        request = request._replace(headers=self._swap_credentials(request.headers))
        self._unanswered.append(decision)
        self._url = b"https://" + request.authority + request.path.encode()
        return request

    def _visit(self, headers: Headers) -> gitgate.Visit:
        return self._gate.visit(self._swap_credentials(headers), self._secure, self._used)

    def _large_files(self, request: Request, decision: Decision) -> Response:
        visit, call = self._visit(request.headers), self._gate.lfs_call
        answer = self._pipeline.forges.large_files(visit, call, request.body or ())
        self._log(decision._replace(reason="answered by the gateway"), answer.status)
        body = b"".join(answer.body or ())
        return answer._replace(body=[self.mask.whole(body) if self.mask else body])

    def _search_head(self, request: Request) -> None:
        if self._index:
            start = (request.method.encode(), request.path.encode(), request.authority)
            try:
                leaks.Scan(self._index).feed(
                    b"\n".join((*start, *map(b": ".join, request.headers)))
                )
            except leaks.Tripped as error:
                raise self.refuse(str(error)) from None

    def _judge(self, method: str, request: Request) -> Decision:
        judge, (_, host, port) = self._pipeline.judge, self._target
        decision = judge.request(host, port, method, request.path)
        if not decision.allowed:
            raise self.refuse(decision)
        overrides = any(_OVERRIDE.fullmatch(n.replace(b"_", b"-")) for n, _ in request.headers)
        overrides |= bool(re.search(rb"[?&;]_method=", urlpaths.unquote(request.path)))
        if overrides and judge.needs_requests(host, port):
            raise self.refuse("it overrides its own method or path")
        return decision

    def _choose_credentials(self, method: str, request: Request) -> Headers:
        """Decides which placeholders will be replaced. The headers still hold them."""
        (_, host, port), headers = self._target, request.headers
        path = urlpaths.normalise(request.path.partition("?")[0])
        usable = {
            secret.credential.name: secret
            for secret in self._secrets
            for rule in secret.credential.hosts
            if covers(rule, host, port)
            and (self._secure or rule.plain)
            and admits(rule, method, path)
        }
        for remote in self._gate.remotes:
            secret = usable.get(remote.credential or "")
            if secret and not headers.get(b"authorization"):
                login = urlpaths.unquote(remote.user) + b":" + secret.placeholder.encode()
                headers = headers.with_only(b"authorization", b"Basic " + masking.base64(login))
        for origin in [s.credential.origin for s in self._secrets if s.credential.exclusive][:1]:
            placeholders = (secret.placeholder.encode() for secret in self._secrets)
            if place := masking.other_credential(headers, request.path, placeholders):
                raise self.refuse(f"{place} holds another credential, and {origin} is exclusive")
            headers = headers.without(b"cookie")  # it could be a stranger's session
        self._used = [
            s for s in usable.values() if masking.carries(headers, s.placeholder.encode())
        ]
        return headers

    def _examine_body(self, request: Request) -> Request:
        """All of it waits outside the sandbox until it has been looked at."""
        gate, folder, headers = self._gate, self._pipeline.secrets.folder, request.headers
        file = self._stack.enter_context(tempfile.SpooledTemporaryFile(leaks.WINDOW, dir=folder))  # noqa: SIM115
        body, encoding = request.body or (), headers.get(b"content-encoding").lower()
        if gate.pushes and encoding == b"gzip":
            # As JGit sends it. The server gets the very bytes that were judged.
            bodies.spool(bodies.gunzipped(body), file)
            headers, encoding = headers.without(b"content-encoding"), b""
            headers = headers.with_only(b"content-length", b"%d" % file.tell())
        else:
            bodies.spool(body, file)
        if gate.pushes and encoding:
            raise ValueError("a push in this encoding cannot be read")
        if gate.pushes:
            trust, held = self._pipeline.trust, None
            if gate.holds:
                held = gate.destination(headers, self._secure, self._peer(), trust, self._used)

            def includes(old: str, tips: list[str]) -> bool:
                return self._pipeline.forges.includes(self._visit(headers), old, tips)

            gitgate.check(gate.remotes, file, self._index, folder, held, includes)
        elif self._index:
            scan = leaks.Scan(self._index)
            if encoding == b"deflate":
                scan.expect_deflate()
            elif encoding not in _READABLE:
                raise ValueError(
                    "its body has an encoding that cannot be searched for private content"
                )
            for part in bodies.replay(file):
                scan.feed(part)
        return request._replace(headers=headers, body=request.body and bodies.replay(file))

    def _grant_for(self, request: Request) -> oauth.Grant | None:
        """The credential to whose token server this goes."""
        (_, host, port), path = self._target, urlpaths.normalise(request.path.partition("?")[0])
        for grant in (each for each in self._secrets if isinstance(each, oauth.Grant)):
            url = grant.token_url
            if self._secure and covers(url, host, port) and admits(url, request.method, path):
                return grant
        return None

    def _token_request(self, grant: oauth.Grant, fields: oauth.Fields) -> Response | None:
        self._granting = (grant, fields)
        with self._reading_a_secret():
            if not (answer := grant.token_request(fields)):
                return None
        status = (400, b"Bad Request") if "error" in answer else (200, b"OK")
        headers = Headers([(b"Content-Type", oauth.CONTENT_TYPES["json"])])
        return Response(*status, headers, [oauth.encode(answer, "json")])

    def _token_reply(self, grant: oauth.Grant, fields: oauth.Fields, reply: Response) -> Response:
        body, headers = reply.body or (), reply.headers
        if headers.get(b"content-encoding").lower() == b"gzip":
            body, headers = bodies.gunzipped(body), headers.without(b"content-encoding")
        try:
            text = grant.token_reply(fields, bodies.whole(body, oauth.MAX_BYTES))
        except (ValueError, OSError, RecursionError) as error:
            why = getattr(error, "strerror", None) or str(error)
            raise self._pipeline.journal.unreachable(self._target, why) from None
        headers = headers.with_only(b"content-length", b"%d" % len(text))
        return reply._replace(headers=headers, body=[text])

    @contextmanager
    def _reading_a_secret(self) -> Iterator[None]:
        try:
            yield
        except Ended as error:
            raise self.refuse(Decision(False, str(error), hint=error.hint)) from None
        except StockadeError as error:
            raise self._pipeline.journal.unreachable(self._target, str(error)) from None

    def _swap_credentials(self, headers: Headers) -> Headers:
        shown = headers.get(b"authorization").partition(b" ")[2]
        for secret in self._used:
            with self._reading_a_secret():
                real = self._sent[secret] = secret.value()
            headers = masking.put_in(headers, secret.placeholder.encode(), real.encode())
        hidden = {
            form: secret.placeholder.encode()
            for secret in self._secrets
            for value in secret.known
            for form in masking.forms(value.encode())
        }
        scheme, _, sent = headers.get(b"authorization").partition(b" ")
        if hidden and scheme == b"Basic" and sent != shown:
            hidden[sent] = shown
        self.mask = masking.Mask(hidden) if hidden else None
        return headers

    def response(self, response: Response) -> Response:
        """What the sandbox gets of an interim or final one. An unchanged body comes back unread."""
        if response.status >= 200 or response.status == 101:
            self.log_answer(response.status)
        if self._granting and response.status // 100 == 2 and response.body:
            response = self._token_reply(*self._granting, response)
        status, reason, headers, body = response
        if status == 401 and any([each.rejected(value) for each, value in self._sent.items()]):  # noqa: C419
            # The client sends it again, so no request's body need be kept here.
            status, reason = 307, b"Temporary Redirect"
            headers = headers.with_only(b"location", self._url)
        if mask := self.mask:
            reason = mask.whole(reason)
            headers = Headers((mask.whole(name), mask.whole(value)) for name, value in headers)
        rewrites = self._rewrites and status == 200
        if body and (mask or rewrites):
            if (encoding := headers.get(b"content-encoding").lower()) not in _READABLE:
                why = "its reply has an encoding in which a credential could not be seen"
                raise self._pipeline.journal.unreachable(self._target, why)
            if encoding == b"gzip" or rewrites:
                headers = headers.without(b"content-encoding", b"content-length")
            body = bodies.gunzipped(body) if encoding == b"gzip" else body
            body = gitgate.whole_objects_only(body) if rewrites else body
            body = mask.stream(body) if mask else body
        return Response(status, reason, headers, body)
