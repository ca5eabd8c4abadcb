"""A request of Stockade's own, on a connection that has been admitted like the sandbox's."""

import ssl
from typing import NamedTuple

import h11

from stockade.gateway.admit import Admission, Link, Refused
from stockade.gateway.protocols import http1
from stockade.gateway.protocols.http1 import Request, Response
from stockade.gateway.routes.http1 import request_head
from stockade.gateway.transport import tls
from stockade.gateway.transport.relay import Stream

_MAX_REPLY = 2 * 1024 * 1024


class Client(NamedTuple):
    """Judges, sends and logs one request a connection."""

    admission: Admission
    context: ssl.SSLContext | None  # None for plain HTTP
    seconds: float

    def send(
        self, link: Link, request: Request, body: bytes, credential: str | None, reason: str = ""
    ) -> tuple[Response, bytes]:
        """With the start of the reply's body."""
        method, target = request.method.decode(), request.target.decode()
        decision = self.admission.judge.request(*link.target[1:], method, target)
        if decision.allowed:
            decision = decision._replace(reason=reason or decision.reason)
        facts = {"method": method, "path": target.partition("?")[0], "status": None}
        logged: dict[str, object] = {**facts, "credential": None}
        try:
            if not decision.allowed:
                raise Refused(f"this request: {decision.reason}")
            server: Stream = link.server
            if self.context:
                server = tls.connect(link, self.context, self.admission)
            server.settimeout(self.seconds)
            logged["credential"] = credential
            server.sendall(data := request_head(link, request, again=False) + body)
            link.sent.count += len(data)
            replies = http1.Reader(server, b"", h11.CLIENT)
            replies.expect(request)
            while (response := replies.response()).status < 200:
                pass
            logged["status"] = response.status
        finally:
            self.admission.record(*link.target, decision, "request", **logged)
        reply = bytearray()
        for piece in replies.body():
            reply += piece
            link.received.count += len(piece)
            if len(reply) > _MAX_REPLY:
                break
        return response, bytes(reply)
