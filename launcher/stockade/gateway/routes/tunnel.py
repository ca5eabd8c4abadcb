"""A tunnel is tied to its name: many sites share an address, and the client says which it wants."""

import select
import socket
from collections.abc import Callable

from stockade.gateway.admit import Link
from stockade.gateway.protocols import sniffing
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import relay
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector

_WEB_PORTS = (80, 443)


def serve(
    client: socket.socket, link: Link, inspector: "Inspector | None", early: bytes = b""
) -> None:
    target, meters = link.target, (link.sent, link.received)
    inspector = inspector if inspector and inspector.wants(target) else None
    if target.route == "forward" and not inspector:
        relay.tunnel(client, link.server, meters)  # this machine's port has one owner
        return
    need = inspector and inspector.need(target)
    data, intercepts = early or _first_bytes(client, link, inspects=bool(inspector)), True
    if data == sniffing.POSTGRES_TLS and not link.proxy and not need:
        link.sent.send(link.server, data)
        data, intercepts = _first_bytes(client, link), False
    http2 = data.startswith(sniffing.HTTP2) and target.port not in _WEB_PORTS
    check = None
    if not data:
        pass
    elif data.startswith(sniffing.HTTP2) and inspector and not link.proxy:
        _serve_http2(client, data, link, inspector)
        return
    elif sniffing.is_http(data) and not http2:
        _serve_http1(client, data, link, inspector)
        return
    elif link.proxy:
        reason = "behind the company's proxy, port 80 carries only plain HTTP"
        raise link.refuse(Decision(False, reason))
    elif sniffing.is_tls(data, web=target.port in _WEB_PORTS):
        data, offered = _checked_hello(client, data, link)
        if inspector and intercepts:
            stream, server = inspector.handshakes(client, data, offered, link)
            if stream.protocol == "h2":
                _serve_http2(stream, b"", link, inspector, server.result)
            elif data := inspector.first_bytes(stream, server, link):
                _serve_http1(stream, data, link, inspector, server.result)
            return
    elif need:
        raise link.refuse(need)
    elif not http2:
        check = _no_late_request(link)
    relay.tunnel(client, link.server, meters, (data, b""), (check, None))


def _serve_http1(
    client: relay.Stream,
    data: bytes,
    link: Link,
    inspector: "Inspector | None",
    secured: Callable[[], relay.Stream] | None = None,
) -> None:
    from stockade.gateway.routes.http1 import Connection  # h11 is slow to import

    Connection(client, link, inspector, secured).serve(data)


def _serve_http2(
    client: relay.Stream,
    data: bytes,
    link: Link,
    inspector: "Inspector",
    secured: Callable[[], relay.Stream] | None = None,
) -> None:
    from stockade.gateway.routes.http2 import Connection

    Connection(client, link, inspector, secured).serve(data)


def _first_bytes(client: socket.socket, link: Link, *, inspects: bool = False) -> bytes:
    """The client's. Until they come, a server that speaks first is heard."""
    poller = select.poll()
    for each in (client, link.server):
        poller.register(each, select.POLLIN)
    while client.fileno() not in dict(poller.poll()):
        if inspects and sniffing.is_http2_server(link.server.recv(9, socket.MSG_PEEK)):
            poller.unregister(link.server)  # its greeting is for the gateway
        elif data := link.server.recv(relay.CHUNK):
            link.received.send(client, data)
        else:
            client.shutdown(socket.SHUT_WR)
            poller.unregister(link.server)
    return client.recv(relay.CHUNK)


def _checked_hello(client: socket.socket, data: bytes, link: Link) -> tuple[bytes, list[str]]:
    """All of it, and the protocols that it offers."""
    greeting = relay.Greeting(client)
    try:
        while (names := sniffing.server_names(data)) is None:
            data += greeting.read()
        offered = sniffing.protocols(data) or []
    except ValueError:
        raise link.refuse(Decision(False, "not a valid TLS hello")) from None
    for name in names:
        if refusal := link.admission.judge.claim(link.target.host, link.target.port, name, "TLS"):
            client.sendall(b"\x15\3\3\0\2\2\x31")  # the alert `access denied`
            raise link.refuse(refusal)
    return data, offered


def _no_late_request(link: Link) -> relay.Filter:
    line = sniffing.FirstLine()

    def check(data: bytes) -> bytes:
        if line.is_http(data):
            link.refuse(Decision(False, "an HTTP request line came in pieces"))
            raise ConnectionAbortedError
        return data

    return check
