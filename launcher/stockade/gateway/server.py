"""The gateway's process: a thread for each connection, none of which can end the others."""

import signal
import socket
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from stockade.gateway import FLUSH_SECONDS, MAX_CLIENTS, control
from stockade.gateway.admit import Admission, Link, Refused, Target, Unreachable
from stockade.gateway.journal import Journal
from stockade.gateway.routes.control import Live
from stockade.gateway.questions import Questions
from stockade.gateway.routes import socks, tunnel
from stockade.gateway.routes.direct import Stub
from stockade.gateway.rules.decide import Decision, Judge
from stockade.gateway.transport import dial, relay
from stockade.gateway.transport.listeners import Listeners
from stockade.gateway.transport.netns import Endpoint, Namespace
from stockade.host.certificates import Trust
from stockade.policy.model import DEFAULT_LOG_LIMIT, Policy
from stockade.state.audit import AuditLog

if TYPE_CHECKING:
    from stockade.gateway.config import Secrets


class Server:
    def __init__(
        self,
        policy: Policy,
        trust: Trust,
        doors: dict[socket.socket, Endpoint],
        inside: Namespace,
        log: AuditLog,
        material: "Secrets | None",
    ) -> None:
        asks = policy.gateway.unlisted.value == "ask"
        questions = Questions(policy.gateway.ask_timeout.value) if asks else None
        limit = policy.limits.get("log")
        self._journal = Journal(log, limit.value if limit else DEFAULT_LOG_LIMIT)
        self._admission = Admission(Judge.of(policy, dial.is_local), self._journal, questions)
        threading.excepthook = lambda died: self._admission.fault(died.exc_value or Exception())
        if material:
            from stockade.gateway.routes.inspector import Inspector

            self._admission.inspector = Inspector(policy, trust, material, self._admission)
        self._published = dict(policy.gateway.publish)
        self._inside = inside
        self._doors = Listeners()
        self._doors.add(doors)
        self._stub = Stub(self._admission, self._doors, inside)
        lock = policy.managed.locks.get("network.allow")
        self._live = Live(self._admission, self._doors, inside, lock)
        self._clients: set[socket.socket] = set()

    def serve(self) -> None:
        """Until SIGTERM, which says that the sandbox is gone."""
        threading.stack_size(512 * 1024)
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno())
        signal.signal(signal.SIGTERM, lambda *_: None)
        self._doors.add({signals: Endpoint("stop")})
        try:
            self._attend()
        except Exception as error:
            self._admission.fault(error)
            raise

    def _attend(self) -> None:
        while True:
            for listener, door in self._doors.ready(None):
                if door.route == "stop":
                    self._finish()
                    return
                if door.route == "dns":
                    self._stub.answer(listener)
                else:
                    self._accept(listener, door)

    def _accept(self, listener: socket.socket, door: Endpoint) -> None:
        try:
            client = listener.accept()[0]
        except OSError:
            time.sleep(0.005)  # out of descriptors, until a connection ends
            return
        self._clients.add(client)
        if len(self._clients) > MAX_CLIENTS and door.route != "control":
            self._turn_away(
                client, door, f"the gateway has {MAX_CLIENTS} clients, which is the most"
            )
            return
        try:
            threading.Thread(target=self._handle, args=(client, door), daemon=True).start()
        except RuntimeError:
            self._turn_away(client, door, "the machine lets the gateway start no more threads")

    def _turn_away(self, client: socket.socket, door: Endpoint, reason: str) -> None:
        route = "http" if door.route == "proxy" else door.route
        self._admission.record(route, door.host or "-", door.port, Decision(False, reason))
        self._clients.discard(client)
        client.close()

    def _handle(self, client: socket.socket, door: Endpoint) -> None:
        try:
            with client, suppress(OSError, EOFError, Refused, Unreachable):
                if door.route == "proxy":
                    _proxy(client, self._admission)
                elif door.route == "control":
                    control.serve(client, self._live.commands)
                elif door.route == "publish":
                    self._publish(client, Target(*door))
                else:
                    with self._admission.connect(*door, client) as link:
                        tunnel.serve(client, link, self._admission)
        except Exception as error:  # here, so that it is logged before the gateway may end
            self._admission.fault(error)
        finally:
            self._clients.discard(client)

    def _publish(self, visitor: socket.socket, target: Target) -> None:
        origin = self._published[target.port]
        self._admission.record(*target, Decision(True, f"published by {origin}"))
        try:
            server = self._inside.connect(target.port)
        except OSError:
            raise self._admission.unreachable(*target, "nothing inside listens on it") from None
        with Link(self._admission, target, None, server, None) as link:
            relay.tunnel(server, visitor, (link.sent, link.received))

    def _finish(self) -> None:
        deadline, links = time.monotonic() + FLUSH_SECONDS, self._admission.links
        while len(self._clients) > sum(link.sent.idle for link in list(links)):
            if time.monotonic() > deadline:
                break
            time.sleep(0.001)
        questions = self._admission.questions
        for host, port in questions.waiting() if questions else ():
            self._admission.record("ask", host, port, Decision(False, "nobody approved it"))
        for link in list(links):
            link.report()
        self._journal.finish()


def _proxy(client: socket.socket, admission: Admission) -> None:
    greeting = relay.Greeting(client)
    data = greeting.read()
    if data.startswith(socks.VERSION):
        socks.serve(client, greeting, data, admission)
    else:
        from stockade.gateway.routes import (
            proxy,
        )  # h11 is slow to import, and many runs never connect

        proxy.serve(client, greeting, data, admission)
