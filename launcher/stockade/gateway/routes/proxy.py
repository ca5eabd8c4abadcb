"""The HTTP proxy: CONNECT tunnels, and plain requests, one to a connection."""

import socket
from typing import TYPE_CHECKING

from stockade.gateway.admit import Admission
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers
from stockade.gateway.protocols.http1 import RequestHead, ResponseHead, TooLarge, Writer
from stockade.gateway.routes import tunnel
from stockade.gateway.routes.http1 import Connection
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.transport import relay
from stockade.gateway.transport.http1 import Reader, send_error
from stockade.policy.hosts import parse_port, split_port, split_url

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector

_ESTABLISHED = Writer(ResponseHead(200, b"Connection established", b"1.1", Headers()), b"CONNECT")


def serve(
    client: socket.socket,
    greeting: relay.Greeting,
    data: bytes,
    admission: Admission,
    inspector: "Inspector | None",
) -> None:
    reader = Reader(client)
    try:
        request = reader.request(data, greeting)
        route, authority, host, port = _destination(request)
    except ValueError as error:
        reason = str(error) if isinstance(error, TooLarge) else "not a valid proxy request"
        hint = "" if data.partition(b"\n")[0].isascii() else "percent-encode the URL"
        refusal = admission.journal.refuse(
            Target("http", "-", 0), Decision(False, reason, hint=hint)
        )
        send_error(client, 400, str(refusal))
        return
    try:
        link = admission.connect(route, host, port, client)
    except Refused as error:
        send_error(client, 403, f"refused {error}")
    except Unreachable as error:
        send_error(client, 502, f"cannot reach {error}")
    else:
        with link:
            if route == "connect":
                client.sendall(_ESTABLISHED.head)
                tunnel.serve(client, link, inspector, reader.parser.rest)
                return
            # The server is told the name that was judged, whatever the client put in Host.
            headers = Headers(((b"Host", authority.encode()), *request.headers.without(b"host")))
            connection = Connection(client, link, inspector)
            connection.handle(request._replace(headers=headers), reader, again=False)


def _destination(request: RequestHead) -> tuple[str, str, str, int]:
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        host, port = split_port(target)
        return "connect", target, host, parse_port(port or "")
    url = split_url(target)
    if url is None or url[0] != "http":
        raise ValueError("not a request for an http:// URL")
    host, port = split_port(url[1])
    return "http", url[1], host, parse_port(port or "80")
