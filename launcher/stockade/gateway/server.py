"""The gateway's process: a thread for each connection, none of which can end the others."""

import signal
import socket
import threading
import time
from contextlib import suppress

from stockade.gateway import FLUSH_SECONDS, MAX_CLIENTS, control
from stockade.gateway.admit import Admission, Link
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.lookout import LOOK_SECONDS, Lookout
from stockade.gateway.notes import Notes
from stockade.gateway.protocols.socks import VERSION as SOCKS_VERSION
from stockade.gateway.questions import Questions
from stockade.gateway.refusals import Refusals
from stockade.gateway.routes import connect, socks, tunnel
from stockade.gateway.routes.control import Control
from stockade.gateway.routes.direct import Stub
from stockade.gateway.rules.decide import Decision, Judge, Target
from stockade.gateway.transport import dial, relay
from stockade.gateway.transport.listeners import Listeners
from stockade.gateway.transport.netns import Endpoint, Namespace
from stockade.gateway.workers import Workers
from stockade.host.certificates import Trust
from stockade.policy.model import DEFAULT_LOG_LIMIT, Policy, Published
from stockade.state.audit import AuditLog
from stockade.state.events import Publish
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.gateway.inspect.secrets import Secrets
    from stockade.host.git_programs import Signer, SshClient


class Server:
    """Accepts on every listener, and hands each client to its route."""

    def __init__(
        self,
        policy: Policy,
        trust: Trust,
        listeners: dict[socket.socket, Endpoint],
        ports: dict[Published, Publish],
        namespace: Namespace,
        log: AuditLog,
        notes: Notes,
        secrets: "Secrets | None",
        git: "tuple[Signer | None, SshClient | None]",
    ) -> None:
        asks = policy.gateway.unlisted.value == "ask"
        questions = Questions(policy.gateway.ask_timeout.value) if asks else None
        limit = policy.limits.get("log")
        refusals = Refusals(notes, policy.managed)
        self._journal = Journal(log, limit.value if limit else DEFAULT_LOG_LIMIT, refusals.note)
        self._admission = Admission(Judge.of(policy, dial.is_local), self._journal, questions)
        threading.excepthook = lambda died: self._journal.fault(died.exc_value or Exception())
        self._inspector = self._services = pipeline = None
        if secrets:
            from stockade.gateway.inspect.pipeline import Pipeline
            from stockade.gateway.routes.inspector import Inspector

            pipeline = Pipeline(policy, trust, secrets, self._admission.judge, self._journal)
            self._inspector = Inspector(pipeline)
        if policy.gateway.git or policy.gateway.signing.value:
            from stockade.gateway.services.git import Services

            self._services = Services(policy, git, self._admission, pipeline, notes.folder).serve
        self._published, self._trust = ports, trust
        self._namespace = namespace
        self._listeners = Listeners()
        self._listeners.add(listeners)
        self._stub = Stub(self._admission, self._listeners, namespace)
        self._lookout = Lookout(self._admission, self._listeners, namespace, refusals, notes, ports)
        self._control = Control(
            self._admission, self._listeners, namespace, ports, policy.managed, bool(secrets)
        )
        self._clients: set[socket.socket] = set()
        self._workers = Workers()

    def serve(self) -> None:
        """Until SIGTERM, which says that the sandbox is gone."""
        threading.stack_size(512 * 1024)
        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise each
        # read maps new memory and faults it in.
        bytes(16 * relay.CHUNK)
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno())
        signal.signal(signal.SIGTERM, lambda *_: None)
        self._listeners.add({signals: Endpoint("stop")})
        try:
            self._attend()
        except Exception as error:
            self._journal.fault(error)
            raise

    def _attend(self) -> None:
        while True:
            for listener, endpoint in self._listeners.ready(LOOK_SECONDS):
                if endpoint.route == "stop":
                    self._finish()
                    return
                if endpoint.route == "dns":
                    self._stub.answer(listener)
                elif endpoint.route == "resets":
                    self._lookout.reset(listener)
                else:
                    self._accept(listener, endpoint)
            self._lookout.look()

    def _accept(self, listener: socket.socket, endpoint: Endpoint) -> None:
        try:
            client = listener.accept()[0]
        except OSError:
            time.sleep(0.005)  # out of descriptors, until a connection ends
            return
        self._clients.add(client)
        if len(self._clients) > MAX_CLIENTS and endpoint.route != "control":
            self._turn_away(
                client, endpoint, f"the gateway has {MAX_CLIENTS} clients, which is the most"
            )
            return
        try:
            self._workers.start(lambda: self._handle(client, endpoint))
        except RuntimeError:
            self._turn_away(client, endpoint, "the machine lets the gateway start no more threads")

    def _turn_away(self, client: socket.socket, endpoint: Endpoint, reason: str) -> None:
        route = "http" if endpoint.route == "proxy" else endpoint.route
        target = Target(route, endpoint.host or "-", endpoint.port)
        self._journal.connect(target, Decision(False, reason))
        self._clients.discard(client)
        client.close()

    def _handle(self, client: socket.socket, endpoint: Endpoint) -> None:
        try:
            with client, suppress(OSError, EOFError, Refused, Unreachable):
                if endpoint.route == "proxy":
                    self._proxy(client)
                elif endpoint.route == "control":
                    control.serve(client, self._control.commands)
                elif endpoint.route == "publish":
                    self._publish(client, Target(*endpoint))
                else:
                    with self._admission.connect(*endpoint, client) as link:
                        tunnel.serve(client, link, self._inspector)
        except Exception as error:  # here, so that it is logged before the gateway may end
            self._journal.fault(error)
        finally:
            self._clients.discard(client)

    def _proxy(self, client: socket.socket) -> None:
        greeting = relay.Greeting(client)
        data = connect.read_head(greeting.read(), greeting)
        if data.startswith(SOCKS_VERSION):
            socks.serve(client, greeting, data, self._admission, self._inspector)
        elif not connect.serve(client, data, self._admission, self._inspector):
            from stockade.gateway.routes import proxy  # h11 is slow, and many runs never need it

            proxy.serve(
                client,
                greeting,
                data,
                self._admission,
                self._inspector,
                self._trust,
                self._services,
            )

    def _publish(self, visitor: socket.socket, target: Target) -> None:
        port = visitor.getsockname()[1]
        origin = next(each.rule for each in list(self._published.values()) if each.port == port)
        self._journal.connect(target, Decision(True, f"published by {origin}"))
        try:
            server = self._namespace.connect(target.port)
        except OSError:
            raise self._journal.unreachable(target, "nothing inside listens on it") from None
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
            self._journal.connect(Target("ask", host, port), Decision(False, "nobody approved it"))
        if self._inspector:
            self._inspector.pipeline.finish()
        for link in list(links):
            link.report()
        self._lookout.finish()
        self._journal.finish()
