"""One inspected request: the rules, git, private content, then credentials; and its response."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from stockade.errors import StockadeError
from stockade.gateway.inspect import aws, bodies, gitgate, grpc, leaks, masking
from stockade.gateway.inspect.attaching import Attachment
from stockade.gateway.inspect.fingerprints import Index
from stockade.gateway.inspect.secrets import Ended, Misused, Secrets
from stockade.gateway.journal import Journal, Refused
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.rules.decide import Decision, Judge, Target
from stockade.host.certificates import Trust
from stockade.policy import urlpaths
from stockade.policy.hosts import covers
from stockade.policy.model import Policy
from stockade.state import events
from stockade.typed import IO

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


def _size_in_memory(message: Request | Response) -> int:
    return sum(map(len, message.body)) if isinstance(message.body, list) else 0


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
        self._credentials = Attachment(pipeline.secrets.credentials, target, secure)
        self._logged: tuple[str, str | None] = ("-", None)  # the method and the path
        self._unanswered: list[Decision] = []  # at most one: a list, as `pop` is atomic
        self.scan = leaks.Scan(self._index) if self._index else None

    @property
    def mask(self) -> masking.Mask | None:
        return self._credentials.mask

    def _log(self, decision: Decision, status: int | None) -> None:
        names = (secret.credential.name for secret in self._credentials.used if decision.allowed)
        used = ", ".join(dict.fromkeys(names))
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
        try:
            with self._refusing():
                decision, request = self._judge(method, request)
                room = self._stack.enter_context(bodies.Room())
                room.hold(_size_in_memory(request))
                sent = self._allowed(method, request)
                room.hold(max(_size_in_memory(request), _size_in_memory(sent)))
        except gitgate.Declined as declined:
            self._log(declined.decision, declined.answer.status)
            return declined.answer
        except Refused as error:
            if any(
                isinstance(s, aws.Keys) and s.signed(request) for s in self._credentials.secrets
            ):
                return aws.refusal(request, f"Stockade refused {error}")
            raise
        if isinstance(sent, Response):
            self._log(decision._replace(reason="answered by the gateway"), sent.status)
        else:
            self._unanswered.append(decision)
            self._url = b"https://" + request.authority + request.path.encode()
        return sent

    def _allowed(self, method: str, request: Request) -> Request | Response:
        gate, credentials = self._gate, self._credentials
        headers = credentials.choose(method, request, gate.remotes)
        # An extension would compress frames, in which nothing could be searched or masked.
        request = request._replace(headers=headers.without(b"sec-websocket-extensions"))
        self._rewrites = gate.advertises and (gate.holds or bool(self._index))
        if gate.lfs_call:
            return self._large_files(request)
        if gate.other_lfs:
            if not (download := self._pipeline.forges.download_only(request)):
                raise ValueError(gate.elsewhere())
            request, headers = download, download.headers
        streams = grpc.has_messages(headers) and not headers.get(b"content-length")
        if self.scan and request.body and streams and not gate.pushes:
            request = request._replace(
                body=self._logging(grpc.searched(request.body, self.scan.feed))
            )
        elif self._index or (gate.pushes and gate.limits):
            request = self._examine_body(request)
        sent = credentials.put_in(request, self._keep)
        if isinstance(sent, Request) and (credentials.secrets or self._rewrites):
            headers = grpc.asking_for_plain(sent.headers)
            if not credentials.signs(sent, b"accept-encoding"):
                headers = headers.with_only(b"accept-encoding", b"identity")
            body = (
                sent.body if sent.body is request.body else sent.body and self._logging(sent.body)
            )
            sent = sent._replace(headers=headers, body=body)
        return sent

    @contextmanager
    def _refusing(self, status: int | None = 403) -> Iterator[None]:
        """Turns what a check or a credential's source raises into a logged end of the request."""
        try:
            yield
        except (Ended, Misused) as error:
            widens = isinstance(error, Misused) and error.widens
            hint = (widens and self._pipeline.policy.managed.forbids("credentials")) or error.hint
            raise self.refuse(Decision(False, str(error), hint=hint), status) from None
        except ValueError as error:
            raise self.refuse(str(error), status) from None
        except StockadeError as error:
            raise self._pipeline.journal.unreachable(self._target, str(error)) from None

    def _logging(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """For a body that is checked while it is sent."""
        with self._refusing(None):
            yield from body

    def _spool(self) -> IO[bytes]:
        folder = self._pipeline.secrets.folder
        return self._stack.enter_context(tempfile.SpooledTemporaryFile(leaks.WINDOW, dir=folder))

    def _keep(self, request: Request) -> Request:
        if request.body is None or isinstance(request.body, list | bodies.Kept):
            return request
        bodies.spool(request.body, file := self._spool())
        return request._replace(body=bodies.Kept(file))

    def _visit(self, headers: Headers) -> gitgate.Visit:
        credentials = self._credentials
        return self._gate.visit(credentials.in_headers(headers), self._secure, credentials.used)

    def _large_files(self, request: Request) -> Response:
        visit, call = self._visit(request.headers), self._gate.lfs_call
        answer = self._pipeline.forges.large_files(visit, call, request.body or ())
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

    def _judge(self, method: str, request: Request) -> tuple[Decision, Request]:
        """Also returns the request, whose body a rule may have had to read."""
        judge, (_, host, port) = self._pipeline.judge, self._target

        def operations() -> set[str]:
            from stockade.gateway.inspect import graphql  # slow to import

            nonlocal request
            body = bodies.whole(request.body or (), graphql.MAX_BYTES)
            request = request._replace(body=request.body and [body])
            keys = {name for each in self._credentials.secrets for name in each.credential.query}
            return graphql.operations(request, body, keys)

        decision = judge.request(host, port, method, request.path, operations)
        if not decision.allowed:
            raise self.refuse(decision)
        overrides = any(_OVERRIDE.fullmatch(n.replace(b"_", b"-")) for n, _ in request.headers)
        overrides |= bool(re.search(rb"[?&;]_method=", urlpaths.unquote(request.path)))
        if overrides and judge.needs_requests(host, port):
            raise self.refuse("it overrides its own method or path")
        return decision, request

    def request_trailers(self, trailers: Headers) -> Headers:
        """No credential goes in these. A server may read them as headers, so they are checked."""
        with self._refusing(None):
            if self._index and trailers:
                leaks.Scan(self._index).feed(b"\n".join(map(b": ".join, trailers)))
            if any(_OVERRIDE.fullmatch(n.replace(b"_", b"-")) for n, _ in trailers):
                raise ValueError("it overrides its own method or path")
            return self._credentials.without_others(trailers, "")

    def _examine_body(self, request: Request) -> Request:
        """All of it waits outside the sandbox until it has been looked at."""
        gate, folder, headers = self._gate, self._pipeline.secrets.folder, request.headers
        file = self._spool()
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
                used = self._credentials.used
                if any(each.credential.kind != "token" for each in used):
                    raise ValueError("a push that is held can log in only with a plain token")
                held = gate.destination(headers, self._secure, self._peer(), trust, used)

            def includes(old: str, tips: list[str]) -> bool:
                return self._pipeline.forges.includes(self._visit(headers), old, tips)

            gitgate.check(gate.remotes, file, self._index, folder, held, includes)
        elif self._index:
            scan = leaks.Scan(self._index)
            if encoding == b"deflate":
                scan.expect_deflate()
            elif encoding not in (*_READABLE, b"aws-chunked"):
                raise ValueError(
                    "its body has an encoding that cannot be searched for private content"
                )
            for part in bodies.replay(file):
                scan.feed(part)
        return request._replace(headers=headers, body=request.body and bodies.Kept(file))

    def response(self, response: Response) -> Response:
        """What the sandbox gets of an interim or final one. An unchanged body comes back unread."""
        credentials = self._credentials
        if response.status >= 200 or response.status == 101:
            self.log_answer(response.status)
            response = self._with_placeholders(response)
        status, reason, headers, body = response
        if credentials.tries_again(status):
            # The client sends it again, so no request's body need be kept here.
            status, reason = 307, b"Temporary Redirect"
            headers = headers.with_only(b"location", self._url)
        if mask := self.mask:
            reason, headers = mask.whole(reason), self.response_trailers(headers)
        rewrites = self._rewrites and status == 200
        if body and (mask or rewrites):
            encoding = headers.get(b"content-encoding").lower()
            if credentials.stored and status // 100 == 2:
                encoding = b""  # S3 gives an object as it was put, and clients check its sum
            if encoding not in _READABLE:
                why = "its reply has an encoding in which a credential could not be seen"
                raise self._pipeline.journal.unreachable(self._target, why)
            packed = grpc.has_messages(headers) and grpc.is_compressed(headers)
            if encoding == b"gzip" or rewrites or packed:
                headers = headers.without(b"content-encoding", b"content-length")
            body = bodies.gunzipped(body) if encoding == b"gzip" else body
            body = grpc.unpacked(body) if packed else body
            body = gitgate.whole_objects_only(body) if rewrites else body
            body = mask.stream(body) if mask else body
        return Response(status, reason, headers, body)

    def _with_placeholders(self, response: Response) -> Response:
        journal = self._pipeline.journal
        try:
            response = self._credentials.reply(response)
        except (ValueError, OSError, RecursionError) as error:
            why = getattr(error, "strerror", None) or str(error)
            raise journal.unreachable(self._target, why) from None
        for each in self._credentials.replaced:
            advice = "the new one is not saved, so get another if later runs are turned down"
            journal.write(events.Hint("replaced", each.credential.name, advice))
        return response

    def response_trailers(self, trailers: Headers) -> Headers:
        if not (mask := self.mask):
            return trailers
        return Headers((mask.whole(n), mask.whole(grpc.masked(n, v, mask))) for n, v in trailers)
