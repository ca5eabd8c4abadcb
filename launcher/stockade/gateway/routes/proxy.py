"""The HTTP proxy: requests for a whole URL, one to a connection."""

import socket
from collections.abc import Callable
from functools import cache

from stockade.gateway import SERVICES_PATH
from stockade.gateway.admit import Admission
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers
from stockade.gateway.protocols.http1 import RequestHead, TooLarge
from stockade.gateway.protocols.socks import VERSION_4
from stockade.gateway.routes import socks
from stockade.gateway.routes.http1 import Connection
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.transport import relay
from stockade.gateway.transport.http1 import Reader, send_error, send_failure
from stockade.host.certificates import Trust
from stockade.policy.hosts import parse_port, split_port, split_url
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl import SSLContext

    from stockade.gateway.routes.inspector import Inspector

_SCHEMES = {"http": False, "ws": False, "https": True, "wss": True}  # and whether by TLS


def serve(
    client: socket.socket,
    greeting: relay.Greeting,
    data: bytes,
    admission: Admission,
    inspector: "Inspector | None",
    trust: Trust,
    services: Callable[[socket.socket, RequestHead, Reader], None] | None,
) -> None:
    if data.startswith(VERSION_4):
        socks.serve_4(client, greeting, data, admission, inspector)
        return
    reader = Reader(client)
    try:
        request = reader.request(data, greeting)
        own = services and request.target.startswith(SERVICES_PATH.encode())
        request, secure, host, port = (request, False, "", 0) if own else _destination(request)
    except ValueError as error:
        reason = str(error) if isinstance(error, TooLarge) else "not a valid proxy request"
        hint = "" if data.partition(b"\n")[0].isascii() else "percent-encode the URL"
        refusal = admission.journal.refuse(
            Target("http", "-", 0), Decision(False, reason, hint=hint)
        )
        send_error(client, 400, str(refusal))
        return
    if services and own:
        services(client, request, reader)
        return
    try:
        route = "connect" if secure else "http"
        link = admission.connect(route, host, port, client, plain=False if secure else None)
    except (Refused, Unreachable) as error:
        send_failure(client, error)
        return
    with link:
        # Some clients, such as axios and BusyBox's wget, leave TLS to the proxy.
        secured = (lambda: link.start_tls(_verifier(trust))) if secure else None
        Connection(client, link, inspector, secured).handle(request, reader, again=False)


@cache
def _verifier(trust: Trust) -> "SSLContext":
    from stockade.gateway.transport import tls  # slow, and few runs need it

    return tls.verifying_context(trust)


def _destination(request: RequestHead) -> tuple[RequestHead, bool, str, int]:
    """The request as the server gets it, whether that is by TLS, and the host and port."""
    target, headers = request.target.decode("ascii"), request.headers
    if request.method == b"CONNECT":
        raise ValueError("not a valid request for a tunnel")
    if target.startswith("/"):
        target = f"http://{headers.get(b'host').decode('ascii')}{target}"
    url = split_url(target)
    if url is None or url[0] not in _SCHEMES:
        raise ValueError("not a request for a web address")
    secure, authority = _SCHEMES[url[0]], url[1]
    host, port = split_port(authority)
    # The server is told the name that was judged, whatever the client put in Host.
    headers = Headers(((b"Host", authority.encode()), *headers.without(b"host")))
    path = url[2] if url[2].startswith("/") else f"/{url[2]}"
    request = request._replace(target=path.encode(), headers=headers)
    return request, secure, host, parse_port(port or ("443" if secure else "80"))
