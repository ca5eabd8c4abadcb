"""The SOCKS proxy."""

import socket
from collections.abc import Callable

from stockade.gateway.admit import Admission
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.protocols import socks
from stockade.gateway.routes import tunnel
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.transport import relay
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector


def serve(
    client: socket.socket,
    greeting: relay.Greeting,
    data: bytes,
    admission: Admission,
    inspector: "Inspector | None",
) -> None:
    while not (offer := socks.parse_offer(data)):
        data += greeting.read()
    methods, data = offer
    if socks.NO_AUTHENTICATION in methods:
        client.sendall(socks.VERSION + socks.NO_AUTHENTICATION)
    elif socks.PASSWORD in methods:  # any will do
        client.sendall(socks.VERSION + socks.PASSWORD)
        while (rest := socks.after_login(data)) is None:
            data += greeting.read()
        client.sendall(socks.LOGGED_IN)
        data = rest
    else:
        client.sendall(socks.VERSION + socks.NO_METHOD)
        return
    _connect(client, greeting, data, socks.parse_request, socks.reply, admission, inspector)


def serve_4(
    client: socket.socket,
    greeting: relay.Greeting,
    data: bytes,
    admission: Admission,
    inspector: "Inspector | None",
) -> None:
    _connect(client, greeting, data, socks.parse_request_4, socks.reply_4, admission, inspector)


def _connect(
    client: socket.socket,
    greeting: relay.Greeting,
    data: bytes,
    parse: Callable[[bytes], socks.Request | None],
    reply: Callable[[int], bytes],
    admission: Admission,
    inspector: "Inspector | None",
) -> None:
    try:
        while not (request := parse(data)):
            data += greeting.read()
    except ValueError:
        client.sendall(reply(socks.UNKNOWN_ADDRESS))
        return
    if request.command != socks.CONNECT:
        decision = Decision(False, "SOCKS is for outgoing TCP only")
        admission.journal.connect(Target("socks", request.host, request.port), decision)
        client.sendall(reply(socks.NOT_SUPPORTED))
        return
    try:
        link = admission.connect("socks", request.host, request.port, client)
    except Refused:
        client.sendall(reply(socks.NOT_ALLOWED))
    except Unreachable:
        client.sendall(reply(socks.HOST_UNREACHABLE))
    else:
        with link:
            client.sendall(reply(socks.SUCCEEDED))
            tunnel.serve(client, link, inspector, request.rest)
