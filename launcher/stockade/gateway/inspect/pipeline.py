"""One inspected request: the rules, git, private content, then credentials; and its response."""

import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, TYPE_CHECKING

from stockade.errors import StockadeError
from stockade.gateway.admit import Link, Refused
from stockade.gateway.inspect import leaks, masking
from stockade.gateway.inspect.fingerprints import Index
from stockade.gateway.inspect.gitgate import Declined, Gate
from stockade.gateway.inspect.secrets import Secret
from stockade.gateway.protocols import http1
from stockade.gateway.protocols.http1 import Headers, Reader, Request, Response
from stockade.gateway.rules.decide import Decision, admits
from stockade.gateway.transport import relay
from stockade.gateway.transport.relay import Filter, Stream
from stockade.git import protocol
from stockade.policy import urlpaths
from stockade.policy.hosts import covers

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector

_MAX_SPOOLED = 4 * 1024**3
_MAX_ADVERTISEMENT = 64 * 1024 * 1024
# With these, a server acts on another method or path than the one that was judged.
_OVERRIDE = re.compile(rb"x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]", re.IGNORECASE)
_LENGTH = (b"content-length", b"transfer-encoding")


class Review(ExitStack):
    def __init__(
        self, inspector: "Inspector", link: Link, client: Stream, secure: bool, index: Index | None
    ) -> None:
        super().__init__()
        self._inspector = inspector
        self._link = link
        self._client = client
        self._secure = secure
        self._index = index
        self._secrets = [
            secret
            for secret in inspector.material.secrets
            if any(covers(rule, *link.target[1:]) for rule in secret.credential.hosts)
        ]
        self._used: list[Secret] = []
        self._mask: masking.Mask | None = None
        self._logged: dict[str, object] = {}
        self.callback(link.answered, None)

    def _record(self, decision: Decision, status: int | None) -> None:
        used = ", ".join(secret.credential.name for secret in self._used if decision.allowed)
        more = {**self._logged, "status": status, "credential": used or None}
        self._inspector.admission.record(*self._link.target, decision, "request", **more)

    def _refuse(self, decision: Decision | str) -> Refused:
        decision = Decision(False, decision) if isinstance(decision, str) else decision
        self._record(decision, 403)
        return Refused("; ".join(filter(None, (f"this request: {decision.reason}", decision.hint))))

    def request(self, request: Request, body: Iterable[bytes]) -> tuple[Request, Iterable[bytes]]:
        """What to send in its place. Raises Refused or Answered if nothing may be."""
        target, headers = request.target.decode(), request.headers
        websocket = request.method == b"GET" and headers.get(b"upgrade").lower() == b"websocket"
        method = "WEBSOCKET" if websocket else request.method.decode()
        headers = headers.without(b"sec-websocket-extensions", *[b"upgrade"] * (not websocket))
        self._logged = {"method": method[:32], "path": target.partition("?")[0][:2048]}
        self._search_head(request)
        self._gate = gate = Gate(self._inspector, self._link, request)
        if refusal := gate.refusal():
            raise self._refuse(refusal)
        decision = self._judge(method, target, headers)
        headers = self._own_credentials(headers, method, target)
        self._rewrites = gate.advertises and (gate.holds or bool(self._index))
        if self._secrets or self._rewrites:
            headers = headers.with_only(b"accept-encoding", b"identity")
        request = request._replace(headers=headers)
        if self._index or (gate.pushes and gate.limits):
            request, body = self._examined(request, body)
        request = request._replace(headers=self._real_credentials(request.headers))
        self._link.unanswered.append(partial(self._record, decision))
        self._version = request.version
        return request, body

    def _search_head(self, request: Request) -> None:
        if self._index:
            lines = (request.method, request.target, *map(b": ".join, request.headers))
            try:
                leaks.Scan(self._index).feed(b"\n".join(lines))
            except leaks.Tripped as error:
                self._logged = {"method": "-", "path": None}  # either may be that content
                raise self._refuse(str(error)) from None

    def _judge(self, method: str, target: str, headers: Headers) -> Decision:
        judge, (_, host, port) = self._inspector.admission.judge, self._link.target
        decision = judge.request(host, port, method, target)
        if not decision.allowed:
            raise self._refuse(decision)
        overrides = any(_OVERRIDE.fullmatch(name.replace(b"_", b"-")) for name, _ in headers)
        overrides |= bool(re.search(rb"[?&;]_method=", urlpaths.unquote(target)))
        if overrides and judge.needs_requests(host, port):
            raise self._refuse("it overrides its own method or path")
        return decision

    def _own_credentials(self, headers: Headers, method: str, target: str) -> Headers:
        """Still with placeholders: decides which of them will be replaced."""
        _, host, port = self._link.target
        path = urlpaths.normalise(target.partition("?")[0])
        usable = {
            secret.credential.name: secret
            for secret in self._secrets
            for rule in secret.credential.hosts
            if covers(rule, host, port)
            and (self._secure or rule.plain)
            and admits(rule, method, path)
        }
        for remote in self._gate.remotes:
            if (secret := usable.get(remote.credential or "")) and not headers.get(
                b"authorization"
            ):
                login = urlpaths.unquote(remote.user) + b":" + secret.placeholder.encode()
                headers = headers.with_only(b"authorization", b"Basic " + masking.base64(login))
        for origin in [s.credential.origin for s in self._secrets if s.credential.exclusive][:1]:
            placeholders = (secret.placeholder.encode() for secret in self._secrets)
            if place := masking.foreign(headers, target, placeholders):
                raise self._refuse(f"{place} holds another credential, and {origin} is exclusive")
            headers = headers.without(b"cookie")  # it could be a stranger's session
        self._used = [
            s for s in usable.values() if masking.carries(headers, s.placeholder.encode())
        ]
        return headers

    def _real_credentials(self, headers: Headers) -> Headers:
        shown = headers.get(b"authorization").partition(b" ")[2]
        for secret in self._used:
            try:
                real = secret.value().encode()
            except StockadeError as error:
                raise self._inspector.admission.unreachable(
                    *self._link.target, str(error)
                ) from None
            headers = masking.put_in(headers, secret.placeholder.encode(), real)
        hidden = {
            form: secret.placeholder.encode()
            for secret in self._secrets
            for value in secret.known
            for form in masking.forms(value.encode())
        }
        scheme, _, sent = headers.get(b"authorization").partition(b" ")
        if hidden and scheme == b"Basic" and sent != shown:
            hidden[sent] = shown
        self._mask = masking.Mask(hidden) if hidden else None
        return headers

    def _examined(self, request: Request, body: Iterable[bytes]) -> tuple[Request, Iterable[bytes]]:
        """All of the body waits outside the sandbox until it has been looked at."""
        if request.headers.get(b"expect"):
            self._client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        headers = request.headers.without(b"expect")
        packed = self._gate.pushes and headers.get(b"content-encoding").lower() == b"gzip"
        folder = self._inspector.material.folder
        spool = self.enter_context(tempfile.SpooledTemporaryFile(leaks.WINDOW, dir=folder))  # noqa: SIM115
        try:
            for piece in _gunzipped(body) if packed else body:
                if spool.write(piece) and spool.tell() > _MAX_SPOOLED:
                    raise ValueError("its body is too large to be examined")
            if packed:  # as JGit sends it. The server gets the very bytes that were judged.
                headers = headers.without(b"content-encoding", *_LENGTH)
                headers = headers.with_only(b"content-length", b"%d" % spool.tell())
            if self._gate.pushes:
                if headers.get(b"content-encoding"):
                    raise ValueError("a push in this encoding cannot be read")
                spool.seek(0)
                facts = self._gate.delivery(request, self._secure, self._used)
                self._gate.check(spool, self._index, facts)
            elif self._index:
                _search(spool, request.headers, self._index)
        except Declined as declined:
            self._record(Decision(False, str(declined), hint=declined.hint), 200)
            raise http1.Answered(protocol.RESULT, declined.report) from None
        except ValueError as error:
            raise self._refuse(str(error)) from None
        return request._replace(headers=headers), _pieces(spool)

    def cleaned(self, response: Response) -> Response:
        if not (mask := self._mask):
            return response
        headers = Headers((mask.whole(name), mask.whole(value)) for name, value in response.headers)
        return response._replace(reason=mask.whole(response.reason), headers=headers)

    def response(
        self, response: Response, replies: Reader
    ) -> tuple[Response, Iterator[bytes] | None]:
        """With the body to send, unless that is the server's as it is."""
        self._link.answered(response.status)
        for secret in self._used if response.status == 401 else ():
            secret.rejected()
        response = self.cleaned(response)
        rewrites = self._rewrites and response.status == 200
        if not replies.has_body or not (self._mask or rewrites):
            return response, None
        headers, body = response.headers, replies.body()
        encoding = headers.get(b"content-encoding").lower()
        if encoding not in (b"", b"identity", b"gzip"):
            reason = "its reply has an encoding in which a credential could not be seen"
            raise self._inspector.admission.unreachable(*self._link.target, reason)
        if encoding == b"gzip" or rewrites:
            headers = headers.without(b"content-encoding", *_LENGTH)
            if self._version == response.version == b"1.1":
                headers = headers.with_only(b"transfer-encoding", b"chunked")
        body = _gunzipped(body) if encoding == b"gzip" else body
        body = _whole_objects_only(body) if rewrites else body
        return response._replace(headers=headers), self._mask.stream(body) if self._mask else body

    def websocket(self) -> tuple[Filter | None, Filter | None]:
        frames = leaks.Frames(self._index) if self._index else None

        def outgoing(data: bytes) -> bytes:
            try:
                return frames.feed(data) if frames else data
            except leaks.Tripped as error:
                self._record(Decision(False, str(error)), None)
                raise ConnectionAbortedError from None

        return outgoing, self._mask.feed if self._mask else None


def _pieces(spool: IO[bytes]) -> Iterator[bytes]:
    spool.seek(0)
    return iter(partial(spool.read, leaks.WINDOW), b"")


def _search(spool: IO[bytes], headers: Headers, index: Index) -> None:
    scan, encoding = leaks.Scan(index), headers.get(b"content-encoding").lower()
    if encoding == b"deflate":
        scan.expect_deflate()
    elif encoding not in (b"", b"identity", b"gzip"):
        raise ValueError("its body has an encoding that cannot be searched for private content")
    for piece in _pieces(spool):
        scan.feed(piece)


def _gunzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(31)
    try:
        for piece in pieces:
            plain = b""
            while piece or (plain and not inflater.eof):
                if inflater.eof:  # a file may have several members (RFC 1952)
                    inflater = zlib.decompressobj(31)
                yield (plain := inflater.decompress(piece, relay.CHUNK))
                piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    except zlib.error:
        raise ValueError("its body is not valid gzip") from None


def _whole_objects_only(pieces: Iterable[bytes]) -> Iterator[bytes]:
    advertisement = bytearray()
    for piece in pieces:
        advertisement += piece
        if len(advertisement) > _MAX_ADVERTISEMENT:
            raise EOFError
    yield protocol.without_thin_packs(bytes(advertisement))
