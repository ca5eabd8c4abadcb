"""A request of Stockade's own, on a connection that has been admitted like the sandbox's."""

import ssl
from collections.abc import Iterable, Iterator
from itertools import chain

from stockade.gateway.admit import Link
from stockade.gateway.journal import Refused
from stockade.gateway.protocols.http1 import RequestHead, ResponseHead, Writer
from stockade.gateway.routes.http1 import outgoing
from stockade.gateway.transport.http1 import Reader

_MAX_REPLY = 2 * 1024 * 1024


def send(
    link: Link,
    context: ssl.SSLContext | None,
    request: RequestHead,
    body: bytes = b"",
    *,
    seconds: float,
    credential: str | None,
    reason: str = "",
) -> tuple[ResponseHead, bytes]:
    """Judges, sends and logs it, in plain HTTP if there is no context. Gives the reply's start."""
    response, parts = exchange(
        link, context, request, [body], seconds=seconds, credential=credential, reason=reason
    )
    reply = bytearray()
    for part in parts:
        reply += part
        if len(reply) > _MAX_REPLY:
            break
    return response, bytes(reply)


def exchange(
    link: Link,
    context: ssl.SSLContext | None,
    request: RequestHead,
    body: Iterable[bytes],
    *,
    seconds: float,
    credential: str | None,
    reason: str = "",
) -> tuple[ResponseHead, Iterator[bytes]]:
    """The same, with both bodies as streams."""
    method, path = request.method.decode(), request.target.decode()
    decision = link.admission.judge.request(link.target.host, link.target.port, method, path)
    used = status = None
    try:
        if not decision.allowed:
            raise Refused(f"this request: {decision.reason}")
        decision = decision._replace(reason=reason or decision.reason)
        server = link.start_tls(context) if context else link.server
        server.settimeout(seconds)
        used, writer = credential, Writer(outgoing(link, request, again=False))
        parts = writer.body(body)
        for part in chain([writer.head + next(parts, b"")], parts):
            link.sent.send(server, part)
        replies = Reader(server, request)
        while (response := replies.response()).status < 200:
            pass
        status = response.status
    finally:
        path = path.partition("?")[0]
        link.admission.journal.request(link.target, decision, method, path, status, used)

    def counted() -> Iterator[bytes]:
        for part in replies.body():
            link.received.count += len(part)
            yield part

    return response, counted()
