"""From a requested host to a connected socket: parse, decide, resolve, check, record, dial."""

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Self

from stockade.gateway import MAX_CONNECTIONS
from stockade.gateway.journal import Journal
from stockade.gateway.questions import Questions
from stockade.gateway.rules.decide import UNLISTED, Decision, Host, Judge
from stockade.gateway.transport import dial, relay
from stockade.gateway.transport.relay import Meter, Stream
from stockade.host import upstream_proxy
from stockade.host.upstream_proxy import Proxy
from stockade.policy.hosts import Address, join_port, parse_host

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector


class Refused(Exception):
    """The policy does not allow the connection."""


class Unreachable(Exception):
    """The policy allows the connection, and the network does not."""


# Waits for the TLS handshake with the real server, and gives the stream or raises Unreachable.
Secured = Callable[[], Stream]


class Target(NamedTuple):
    route: str
    host: Host
    port: int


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
        self._admission = admission
        self.target = target
        self.client = client
        self.server = server
        self.proxy = proxy  # set when `server` is a company's proxy that takes whole URLs
        self.sent, self.received = Meter(), Meter()
        self.unanswered: list[Callable[[int | None], None]] = []  # logs a request, given its status
        admission.links.add(self)

    def answered(self, status: int | None) -> None:
        with suppress(IndexError):
            self.unanswered.pop()(status)

    def report(self) -> None:
        with suppress(KeyError):  # at the end of a run two threads may try
            self._admission.links.remove(self)
            self.answered(None)
            route, host, port = self.target
            counts = {"sent": self.sent.count, "received": self.received.count}
            self._admission.write("close", route=route, host=str(host), port=port, **counts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.report()
        self.server.close()
        if self.target.route != "publish":  # its visitors are not the sandbox's doing
            self._admission.slots.release()


class Admission:
    def __init__(self, judge: Judge, journal: Journal, questions: Questions | None = None) -> None:
        self.judge = judge
        self.questions = questions
        self.names: dict[Host, str] = {}  # what the DNS stub's addresses stand for
        self.links: set[Link] = set()
        self.inspector: Inspector | None = None
        self.write = journal.write
        self.slots = threading.Semaphore(MAX_CONNECTIONS)

    def record(
        self,
        route: str,
        host: Host,
        port: int,
        decision: Decision,
        event: str = "connect",
        /,
        **more: object,
    ) -> None:
        self.write(
            event,
            route=route,
            host=str(host),
            port=port,
            decision="allow" if decision.allowed else "deny",
            reason=decision.reason,
            rule=decision.rule and str(decision.rule.origin),
            hint=decision.hint or None,
            **more,
        )

    def refuse(self, route: str, host: Host, port: int, decision: Decision) -> Refused:
        self.record(route, host, port, decision)
        target = join_port(host, port) if port else host
        return Refused("; ".join(filter(None, (f"{target}: {decision.reason}", decision.hint))))

    def unreachable(self, route: str, host: Host, port: int, reason: str) -> Unreachable:
        self.write("unreachable", route=route, host=str(host), port=port, reason=reason)
        return Unreachable(f"{join_port(host, port)}: {reason}")

    def fault(self, error: BaseException) -> None:
        """Log an exception that nothing expected. Its own words could quote a header or a body."""
        import traceback

        frames = list(traceback.walk_tb(error.__traceback__))
        places = [f"{os.path.basename(f.f_code.co_filename)}:{line}" for f, line in frames]
        self.write("error", error=f"{type(error).__name__} at {' > '.join(places[-4:])}")

    def inspector_for(self, target: Target) -> "Inspector | None":
        return self.inspector if self.inspector and self.inspector.wants(target) else None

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
            raise self.refuse(route, text[:255], port, decision) from None
        # Some clients look a name up themselves, and then give the proxy the address.
        target = Target(route, self.names.get(host, host), port)
        if not self.slots.acquire(blocking=False) and not self._slot_of_abandoned():
            reason = f"the sandbox has {MAX_CONNECTIONS} connections open, which is the most"
            raise self.refuse(*target, Decision(False, reason))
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
            self.write("ask", route=route, host=str(host), port=port)
            refusal = self.questions.wait(
                (str(host), port), lambda: self.judge.host(host, port).reason != UNLISTED
            )
            return decision._replace(reason=refusal) if refusal else self.judge.host(host, port)
        return decision

    def dial(self, target: Target, plain: bool | None = None) -> tuple[socket.socket, Proxy | None]:
        route, host, port = target
        decision = self._decide(target)
        if not decision.allowed or not decision.rule:
            raise self.refuse(*target, decision)
        plain = (route == "http" or port == 80) if plain is None else plain
        addresses: list[Address] = []
        try:
            try:
                proxy = upstream_proxy.choose(os.environ, host, port, plain=plain)
                if not proxy:
                    addresses = dial.resolve(host) if isinstance(host, str) else [host]
            except (OSError, ValueError):
                self.record(*target, decision)
                raise
            if not proxy:
                checked = {a: self.judge.address(decision.rule, a, port) for a in addresses}
                if not any(each.allowed for each in checked.values()):
                    raise self.refuse(*target, checked[addresses[0]])
                addresses = [address for address in addresses if checked[address].allowed]
            self.record(*target, decision)
            if not proxy:
                return dial.connect(addresses, port), None
            # Many proxies refuse a tunnel to port 80, so plain requests go to them whole.
            server = dial.through(proxy, None if plain else join_port(host, port))
            return server, proxy if plain else None
        except (OSError, ValueError) as error:
            raise self.unreachable(*target, getattr(error, "strerror", "") or str(error)) from None
