"""The HTTP proxy: CONNECT tunnels, and plain requests, one to a connection."""

import socket

import h11

from stockade.gateway.admit import Admission, Refused, Unreachable
from stockade.gateway.protocols import http1
from stockade.gateway.protocols.http1 import Headers, Reader, Request
from stockade.gateway.routes import tunnel
from stockade.gateway.routes.http1 import Conversation
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import relay
from stockade.policy.hosts import parse_port, split_port, split_url


def serve(
    client: socket.socket, greeting: relay.Greeting, data: bytes, admission: Admission
) -> None:
    reader = Reader(client, data, h11.SERVER)
    try:
        request = reader.request(greeting)
        route, authority, host, port = _destination(request)
    except ValueError as error:
        reason = str(error) if isinstance(error, http1.TooLarge) else "not a valid proxy request"
        hint = "" if data.partition(b"\n")[0].isascii() else "percent-encode the URL"
        http1.answer(
            client, 400, str(admission.refuse("http", "-", 0, Decision(False, reason, hint=hint)))
        )
        return
    try:
        link = admission.connect(route, host, port, client)
    except Refused as refusal:
        http1.answer(client, 403, f"refused {refusal}")
    except Unreachable as failure:
        http1.answer(client, 502, f"cannot reach {failure}")
    else:
        with link:
            if route == "connect":
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                tunnel.serve(client, link, admission, reader.rest)
                return
            # The server is told the name that was judged, whatever the client put in Host.
            headers = Headers(((b"Host", authority.encode()), *request.headers.without(b"host")))
            conversation = Conversation(client, link, admission)
            conversation.exchange(request._replace(headers=headers), reader, again=False)


def _destination(request: Request) -> tuple[str, str, str, int]:
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        host, port = split_port(target)
        return "connect", target, host, parse_port(port or "")
    url = split_url(target)
    if url is None or url[0] != "http":
        raise ValueError("not a request for an http:// URL")
    host, port = split_port(url[1])
    return "http", url[1], host, parse_port(port or "80")
