"""Which connections are inspected, and the two TLS sessions that each then has."""

import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache

from stockade.gateway.admit import Link
from stockade.gateway.inspect.pipeline import Pipeline
from stockade.gateway.journal import Unreachable
from stockade.gateway.rules.decide import Decision, Host, Target
from stockade.gateway.transport import tls
from stockade.gateway.transport.relay import Stream

_SITES = 256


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

    def _issue(self, host: Host) -> ssl.SSLContext:
        return tls.site_context(self.pipeline.secrets.authority.issue(host))

    def need(self, target: Target) -> Decision | None:
        """If a rule depends on reading this connection, the refusal for one that is not HTTP."""
        if rule := self.pipeline.judge.needs_requests(*target[1:]):
            return Decision(False, f"it is not HTTP/1, and {rule.origin} needs it inspected", rule)
        if self.pipeline.searches(target):
            locked = self.pipeline.policy.managed.forbids("network.trusted")
            hint = locked or "if it may be sent private data, list it under network.trusted"
            return Decision(False, "it is not HTTP/1, so it cannot be searched", hint=hint)
        return None

    def wants(self, target: Target) -> bool:
        exempt = any(not rule.inspect for rule in self.pipeline.judge.allowing(*target[1:]))
        return bool(self.need(target)) or (
            self.pipeline.policy.gateway.inspect.value == "all" and not exempt
        )

    def handshakes(
        self, client: socket.socket, hello: bytes, link: Link
    ) -> tuple[Stream, Callable[[], Stream]]:
        """Both at once. A server that fails is reported in the answer to the first request."""
        pool = ThreadPoolExecutor(1)
        server = pool.submit(self.connect, link)
        server.add_done_callback(self._note_fault)  # no request may come to wait for it
        pool.shutdown(wait=False)
        return self._accept(client, hello, link.target), server.result

    def _note_fault(self, handshake: Future[Stream]) -> None:
        if (error := handshake.exception()) and not isinstance(error, Unreachable):
            self.pipeline.journal.fault(error)

    def _accept(self, client: socket.socket, hello: bytes, target: Target) -> Stream:
        stream = tls.Tls(client, self._site(target.host), None)
        try:
            stream.handshake(hello)
        except ssl.SSLError:
            reason = "the client does not accept inspection by the run's certificate authority"
            exempt = f"to exempt it: {{host: {target.host}, inspect: false}}"
            locked = self.pipeline.policy.managed.forbids("network.inspect", "network.allow")
            hint = "" if self.need(target) else locked or exempt
            raise self.pipeline.journal.refuse(target, Decision(False, reason, hint=hint)) from None
        return stream

    def connect(self, link: Link) -> Stream:
        return link.start_tls(self._verifier)
