"""This machine's side of a published port."""

import errno
import socket

from stockade.errors import StockadeError
from stockade.gateway.transport import netns
from stockade.gateway.transport.netns import Endpoint
from stockade.policy.model import Origin, Published

_ATTEMPTS = 20


def listen(port: Published, origin: Origin | None) -> tuple[int, dict[socket.socket, Endpoint]]:
    """Returns the port that it got, too."""
    attempts = 1 if port.host else _ATTEMPTS  # a port that is free on IPv4 may be taken on IPv6
    while True:
        try:
            sockets = netns.on_loopback(netns.listen, port.host)
        except OSError as error:
            if error.errno == errno.EADDRINUSE and (attempts := attempts - 1):
                continue
            other = f"for any that is free, write 0:{port.inside}"
            raise StockadeError(
                f"cannot publish port {port.host}: {error.strerror}",
                where=origin,
                hint=f"choose a port above 1023; {other}"
                if isinstance(error, PermissionError)
                else f"{other}; to see what has it: ss -ltnp sport = {port.host}",
            ) from None
        endpoint = Endpoint("publish", "sandbox", port.inside)
        return sockets[0].getsockname()[1], dict.fromkeys(sockets, endpoint)
