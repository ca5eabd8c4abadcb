"""HTTP/2 requests to one host. Each stream has a thread, which takes it through the pipeline.

The server speaks HTTP/2 too, so nothing is translated. Headers are decoded and written anew.
"""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote

from h2.errors import ErrorCodes

from stockade.gateway.admit import Link
from stockade.gateway.inspect.pipeline import Exchange, Pipeline
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.protocols import http2
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import relay, tls
from stockade.gateway.transport.http2 import Channel, Head, Peer, Reset
from stockade.gateway.transport.relay import Stream
from stockade.messages import in_ascii
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector

MAX_STREAMS = 1024  # of the whole run
MAX_RESETS, _RESET_SECONDS = 1000, 10
_streams = threading.Semaphore(MAX_STREAMS)
_UPLOAD_PATIENCE = 1  # seconds for a client to notice that its upload has been answered
_RETRIES = 16  # of a request with no body. With one, its client is told that it may try again.
_GRPC_STATUS = {403: b"7", 502: b"14"}  # PERMISSION_DENIED and UNAVAILABLE


class _Upstream:
    """The connection to the server. A new one takes its place when the server retires it."""

    def __init__(
        self,
        link: Link,
        lock: threading.RLock,
        first: Callable[[], Stream],
        again: Callable[[], Stream],
    ) -> None:
        self._link, self._lock, self._again = link, lock, again
        self._first: Callable[[], Stream] | None = first
        self._dialling = threading.Lock()
        self._latest: Peer | None = None
        self._live: dict[Peer, socket.socket] = {}
        self._closed = False

    def begin(self) -> None:
        """Servers drop a connection that does not greet them soon."""
        with suppress(Unreachable, Refused):
            self._peer()

    def open(self, head: Head, asker: Channel, *, end: bool) -> Channel:
        for _ in range(2):  # the first may have been idle for too long
            if channel := self._peer().open(head, asker, end=end):
                return channel
        raise self._link.unreachable("the server gave no valid response")

    def _peer(self) -> Peer:
        link = self._link
        with self._dialling:
            if self._latest and not self._latest.leaving:
                return self._latest
            if self._closed:
                raise Reset(ErrorCodes.CANCEL)
            first, self._first = self._first, None
            if not first:
                if link.server not in self._live.values():
                    link.server.close()
                link.server, link.proxy = link.admission.dial(link.target)
            stream = (first or self._again)()
            if isinstance(stream, tls.Tls) and stream.protocol != tls.HTTP2:
                raise link.unreachable("the client needs HTTP/2, which the server does not speak")
            with self._lock:
                if self._closed:
                    link.server.close()
                    raise Reset(ErrorCodes.CANCEL)
                peer = self._latest = Peer(stream, link.sent, self._lock)
                self._live[peer] = link.server
            threading.Thread(target=self._read, args=(peer,), daemon=True).start()
            return peer

    def _read(self, peer: Peer) -> None:
        try:
            peer.read()
        except ValueError:
            self._link.unreachable("the server does not speak valid HTTP/2")
        finally:
            with self._dialling:
                if (raw := self._live.pop(peer)) is not self._link.server:
                    raw.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for peer, raw in list(self._live.items()):
                peer.close(ErrorCodes.NO_ERROR)
                relay.abort(raw)


class Connection:
    """A client's HTTP/2 connection to the host of a link."""

    def __init__(
        self,
        client: Stream,
        link: Link,
        inspector: "Inspector",
        secured: Callable[[], Stream] | None = None,
    ) -> None:
        """If the gateway has ended the client's TLS, `secured` gives the server's."""
        self._link, self._pipeline, self._secure = link, inspector.pipeline, bool(secured)
        lock = threading.RLock()

        def again() -> Stream:
            return inspector.connect(link, [tls.HTTP2]) if secured else link.server

        self._upstream = _Upstream(link, lock, secured or again, again)
        self._resets: deque[float] = deque(maxlen=MAX_RESETS)
        self._flooded = False
        self._client = Peer(client, link.received, lock, self._accept)

    def serve(self, data: bytes) -> None:
        try:
            self._upstream.begin()
            self._client.read(data)
        except ValueError as error:
            self._link.refuse(Decision(False, str(error)))
        finally:
            self._client.close(ErrorCodes.NO_ERROR)
            self._upstream.close()

    def _accept(self, channel: Channel) -> None:
        if self._flooded:
            self._client.close(ErrorCodes.ENHANCE_YOUR_CALM)
            raise ValueError(f"it reset {MAX_RESETS} streams in {_RESET_SECONDS} seconds")
        reason = f"the sandbox has {MAX_STREAMS} HTTP/2 streams open, which is the most"
        if _streams.acquire(blocking=False):
            try:
                threading.Thread(target=self._serve_stream, args=(channel,), daemon=True).start()
                return
            except RuntimeError:
                _streams.release()
                reason = "the machine lets the gateway start no more threads"
        self._link.refuse(Decision(False, reason))
        channel.close(ErrorCodes.REFUSED_STREAM)
        self._count_reset()

    def _count_reset(self) -> None:
        """A stream that is dropped at once costs its client nothing, and the gateway a thread."""
        self._resets.append(now := time.monotonic())
        self._flooded |= len(self._resets) == MAX_RESETS and now < self._resets[0] + _RESET_SECONDS

    def _serve_stream(self, client: Channel) -> None:
        code: int = ErrorCodes.INTERNAL_ERROR
        try:
            _Stream(client, self._link, self._upstream, self._secure).serve(self._pipeline)
            client.wait_for_end(_UPLOAD_PATIENCE)
            code = ErrorCodes.NO_ERROR
        except Reset as reset:
            code = reset.code
        except (OSError, Refused, Unreachable):
            pass  # the reply had begun, so all that can be said is that it is not whole
        finally:
            if client.code is not None and not client.sent_head:
                self._count_reset()
            client.close(code)
            _streams.release()


class _Stream:
    """One request, and its responses."""

    def __init__(self, client: Channel, link: Link, upstream: _Upstream, secure: bool) -> None:
        self._client, self._link, self._upstream, self._secure = client, link, upstream, secure
        self._grpc = self._bodiless = False
        self._stopped: Refused | None = None  # by the upload

    def serve(self, pipeline: Pipeline) -> None:
        link = self._link
        try:
            request = self._request()
            with pipeline.begin(link.target, self._secure, link.peer) as exchange:
                sent = exchange.request(request)
                if isinstance(sent, Response):
                    self._answer(sent)
                else:
                    self._forward(sent, exchange)
        except Refused as refusal:
            self._error(403, f"refused {refusal}")
        except Unreachable as failure:
            self._error(502, f"cannot reach {failure}")

    def _request(self) -> Request:
        client, (head, ended) = self._client, self._client.head()
        if client.code is not None:
            raise Reset(client.code)
        self._grpc = dict(head).get(b"content-type", b"").startswith(b"application/grpc")
        self._bodiless = self._grpc or dict(head).get(b":method") == b"HEAD"
        try:
            method, sites, path, headers = http2.request(head)
        except ValueError as error:
            raise self._link.refuse(Decision(False, str(error))) from None
        for site in sites:
            self._link.check_site(site.decode("latin-1"))

        def invited_body() -> Iterator[bytes]:
            if headers.get(b"expect"):
                client.send_head([(b":status", b"100")], end=False)
            yield from client.body()

        kept = headers.without(b"expect", b"proxy-authorization")
        return Request(method, sites[0], path, kept, None if ended else invited_body())

    def _forward(self, request: Request, exchange: Exchange) -> None:
        """The client is not told when a server retires a connection, so that is mended here."""
        for _ in range(_RETRIES if request.body is None else 0):
            try:
                return self._attempt(request, exchange)
            except Reset as reset:
                unseen = reset.code == ErrorCodes.REFUSED_STREAM and not self._client.sent_head
                if not unseen or self._client.code is not None:
                    raise
        return self._attempt(request, exchange)

    def _attempt(self, request: Request, exchange: Exchange) -> None:
        head = [
            (b":method", request.method.encode()),
            (b":scheme", b"https" if self._secure else b"http"),
            (b":authority", request.authority),
            (b":path", request.path.encode()),
            *request.headers,
        ]
        server = self._upstream.open(head, self._client, end=request.body is None)
        upload = threading.Thread(
            target=self._upload, args=(request.body, server, exchange), daemon=True
        )
        try:
            if request.body is not None:
                upload.start()
            self._respond(server, exchange)
            if upload.is_alive():  # a server may go on listening, until it resets the stream
                server.wait_until_sent()
        except Reset as reset:
            if self._stopped:
                raise self._stopped from None
            unanswered = self._client.code is None and not self._client.sent_head
            if unanswered and reset.code == ErrorCodes.INTERNAL_ERROR:
                raise self._link.unreachable("the server gave no valid response") from None
            raise
        finally:
            server.close(ErrorCodes.CANCEL)

    def _upload(self, body: Iterable[bytes], server: Channel, exchange: Exchange) -> None:
        try:
            for part in body:
                server.send(part)
            server.end(exchange.request_trailers(self._trailers(self._client)))
        except Exception as error:
            if isinstance(error, Refused):
                self._stopped = error
            elif server.code is not None:
                return  # it may have answered without reading it all
            elif not isinstance(error, OSError):
                self._link.admission.journal.fault(error)
            server.reset(ErrorCodes.CANCEL)

    def _trailers(self, channel: Channel) -> Headers:
        return http2.fields(channel.trailers)[1]

    def _respond(self, server: Channel, exchange: Exchange) -> None:
        client, status = self._client, 0
        try:
            while status < 200:
                head, ended = server.head()
                status, headers = http2.response(head)
                body = None if ended or status < 200 else server.body()
                reply = exchange.response(Response(status, b"", headers, body))
                client.send_head([(b":status", b"%d" % reply.status), *reply.headers], end=ended)
            if not ended:
                for part in reply.body or ():
                    client.send(part)
                client.end(exchange.response_trailers(self._trailers(server)))
        except ValueError as error:
            raise self._link.unreachable(f"its reply cannot be passed on: {error}") from None

    def _answer(self, answer: Response) -> None:
        """Stockade's own."""
        body = b"" if self._bodiless else b"".join(answer.body or ())
        headers = answer.headers.with_only(b"content-length", b"%d" % len(body))
        self._client.send_head([(b":status", b"%d" % answer.status), *headers], end=not body)
        if body:
            self._client.send(body)
            self._client.end()

    def _error(self, status: int, reason: str) -> None:
        text = f"Stockade {in_ascii(reason)}"
        # A gRPC client shows no body, but gives these two to its caller.
        grpc = [
            (b"grpc-status", _GRPC_STATUS[status]),
            (b"grpc-message", quote(text[:1000], safe=" :;,/").strip().encode()),
        ]
        if not self._client.sent_head:
            kind = b"application/grpc" if self._grpc else b"text/plain"
            headers = Headers([(b"content-type", kind), *grpc * self._grpc])
            self._answer(Response(status, b"", headers, [text.encode(), b"\n"]))
        elif self._grpc and not self._client.sent_all:
            self._client.end(grpc)
        else:
            raise Reset(ErrorCodes.INTERNAL_ERROR)
