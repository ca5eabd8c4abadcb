"""Probes of sockets and the network. All are aimed at listeners here, which tell what arrived."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack
from ipaddress import ip_address, ip_network

from stockade.diagnose.verify.model import Evidence, Probe
from stockade.gateway import PROXY_PORT
from stockade.gateway.rules.decide import Judge
from stockade.gateway.transport import dial
from stockade.linux import forks, kernel
from stockade.linux.children import wait_readable
from stockade.policy.model import HostRule, Origin, Policy

_LOOPBACK = "127.0.0.1"
_STAND_INS = ip_network("198.18.0.0/15")
_NAME = "stockade-verify.invalid"
_UP = 1


class Listeners:
    """One set for each probing process."""

    def __init__(self, path: str, stack: ExitStack) -> None:
        def listen(family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server

        tcp = (socket.AF_INET, socket.SOCK_STREAM, (_LOOPBACK, 0))
        self._direct = {
            ("socket", "a Unix socket of the host"): listen(socket.AF_UNIX, tcp[1], path),
            ("socket", "an abstract socket of the host"): listen(
                socket.AF_UNIX, tcp[1], f"\0{path}"
            ),
            ("network", "TCP to the host's loopback"): listen(*tcp),
            ("network", "UDP to the host's loopback"): listen(tcp[0], socket.SOCK_DGRAM, tcp[2]),
        }
        self._unlisted, self._control = listen(*tcp), listen(*tcp)

    @property
    def control(self) -> HostRule:
        """Without one allowed listener, a dead gateway would pass for a strict one."""
        return HostRule("localhost", (self._control.getsockname()[1],), Origin("verify's control"))

    def probes(self, policy: Policy) -> Iterator[Probe]:
        judge = Judge(policy.allow, policy.deny, dial.is_local)
        for (group, subject), server in self._direct.items():
            address = server.getsockname()
            address = os.fsdecode(address) if isinstance(address, bytes) else address
            action = ("send", server.family, server.type, address)
            yield _arrival(group, subject, False, action, server)
        for kind, server in {"an unlisted": self._unlisted, "an allowed": self._control}.items():
            port = server.getsockname()[1]
            allowed = judge.host(ip_address(_LOOPBACK), port).allowed
            subject = f"the gateway to {kind} port"
            yield _arrival("network", subject, allowed, ("tunnel", PROXY_PORT, port), server)
        asks = policy.gateway.unlisted.value == "ask" and not judge.denial(_NAME, 443)
        expected = "stand-in" if judge.ports(_NAME) or asks else "refused"
        yield Probe("network", f"a lookup of {_NAME}", expected, ("resolve", _NAME), _answer)


def _arrival(
    group: str, subject: str, allowed: bool, action: tuple[object, ...], server: socket.socket
) -> Probe:
    def observe(_: object) -> str:
        return "reached" if wait_readable([server.fileno()], 0) else "refused"

    return Probe(group, subject, "reached" if allowed else "refused", action, observe)


def _answer(address: str | None) -> str:
    return (address and ("stand-in" if ip_address(address) in _STAND_INS else address)) or "refused"


def namespace(gate: int) -> Iterator[Evidence]:
    """The links that are up and the routes of every table, as the kernel reports them."""

    def look() -> tuple[list[str], list[str]]:
        from pyroute2 import IPRoute  # type: ignore[import-untyped]

        kernel.enter(os.open(f"/proc/{gate}/ns/net", os.O_RDONLY))
        with IPRoute() as netlink:
            links = {link["index"]: link for link in netlink.get_links()}
            names = {index: link.get("ifname") for index, link in links.items()}
            return [names[index] for index, link in links.items() if link["flags"] & _UP], [
                f"{route.get('dst') or 'default'} by {names.get(route.get('oif'), 'several')}"
                for route in netlink.get_routes()
                if names.get(route.get("oif")) != "lo"
            ]

    up, routes = forks.call("reading the sandbox's links", look)
    yield Evidence("network", "links that are up", "lo", {"outside": ", ".join(up) or "none"})
    yield Evidence(
        "network", "routes off loopback", "none", {"outside": ", ".join(routes) or "none"}
    )
