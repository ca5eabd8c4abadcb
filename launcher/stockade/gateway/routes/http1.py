"""HTTP requests to one host, each checked before any of it is passed on."""

import select
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import h11

from stockade.gateway.admit import Admission, Link, Refused, Secured, Unreachable
from stockade.gateway.protocols import http1
from stockade.gateway.protocols.http1 import Reader, Request, Response
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import dial, relay
from stockade.gateway.transport.relay import Stream
from stockade.policy.hosts import split_port, split_url

if TYPE_CHECKING:
    from stockade.gateway.inspect.pipeline import Review

_UPLOAD_PATIENCE = 1  # seconds that an upload may go on after its answer has ended


class Conversation:
    def __init__(
        self, client: Stream, link: Link, admission: Admission, secured: Secured | None = None
    ) -> None:
        self._inspector = admission.inspector_for(link.target)
        self._secured = secured  # set when the gateway has ended the client's TLS
        self._client = client
        self._link = link
        self._admission = admission
        self._server: Stream | None = None

    def serve(self, data: bytes) -> None:
        """The requests in a tunnel, for as long as both sides keep it open."""
        while data := data or self._client.recv(relay.CHUNK):
            self._link.sent.idle = False
            reader = Reader(self._client, data.lstrip(b"\r\n"), h11.SERVER)
            try:
                request = reader.request(relay.Greeting(self._client))
            except ValueError as error:
                refusal = self._admission.refuse(*self._link.target, Decision(False, str(error)))
                http1.answer(self._client, 400, f"refused {refusal}")
                return
            if not self.exchange(request, reader, again=http1.persists(request)):
                return
            data = reader.rest

    def exchange(self, request: Request, reader: Reader, *, again: bool) -> bool:
        """One request and its response. Returns whether another may follow."""
        try:
            request, body = self._addressed(request), reader.body()
            if not self._inspector:
                return self._forward(request, body, reader, again, None)
            with self._inspector.review(self._link, self._client, bool(self._secured)) as review:
                return self._forward(*review.request(request, body), reader, again, review)
        except http1.Answered as answer:
            http1.last_answer(self._client, "200 OK", answer.content_type, answer.body)
        except Refused as refusal:
            http1.answer(self._client, 403, f"refused {refusal}")
        except Unreachable as failure:
            http1.answer(self._client, 502, f"cannot reach {failure}")
        return False

    def _addressed(self, request: Request) -> Request:
        """The request with a path for its target, and no site in it but the connection's."""
        target = self._link.target
        path, headers = request.target.decode(), request.headers.end_to_end()
        sites = [headers.get(b"host").decode("latin-1") or str(target.host)]
        if url := split_url(path):
            sites.append(url[1])
            path = url[2] if url[2].startswith("/") else f"/{url[2]}"
        if request.method == b"CONNECT" or not (path.startswith("/") or path == "*"):
            raise self._admission.refuse(*target, Decision(False, "not a request for a path"))
        for site in sites:
            name, port = split_port(site)
            name = name if (port or "0").isdecimal() else site
            if refusal := self._admission.judge.claim(target.host, target.port, name, "HTTP"):
                raise self._admission.refuse(*target, refusal)
        if b"h2" in headers.get(b"upgrade").lower():  # its requests would name sites unseen
            headers = headers.without(b"upgrade", b"http2-settings")
        return request._replace(target=path.encode(), headers=headers)

    def _connected(self) -> Stream:
        """A server may close a connection that it finds idle, so a new one takes its place."""
        link, poller, used = self._link, select.poll(), bool(self._server)
        self._server = self._server or (self._secured() if self._secured else link.server)
        poller.register(link.server, select.POLLIN if used else select.POLLRDHUP)
        if poller.poll(0) and (used or self._inspector):
            link.server.close()
            link.server, link.proxy = self._admission.dial(link.target)
            inspector = self._inspector if self._secured else None
            self._server = inspector.connect(link) if inspector else link.server
        return self._server

    def _forward(
        self,
        request: Request,
        body: Iterable[bytes],
        reader: Reader,
        again: bool,
        review: "Review | None",
    ) -> bool:
        kept = self._server
        link, server = self._link, self._connected()
        head, body = request_head(link, request, again), http1.framed(body, request.headers.chunked)
        upload = None
        if reader.buffered:
            self._upload(server, [b"".join((head, *body))])
        else:
            server.sendall(head)
            link.sent.count += len(head)
            upload = threading.Thread(target=self._upload, args=(server, body), daemon=True)
            upload.start()
        try:
            replies = Reader(server, b"", h11.CLIENT)
            response = self._response(request, replies, review, reused=server is kept)
            changed = None
            if review:
                response, changed = review.response(response, replies)
            if response.status == 101:
                self._send_head(response, again)
                if upload:
                    upload.join()
                link.sent.idle = False
                meters, early = (link.sent, link.received), (reader.rest, replies.rest)
                checks = review.websocket() if review else (None, None)
                relay.tunnel(self._client, server, meters, early, checks)
                return False
            framed = response.headers.chunked or response.headers.get(b"content-length")
            again = again and http1.persists(response) and bool(framed or not replies.has_body)
            self._send_head(response, again)
            if changed is None:
                replies.pass_body(self._client, link.received)
            for piece in http1.framed(changed, response.headers.chunked) if changed else ():
                self._client.sendall(piece)
                link.received.count += len(piece)
            if not again:
                self._client.shutdown(socket.SHUT_WR)
            if upload:
                upload.join(_UPLOAD_PATIENCE)
            return again and link.sent.idle and not replies.rest
        finally:
            if upload and upload.is_alive():
                self._client.shutdown(socket.SHUT_RD)
                relay.abort(server)
                upload.join()

    def _upload(self, server: Stream, pieces: Iterable[bytes]) -> None:
        try:
            for piece in pieces:
                with suppress(OSError):  # a server may answer without reading it all
                    server.sendall(piece)
                    self._link.sent.count += len(piece)
            self._link.sent.idle = True
        except Exception as error:
            if not isinstance(error, OSError | EOFError):
                self._admission.fault(error)
            relay.abort(self._client, server)

    def _response(
        self, request: Request, replies: Reader, review: "Review | None", *, reused: bool
    ) -> Response:
        replies.expect(request)
        while True:
            try:
                response = replies.response()
            except (OSError, EOFError, ValueError):
                if reused and not replies.begun:
                    # It closed an idle connection. A client that sees the same tries again.
                    raise EOFError from None
                reason = "the server gave no valid response"
                raise self._admission.unreachable(*self._link.target, reason) from None
            if response.status == 407 and self._link.proxy:
                reason = f"the proxy {self._link.proxy.host} answered 407"
                raise self._admission.unreachable(*self._link.target, reason)
            if response.status == 101 or response.status >= 200:
                return response
            self._send_head(review.cleaned(response) if review else response, True)

    def _send_head(self, response: Response, again: bool) -> None:
        line = b"HTTP/%s %d %s" % (response.version, response.status, response.reason)
        headers = response.headers.end_to_end()
        head = http1.head(line, headers, _connection(response.status == 101, again))
        self._client.sendall(head)
        self._link.received.count += len(head)


def _connection(upgrade: bool, again: bool) -> bytes:
    return b"Upgrade" if upgrade else b"keep-alive" if again else b"close"


def request_head(link: Link, request: Request, again: bool) -> bytes:
    target, headers = request.target, [*request.headers]
    if link.proxy:
        host, port = str(link.target.host), link.target.port
        authority = (f"[{host}]" if ":" in host else host) + f":{port}" * (port != 80)
        target = b"http://" + authority.encode() + target.removeprefix(b"*")
        headers += dial.proxy_login(link.proxy)
    line = b"%s %s HTTP/%s" % (request.method, target, request.version)
    return http1.head(line, headers, _connection(bool(request.headers.get(b"upgrade")), again))
