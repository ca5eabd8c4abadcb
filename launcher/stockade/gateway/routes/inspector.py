"""Which connections are inspected, and the two TLS sessions that each then has."""

import socket
import ssl
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, lru_cache

from stockade.gateway.admit import Link
from stockade.gateway.inspect.pipeline import Pipeline
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.rules.decide import Decision, Host, Target
from stockade.gateway.transport import relay, tls

_SITES = 256
_GREETING_LOOKS = (0.5, 1, 2, 4, 8)  # seconds between them


class Inspector:
    """Ends TLS for the connections whose requests go through the pipeline."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._site = lru_cache(_SITES)(self._issue)
        # Loading the system's authorities takes longer than a handshake, so it is done early.
        threading.Thread(target=lambda: self._verifier, daemon=True).start()

    @cached_property
    def _verifier(self) -> ssl.SSLContext:
        return tls.verifying_context(self.pipeline.trust)

    def _issue(self, host: Host, protocol: str) -> ssl.SSLContext:
        return tls.site_context(self.pipeline.secrets.authority.issue(host), protocol)

    def need(self, target: Target) -> Decision | None:
        """If a rule depends on reading this connection, the refusal for one that is not HTTP."""
        if rule := self.pipeline.judge.needs_requests(*target[1:]):
            return Decision(False, f"it is not HTTP, and {rule.origin} needs it inspected", rule)
        if self.pipeline.searches(target):
            locked = self.pipeline.policy.managed.forbids("network.trusted")
            hint = locked or "if it may be sent private data, list it under network.trusted"
            return Decision(False, "it is not HTTP, so it cannot be searched", hint=hint)
        return None

    def wants(self, target: Target) -> bool:
        exempt = any(not rule.inspect for rule in self.pipeline.judge.allowing(*target[1:]))
        return bool(self.need(target)) or (
            self.pipeline.policy.gateway.inspect.value == "all" and not exempt
        )

    def refusal(self, link: Link, reason: str) -> Refused:
        """For a connection that cannot be inspected."""
        if need := self.need(link.target):
            decision = need._replace(reason=reason)
        else:
            locked = self.pipeline.policy.managed.forbids("network.inspect", "network.allow")
            exempt = f"to exempt it: {{host: {link.target.host}, inspect: false}}"
            decision = Decision(False, reason, hint=locked or exempt)
        return link.refuse(decision)

    def handshakes(
        self, client: socket.socket, hello: bytes, offered: list[str], link: Link
    ) -> tuple[tls.Tls, Future[tls.Tls]]:
        """A server that fails is reported in the answer to the first request.

        The client gets the version of HTTP that the server would have picked, so if it offers
        both it waits for the server's handshake. Otherwise the two run at once.
        """
        offer = [each for each in (tls.HTTP2, tls.HTTP1) if each in offered]
        if offered and not offer and "http/1.0" not in offered:
            client.sendall(b"\x15\3\3\0\2\2\x78")  # the alert `no application protocol`
            names = ", ".join(offered)[:60]
            raise self.refusal(link, f"it speaks {names}, which cannot be inspected")
        offer = offer or [tls.HTTP1]
        pool = ThreadPoolExecutor(1)
        server = pool.submit(self.connect, link, offer)
        server.add_done_callback(self._note_fault)  # no request may come to wait for it
        pool.shutdown(wait=False)
        protocol = server.result().protocol if offer[1:] and not server.exception() else offer[-1]
        return self._accept(client, hello, link, protocol), server

    def _note_fault(self, handshake: Future[tls.Tls]) -> None:
        if (error := handshake.exception()) and not isinstance(error, Unreachable):
            self.pipeline.journal.fault(error)

    def _accept(self, client: socket.socket, hello: bytes, link: Link, protocol: str) -> tls.Tls:
        if client.family == socket.AF_UNIX:  # unlike TCP's, its buffer does not grow with need
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, relay.BODY_CHUNK)
        stream = tls.Tls(client, self._site(link.target.host, protocol), None)
        try:
            stream.handshake(hello)
        except ssl.SSLError:
            reason = "the client does not accept inspection by the run's certificate authority"
            raise self.refusal(link, reason) from None
        return stream

    def first_bytes(self, client: tls.Tls, server: Future[tls.Tls], link: Link) -> bytes:
        """The client's. In a protocol whose server speaks first, it would wait for ever."""
        try:
            for seconds in _GREETING_LOOKS:
                client.settimeout(seconds)
                with suppress(TimeoutError):
                    return client.recv(relay.CHUNK)
                if server.done() and not server.exception() and _greets(server.result()):
                    reason = "it is not HTTP, since its server speaks first"
                    raise self.refusal(link, reason)
        finally:
            client.settimeout(None)
        return client.recv(relay.CHUNK)

    def connect(self, link: Link, offer: Sequence[str] = (tls.HTTP1,)) -> tls.Tls:
        return link.start_tls(self._verifier, offer)


def _greets(server: tls.Tls) -> bool:
    """A web server says nothing unasked, unless it is to close an idle connection."""
    server.settimeout(0)
    try:
        return not b"HTTP/".startswith(server.recv(relay.CHUNK)[:5])
    except OSError:
        return False
    finally:
        server.settimeout(None)
