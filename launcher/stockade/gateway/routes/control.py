"""What `stockade allow` and `stockade approve` do inside a running gateway."""

import threading
from collections.abc import Callable

from stockade.errors import StockadeError
from stockade.gateway import PROXY_PORT
from stockade.gateway.admit import Admission
from stockade.gateway.transport import netns, published
from stockade.gateway.transport.listeners import Listeners
from stockade.gateway.transport.netns import Namespace
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, join_port
from stockade.policy.model import Managed, Origin, Published
from stockade.state import events


class Control:
    """The commands of the control socket."""

    def __init__(
        self,
        admission: Admission,
        listeners: Listeners,
        namespace: Namespace,
        ports: dict[Published, events.Publish],
        managed: Managed,
        inspects: bool,
    ) -> None:
        self._ports, self._managed, self._inspects = ports, managed, inspects
        self._changing = threading.Lock()  # or a port could be published and forwarded at once
        self._admission = admission
        self._listeners = listeners
        self._namespace = namespace
        self.commands: dict[str, Callable[..., object]] = {
            "allow": self._allow,
            "publish": self._publish,
            "waiting": self._waiting,
            "answer": self._answer,
        }

    def _refuse_locked(self, key: str, what: str) -> None:
        if lock := self._managed.locks.get(key):
            hint = f"ask the administrator to add the {what}"
            raise StockadeError(f"{lock} locks {key}", hint=hint)

    def _publish(self, host: int, inside: int) -> int:
        """Returns this machine's port."""
        port = Published(host, inside)
        with self._changing:
            for each in self._ports.values():
                if each.inside == inside and host in (0, each.port):
                    return each.port
            self._refuse_locked("network.publish", "port")
            _refuse_proxy(inside)
            if ("localhost", inside) in self._listeners:
                raise StockadeError(f"port {inside} is forwarded", hint="its server runs outside")
            number, listeners = published.listen(port, None)
            self._ports[port] = events.Publish(number, inside, "stockade allow")
            self._admission.journal.write(self._ports[port])
            self._listeners.add(listeners)
            return number

    def _allow(self, text: str, origin: str = "stockade allow") -> str:
        self._refuse_locked("network.allow", "host")
        rule = host_rule(Node(text, Origin(origin), "HOST"), text, deny=False)
        if rule.narrow and not self._inspects:
            hint = "allow the whole host, or put the rule in a profile and start the run again"
            raise StockadeError("this run inspects nothing, so it cannot limit a path", hint=hint)
        if (denial := self._admission.judge.denial_of_all(rule)) and denial.rule:
            hint = "a deny always wins: remove it, and start the run again"
            if denial.rule.origin.source in self._managed.files:
                hint = "only the administrator can change that"
            raise StockadeError(f"{rule.host} is {denial.reason}", hint=hint)
        with self._changing:
            for name, port in netns.unnamed(rule):
                self._listen_inside(name, port)
        self._admission.journal.write(events.Allow(str(rule), origin))
        self._admission.judge.widen(rule)
        if self._admission.questions:
            self._admission.questions.reconsider()
        return str(rule)

    def _listen_inside(self, name: str, port: int) -> None:
        if name == "localhost":
            _refuse_proxy(port)
            if ("sandbox", port) in self._listeners:
                raise StockadeError(f"port {port} is published", hint="its server runs inside")
        try:
            if (name, port) not in self._listeners:
                self._listeners.add(self._namespace.listeners(name, port))
        except OSError as error:
            raise StockadeError(
                f"cannot listen on {join_port(name, port)} in the sandbox: {error.strerror}",
                hint="stop the server inside that has the port",
            ) from None

    def _waiting(self) -> list[tuple[str, int]]:
        return self._admission.questions.waiting() if self._admission.questions else []

    def _answer(self, host: str, port: int, allowed: bool) -> None:
        if allowed:
            self._allow(join_port(host, port), "stockade approve")
        elif self._admission.questions:
            self._admission.questions.reconsider((host, port))


def _refuse_proxy(port: int) -> None:
    """Published, it would lend the run's credentials to every user of this machine."""
    if port == PROXY_PORT:
        hint = "move the server to another port"
        raise StockadeError(f"port {port} is the proxy's inside the sandbox", hint=hint)
