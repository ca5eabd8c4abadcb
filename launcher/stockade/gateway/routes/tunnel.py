"""A tunnel is tied to its name: many sites share an address, and the client says which it wants."""

import select
import socket

from stockade.gateway.admit import Admission, Link, Secured
from stockade.gateway.protocols import sniffing
from stockade.gateway.rules.decide import Decision
from stockade.gateway.transport import relay

_WEB_PORTS = (80, 443)


def serve(client: socket.socket, link: Link, admission: Admission, early: bytes = b"") -> None:
    target, meters = link.target, (link.sent, link.received)
    inspector = admission.inspector_for(target)
    if target.route == "forward" and not inspector:
        relay.tunnel(client, link.server, meters)  # this machine's port has one owner
        return
    need = inspector and inspector.need(target)
    data = early or _first_words(client, link)
    if data == sniffing.POSTGRES_TLS and not link.proxy and not need:
        link.server.sendall(data)
        link.sent.count += len(data)
        data, inspector = _first_words(client, link), None
    http2 = data.startswith(sniffing.HTTP2) and target.port not in _WEB_PORTS
    check = None
    if not data:
        pass
    elif sniffing.is_http(data) and not http2:
        _converse(client, data, link, admission)
        return
    elif link.proxy:
        reason = "behind the company's proxy, port 80 carries only plain HTTP"
        raise admission.refuse(*target, Decision(False, reason))
    elif sniffing.is_tls(data, web=target.port in _WEB_PORTS):
        data = _checked_hello(client, data, link, admission)
        if inspector:
            stream, server = inspector.handshakes(client, data, link)
            _converse(stream, b"", link, admission, server)
            return
    elif need:
        raise admission.refuse(*target, need)
    elif not http2:
        check = _no_late_request(link, admission)
    relay.tunnel(client, link.server, meters, (data, b""), (check, None))


def _converse(
    client: relay.Stream,
    data: bytes,
    link: Link,
    admission: Admission,
    secured: Secured | None = None,
) -> None:
    from stockade.gateway.routes.http1 import Conversation  # h11 is slow to import

    Conversation(client, link, admission, secured).serve(data)


def _first_words(client: socket.socket, link: Link) -> bytes:
    """The client's. Until they come, a server that speaks first is heard."""
    poller = select.poll()
    for each in (client, link.server):
        poller.register(each, select.POLLIN)
    while client.fileno() not in dict(poller.poll()):
        if data := link.server.recv(relay.CHUNK):
            client.sendall(data)
            link.received.count += len(data)
        else:
            client.shutdown(socket.SHUT_WR)
            poller.unregister(link.server)
    return client.recv(relay.CHUNK)


def _checked_hello(client: socket.socket, data: bytes, link: Link, admission: Admission) -> bytes:
    greeting = relay.Greeting(client)
    try:
        while (names := sniffing.server_names(data)) is None:
            data += greeting.read()
    except ValueError:
        raise admission.refuse(*link.target, Decision(False, "not a valid TLS hello")) from None
    for name in names:
        if refusal := admission.judge.claim(link.target.host, link.target.port, name, "TLS"):
            client.sendall(b"\x15\3\3\0\2\2\x31")  # the alert `access denied`
            raise admission.refuse(*link.target, refusal)
    return data


def _no_late_request(link: Link, admission: Admission) -> relay.Filter:
    line = sniffing.FirstLine()

    def check(data: bytes) -> bytes:
        if line.is_http(data):
            admission.record(*link.target, Decision(False, "an HTTP request line came in pieces"))
            raise ConnectionAbortedError
        return data

    return check
