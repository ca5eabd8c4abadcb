"""The SOCKS5 proxy."""

import socket
from typing import TYPE_CHECKING

from stockade.gateway.admit import Admission
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.protocols import socks
from stockade.gateway.routes import tunnel
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.transport import relay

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
    if socks.NO_AUTHENTICATION not in methods:
        client.sendall(socks.VERSION + socks.NO_METHOD)
        return
    client.sendall(socks.VERSION + socks.NO_AUTHENTICATION)
    try:
        while not (request := socks.parse_request(data)):
            data += greeting.read()
    except ValueError:
        client.sendall(socks.reply(socks.UNKNOWN_ADDRESS))
        return
    if request.command != socks.CONNECT:
        decision = Decision(False, "SOCKS is for outgoing TCP only")
        admission.journal.connect(Target("socks", request.host, request.port), decision)
        client.sendall(socks.reply(socks.NOT_SUPPORTED))
        return
    try:
        link = admission.connect("socks", request.host, request.port, client)
    except Refused:
        client.sendall(socks.reply(socks.NOT_ALLOWED))
    except Unreachable:
        client.sendall(socks.reply(socks.HOST_UNREACHABLE))
    else:
        with link:
            client.sendall(socks.reply(socks.SUCCEEDED))
            tunnel.serve(client, link, inspector, request.rest)
