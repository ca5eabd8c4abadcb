"""The direct route: an allowed name gets a made-up address with listeners. No query leaves."""

import re
import socket
import time
from ipaddress import IPv4Address

from stockade.gateway import DNS_ADDRESS
from stockade.gateway.admit import Admission
from stockade.gateway.protocols import dns
from stockade.gateway.rules.decide import UNLISTED, Decision, Target
from stockade.gateway.transport.listeners import Listeners
from stockade.gateway.transport.netns import Endpoint, Namespace
from stockade.policy.hosts import parse_host

_MAX_NAMES = 2**17 - 3  # what 198.18.0.0/15 holds
_MAX_LISTENERS = 1024
_SSH = 22  # listened on even where no rule allows it, so that a git remote's refusal is logged
_REVERSE = re.compile(r"(\d{1,3}\.){4}in-addr\.arpa|([0-9a-f]\.){32}ip6\.arpa")


class Stub:
    """The sandbox's DNS resolver."""

    def __init__(self, admission: Admission, listeners: Listeners, namespace: Namespace) -> None:
        self._admission = admission
        self._listeners = listeners
        self._namespace = namespace
        self._addresses: dict[str, IPv4Address] = {}
        self._by_place: dict[tuple[str, int], socket.socket] = {}  # the longest unasked first
        self._last_refusal = ("", 0.0)

    def answer(self, server: socket.socket) -> None:
        try:
            data, client = server.recvfrom(1500)
            query = dns.parse_query(data)
            server.sendto(dns.reply(query, *self._look_up(query)), client)
        except OSError:
            pass  # the client has gone
        except ValueError as error:
            self._admission.journal.fault(error)

    def _look_up(self, query: dns.Query) -> tuple[int, bytes]:
        try:
            name = parse_host(query.name)
        except ValueError:
            return self._refuse(query.name, Decision(False, "not a valid host name"))
        if not isinstance(name, str) or _REVERSE.fullmatch(name):
            return dns.NO_SUCH_NAME, b""
        if f".{name}".endswith(".localhost"):
            return dns.FOUND, socket.inet_aton("127.0.0.1")
        if query.type != dns.A:
            name = re.sub(r"^(_[^.]*\.)+", "", name)  # a service of a host, as apt asks for
        judge = self._admission.judge
        ports = judge.ports(name)
        if self._admission.questions:
            ports |= {port for port in (80, 443) if not judge.denial(name, port)}
        if not ports:
            unlisted = Decision(False, UNLISTED, hint=judge.how_to_allow(name, None))
            return self._refuse(name, judge.denial(name, 443) or unlisted)
        if query.type != dns.A:
            return dns.FOUND, b""
        if name not in self._addresses:
            if len(self._addresses) == _MAX_NAMES:
                return dns.FAILED, b""
            self._addresses[name] = IPv4Address(DNS_ADDRESS) + 1 + len(self._addresses)
            self._admission.names[self._addresses[name]] = name
        for port in {*ports, _SSH}:
            self._listen(name, port, needed=port in ports)
        return dns.FOUND, self._addresses[name].packed

    def _listen(self, name: str, port: int, *, needed: bool) -> None:
        listener = self._by_place.pop((name, port), None)
        if listener is None:
            try:
                listener = self._namespace.listen(str(self._addresses[name]), port)
            except OSError as error:
                if needed:
                    reason = f"the direct route cannot listen on the port: {error.strerror}"
                    self._admission.journal.unreachable(Target("direct", name, port), reason)
                return
            self._listeners.add({listener: Endpoint("direct", name, port)})
        self._by_place[name, port] = listener
        if len(self._by_place) > _MAX_LISTENERS:
            self._listeners.close(self._by_place.pop(next(iter(self._by_place))))

    def _refuse(self, name: str, decision: Decision) -> tuple[int, bytes]:
        # For one attempt a resolver sends several queries: IPv4, IPv6, and its search list.
        if name != self._last_refusal[0] or time.monotonic() > self._last_refusal[1] + 1:
            self._admission.journal.lookup(name, decision)
            self._last_refusal = (name, time.monotonic())
        return dns.NO_SUCH_NAME, b""
