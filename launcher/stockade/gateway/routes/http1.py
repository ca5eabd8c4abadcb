"""HTTP/1 requests to one host. All that is particular to HTTP/1 stays here, out of the pipeline."""

import select
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from stockade.gateway.admit import Link
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.protocols import http1, websocket
from stockade.gateway.protocols.http1 import RequestHead, ResponseHead, Writer
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import dial, relay
from stockade.gateway.transport.http1 import Reader, send_error, send_failure, send_last
from stockade.gateway.transport.relay import Stream
from stockade.policy.hosts import join_port, split_url
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:  # slow to import, and only for runs that inspect
    from stockade.gateway.inspect.pipeline import Exchange
    from stockade.gateway.routes.inspector import Inspector

_UPLOAD_PATIENCE = 1  # seconds that an upload may go on after its answer has ended
_FRAMING = (b"host", b"transfer-encoding", b"expect", b"upgrade")


class Connection:
    """A client's HTTP/1 connection to the host of a link."""

    def __init__(
        self,
        client: Stream,
        link: Link,
        inspector: "Inspector | None",
        secured: Callable[[], Stream] | None = None,
    ) -> None:
        """If the gateway has ended the client's TLS, `secured` waits for the server's."""
        self._client, self._link, self._journal = client, link, link.admission.journal
        self._inspector = inspector if inspector and inspector.wants(link.target) else None
        self._secured = secured
        self._server: Stream | None = None

    def serve(self, data: bytes) -> None:
        """The requests in a tunnel, for as long as both sides keep it open."""
        while data := data or self._client.recv(relay.CHUNK):
            self._link.sent.idle = False
            reader = Reader(self._client)
            try:
                head = reader.request(data.lstrip(b"\r\n"), relay.Greeting(self._client))
            except ValueError as error:
                refusal = self._link.refuse(Decision(False, str(error)))
                send_error(self._client, 400, f"refused {refusal}")
                return
            if not self.handle(head, reader, again=http1.persists(head)):
                return
            data = reader.parser.rest

    def handle(self, head: RequestHead, reader: Reader, *, again: bool) -> bool:
        """One request and its response. Returns whether another may follow."""
        link = self._link
        try:
            head = self._addressed(head)
            if not self._inspector:
                return self._forward(head, reader.body(), reader, again, None)
            with self._inspector.pipeline.begin(
                link.target, bool(self._secured), link.peer
            ) as each:
                return self._inspect(head, reader, again, each)
        except (Refused, Unreachable) as error:
            send_failure(self._client, error)
        return False

    def _addressed(self, head: RequestHead) -> RequestHead:
        """The request with a path for its target, and no site in it but the connection's."""
        link = self._link
        path, headers = head.target.decode(), http1.end_to_end(head.headers)
        if not headers.get(b"host"):
            headers = headers.with_only(b"host", _authority(link, 443 if self._secured else 80))
        sites = [headers.get(b"host").decode("latin-1")]
        if url := split_url(path):
            sites.append(url[1])
            path = url[2] if url[2].startswith("/") else f"/{url[2]}"
        if head.method == b"CONNECT" or not (path.startswith("/") or path == "*"):
            raise link.refuse(Decision(False, "not a request for a path"))
        for site in sites:
            link.check_site(site)
        if b"h2" in headers.get(b"upgrade").lower():  # its requests would name sites unseen
            headers = headers.without(b"upgrade", b"http2-settings")
        return head._replace(target=path.encode(), headers=headers)

    def _inspect(
        self, head: RequestHead, reader: Reader, again: bool, exchange: "Exchange"
    ) -> bool:
        """The pipeline never sees the framing headers, so none of their text is passed on."""
        expects = head.headers.get(b"expect")

        def invited_body() -> Iterator[bytes]:
            if expects:
                self._client.sendall(Writer(ResponseHead(100, b"Continue", b"1.1", Headers())).head)
            yield from reader.body()

        request = Request(
            head.method.decode(),
            head.headers.get(b"host"),
            head.target.decode(),
            head.headers.without(*_FRAMING),
            invited_body() if reader.parser.has_body else None,
            head.method == b"GET" and head.headers.get(b"upgrade").lower() == b"websocket",
        )
        sent = exchange.request(request)
        if isinstance(sent, Response):
            send_last(self._client, sent)
            return False
        headers, body = [(b"Host", sent.authority), *sent.headers], sent.body or ()
        if sent.websocket:
            headers.append((b"Upgrade", b"websocket"))
        if sent.body and not sent.headers.get(b"content-length"):
            headers.append(http1.CHUNKED)
        if sent.body is request.body:  # still unread, so the server may invite it or not
            headers += [(b"Expect", b"100-continue")] if expects else []
            body = reader.body()
        head = RequestHead(sent.method.encode(), sent.path.encode(), head.version, Headers(headers))
        return self._forward(head, body, reader, again, exchange)

    def _connected(self) -> Stream:
        """A server may close a connection that it finds idle, so a new one takes its place."""
        link, poller, used = self._link, select.poll(), bool(self._server)
        self._server = self._server or (self._secured() if self._secured else link.server)
        poller.register(link.server, select.POLLIN if used else select.POLLRDHUP)
        if poller.poll(0) and (used or self._inspector):
            link.server.close()
            link.server, link.proxy = link.admission.dial(link.target)
            inspector = self._inspector if self._secured else None
            self._server = inspector.connect(link) if inspector else link.server
        return self._server

    def _forward(
        self,
        head: RequestHead,
        body: Iterable[bytes],
        reader: Reader,
        again: bool,
        exchange: "Exchange | None",
    ) -> bool:
        kept = self._server
        link, server = self._link, self._connected()
        sent, upload = outgoing(link, head, again), None
        if not (exchange or reader.parser.has_body):
            self._upload(server, [http1.relayed(sent)])
        elif reader.parser.buffered:
            writer = Writer(sent)
            self._upload(server, [b"".join((writer.head, *writer.body(body)))])
        else:
            writer = Writer(sent)
            link.sent.send(server, writer.head)
            arguments = (server, writer.body(body))
            upload = threading.Thread(target=self._upload, args=arguments, daemon=True)
            upload.start()
        try:
            replies = Reader(server, head)
            reply = self._final_reply(head, replies, exchange, reused=server is kept)
            again = self._respond(head, reply, replies, again, exchange)
            if upload:
                upload.join(None if reply.status == 101 else _UPLOAD_PATIENCE)
            if reply.status != 101:
                return again and link.sent.idle and not replies.parser.rest
            link.sent.idle = False
            meters, early = (link.sent, link.received), (reader.parser.rest, replies.parser.rest)
            checks = _websocket_checks(exchange) if exchange else (None, None)
            relay.tunnel(self._client, server, meters, early, checks)
            return False
        finally:
            if upload and upload.is_alive():
                self._client.shutdown(socket.SHUT_RD)
                relay.abort(server)
                upload.join()

    def _upload(self, server: Stream, parts: Iterable[bytes]) -> None:
        try:
            for part in parts:
                with suppress(OSError):  # a server may answer without reading it all
                    self._link.sent.send(server, part)
            self._link.sent.idle = True
        except Exception as error:
            if not isinstance(error, OSError | EOFError | Refused):
                self._journal.fault(error)
            relay.abort(self._client, server)

    def _final_reply(
        self, head: RequestHead, replies: Reader, exchange: "Exchange | None", *, reused: bool
    ) -> ResponseHead:
        """Interim ones are passed on."""
        link = self._link
        while True:
            try:
                reply = replies.response()
            except (OSError, EOFError, ValueError):
                if reused and not replies.begun:
                    # It closed an idle connection. A client that sees the same tries again.
                    raise EOFError from None
                raise link.unreachable("the server gave no valid response") from None
            if reply.status == 407 and link.proxy:
                raise link.unreachable(f"the proxy {link.proxy.host} answered 407")
            if reply.status == 101 or reply.status >= 200:
                return reply
            self._respond(head, reply, replies, True, exchange)

    def _respond(
        self,
        head: RequestHead,
        reply: ResponseHead,
        replies: Reader,
        again: bool,
        exchange: "Exchange | None",
    ) -> bool:
        """Returns whether the connection stays open."""
        body = replies.body() if replies.parser.has_body else None
        headers = http1.end_to_end(reply.headers).without(b"transfer-encoding")
        response = Response(reply.status, reply.reason, headers, body)
        if exchange:
            response = exchange.response(response)
        status, reason, headers, _ = response
        lost_length = http1.is_delimited(reply.headers) and not http1.is_delimited(headers)
        # With no length, a reply that was cut short would look whole, as socat passes on no reset.
        endless = bool(body) and not http1.is_delimited(reply.headers)
        chunked = (lost_length or endless) and head.version == b"1.1"
        if chunked:
            headers = Headers((*headers, http1.CHUNKED))
        if status >= 200:
            again = again and http1.persists(reply) and (not body or http1.is_delimited(headers))
        headers = _with_connection(headers, status == 101, again)
        version = b"1.1" if chunked else reply.version
        sent = ResponseHead(status, reason, version, headers)
        if response.body is body and not (replies.parser.chunked or chunked):
            text = Writer(sent, head.method).head if exchange else http1.relayed(sent)
            self._link.received.send(self._client, text)
            try:
                replies.copy_body(self._client, self._link.received)
            except ConnectionResetError:
                relay.reset(self._client)
                raise
        else:
            writer = Writer(sent, head.method)
            self._link.received.send(self._client, writer.head)
            for part in writer.body(response.body or ()):
                self._link.received.send(self._client, part)
        if status >= 200 and not again:
            self._client.shutdown(socket.SHUT_WR)
        return again


def _websocket_checks(exchange: "Exchange") -> tuple[relay.Filter, relay.Filter | None]:
    parser = websocket.Parser()

    def searched(data: bytes) -> bytes:
        """Each frame passes once all of it has been searched."""
        if not exchange.scan:
            return data
        try:
            frames = parser.feed(data)
            for frame in frames:
                exchange.scan.feed(frame.payload)
        except ValueError as error:
            exchange.refuse(str(error), status=None)
            raise ConnectionAbortedError from None
        return b"".join(frame.raw for frame in frames)

    return searched, exchange.mask.feed if exchange.mask else None


def _with_connection(headers: Headers, upgrade: bool, again: bool) -> Headers:
    value = b"Upgrade" if upgrade else b"keep-alive" if again else b"close"
    return Headers((*headers, (b"Connection", value)))


def _authority(link: Link, usual_port: int) -> bytes:
    return join_port(link.target.host, link.target.port).removesuffix(f":{usual_port}").encode()


def outgoing(link: Link, head: RequestHead, again: bool) -> RequestHead:
    target, headers = head.target, head.headers
    if link.proxy:
        target = b"http://" + _authority(link, 80) + target.removeprefix(b"*")
        headers = Headers((*headers, *dial.proxy_login(link.proxy)))
    headers = _with_connection(headers, bool(headers.get(b"upgrade")), again)
    return head._replace(target=target, headers=headers)
