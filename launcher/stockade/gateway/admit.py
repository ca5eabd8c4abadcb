"""From a requested host to a connected socket: parse, decide, resolve, check, record, dial."""

import os
import select
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

from stockade.gateway import MAX_CONNECTIONS
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.questions import Questions
from stockade.gateway.rules.decide import UNLISTED, Decision, Host, Judge, Target
from stockade.gateway.transport import dial, relay
from stockade.gateway.transport.relay import Meter
from stockade.host import upstream_proxy
from stockade.host.upstream_proxy import Proxy
from stockade.policy.hosts import Address, join_port, parse_host, split_port
from stockade.state import events
from stockade.typed import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from ssl import SSLContext

    from stockade.gateway.transport.tls import Tls


class Link:
    """An admitted connection. Closing it logs how much it carried."""

    def __init__(
        self,
        admission: "Admission",
        target: Target,
        client: socket.socket | None,
        server: socket.socket,
        proxy: Proxy | None,
    ) -> None:
        self.admission = admission
        self.target = target
        self.client = client
        self.server = server
        self.proxy = proxy  # set when `server` is an upstream proxy that takes whole URLs
        self.sent, self.received = Meter(), Meter()
        self._refused = False
        admission.links.add(self)

    def peer(self) -> str:
        return str(self.server.getpeername()[0])

    def refuse(self, decision: Decision) -> Refused:
        """It was logged as allowed before it was made, and so before its first bytes were seen."""
        withdraws, self._refused = not (self.sent.count or self._refused), True
        return self.admission.journal.refuse(self.target, decision, withdraws=withdraws)

    def check_site(self, site: str) -> None:
        """Raises Refused unless a request on this connection may name it."""
        name, given = split_port(site)
        name = name if (given or "0").isdecimal() else site
        if refusal := self.admission.judge.claim(self.target.host, self.target.port, name, "HTTP"):
            raise self.refuse(refusal)

    def unreachable(self, reason: str) -> Unreachable:
        return self.admission.journal.unreachable(self.target, reason)

    def start_tls(self, context: "SSLContext", offer: Sequence[str] = ("http/1.1",)) -> "Tls":
        import ssl  # slow, and few runs need it

        from stockade.gateway.transport.tls import Tls

        server = Tls(self.server, context, str(self.target.host), offer)
        try:
            server.handshake()
        except ssl.SSLCertVerificationError as error:
            reason = f"its certificate is not valid: {error.verify_message}; see network.ca"
            raise self.unreachable(reason) from None
        except (OSError, EOFError):
            raise self.unreachable("its TLS handshake failed") from None
        return server

    def report(self) -> None:
        with suppress(KeyError):  # at the end of a run two threads may try
            self.admission.links.remove(self)
            route, host, port = self.target
            closed = events.Close(route, str(host), port, self.sent.count, self.received.count)
            self.admission.journal.write(closed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.report()
        self.server.close()
        if self.target.route != "publish":  # its visitors are not the sandbox's doing
            self.admission.slots.release()


class Admission:
    """The one way to a connection, for every route."""

    def __init__(self, judge: Judge, journal: Journal, questions: Questions | None = None) -> None:
        self.judge = judge
        self.questions = questions
        self.names: dict[Host, str] = {}  # what the DNS stub's addresses stand for
        self.links: set[Link] = set()
        self.journal = journal
        self.slots = threading.Semaphore(MAX_CONNECTIONS)
        self._environ = dict(os.environ)  # in which a lookup takes a tenth of the time

    def connect(
        self,
        route: str,
        text: str,
        port: int,
        client: socket.socket | None = None,
        *,
        plain: bool | None = None,
    ) -> Link:
        """`plain` says whether it will carry plain HTTP, where the route and port do not."""
        try:
            host = parse_host(text)
        except ValueError:
            decision = Decision(False, "not a valid host name")
            raise self.journal.refuse(Target(route, text[:255], port), decision) from None
        # Some clients look a name up themselves, and then give the proxy the address.
        target = Target(route, self.names.get(host, host), port)
        if not self.slots.acquire(blocking=False) and not self._slot_of_abandoned():
            reason = f"the sandbox has {MAX_CONNECTIONS} connections open, which is the most"
            raise self.journal.refuse(target, Decision(False, reason))
        try:
            return Link(self, target, client, *self.dial(target, plain))
        except BaseException:
            self.slots.release()
            raise

    def _slot_of_abandoned(self) -> bool:
        """A client that gave up on a stalled server looks like one that has only finished sending.

        So such connections stay open until their slots are needed.
        """
        poller, by_client = select.poll(), {}
        for link in list(self.links):
            if link.client and (descriptor := link.client.fileno()) >= 0:
                poller.register(descriptor, select.POLLRDHUP)
                by_client[descriptor] = link
        abandoned = [by_client[descriptor] for descriptor, _ in poller.poll(0)]
        relay.abort(*(link.server for link in abandoned))
        return bool(abandoned) and self.slots.acquire(timeout=1)

    def _decide(self, target: Target) -> Decision:
        route, host, port = target
        decision = self.judge.host(host, port)
        if decision.reason == UNLISTED and self.questions:
            self.journal.write(events.Ask(route, str(host), port))
            refusal = self.questions.wait(
                (str(host), port), lambda: self.judge.host(host, port).reason != UNLISTED
            )
            return decision._replace(reason=refusal) if refusal else self.judge.host(host, port)
        return decision

    def dial(self, target: Target, plain: bool | None = None) -> tuple[socket.socket, Proxy | None]:
        route, host, port = target
        decision = self._decide(target)
        if not decision.allowed or not decision.rule:
            raise self.journal.refuse(target, decision)
        plain = (route == "http" or port == 80) if plain is None else plain
        addresses: list[Address] = []
        try:
            try:
                proxy = upstream_proxy.choose(self._environ, host, port, plain=plain)
                if not proxy:
                    addresses = dial.resolve(host) if isinstance(host, str) else [host]
            except (OSError, ValueError):
                self.journal.connect(target, decision)
                raise
            if not proxy:
                checked = {a: self.judge.address(decision.rule, a, port) for a in addresses}
                if not any(each.allowed for each in checked.values()):
                    raise self.journal.refuse(target, checked[addresses[0]])
                addresses = [address for address in addresses if checked[address].allowed]
            self.journal.connect(target, decision)
            if not proxy:
                return dial.connect(addresses, port), None
            # Many proxies refuse a tunnel to port 80, so plain requests go to them whole.
            server = dial.through(proxy, None if plain else join_port(host, port))
            return server, proxy if plain else None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "") or str(error)
            raise self.journal.unreachable(target, reason) from None
