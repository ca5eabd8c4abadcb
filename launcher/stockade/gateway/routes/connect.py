"""The HTTP proxy's CONNECT tunnels.

Only the first line counts: clients leave out Host or announce a body, which h11 would refuse. And
a run whose connections are all TLS then never loads h11.
"""

import re
import socket

from stockade.gateway.admit import Admission
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.routes import tunnel
from stockade.gateway.transport import relay
from stockade.policy.hosts import parse_port, split_port
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector

_MAX_HEAD = 64 * 1024
_LINE, _END = re.compile(rb"CONNECT ([!-~]+) HTTP/1\.[01]\r*\n"), re.compile(rb"\n\r?\n")


def read_head(data: bytes, greeting: relay.Greeting) -> bytes:
    """All of it, if it is a tunnel's."""
    while b"CONNECT ".startswith(data[:8]) and len(data) <= _MAX_HEAD and not _END.search(data):
        data += greeting.read()
    return data


def serve(
    client: socket.socket, data: bytes, admission: Admission, inspector: "Inspector | None"
) -> bool:
    """False if it is no valid request for a tunnel."""
    if not (line := _LINE.match(data)) or not (end := _END.search(data)):
        return False
    target = line[1].decode()
    bare = target.count(":") > 1 and not target.startswith("[")  # older Pythons' IPv6
    host, text = target.rsplit(":", 1) if bare else split_port(target)
    try:
        port = parse_port(text or "443")
    except ValueError:
        return False
    try:
        link = admission.connect("connect", host, port, client)
    except (Refused, Unreachable) as error:
        from stockade.gateway.transport.http1 import send_failure

        send_failure(client, error)
        return True
    with link:
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        tunnel.serve(client, link, inspector, data[end.end() :])
    return True
