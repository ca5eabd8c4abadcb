"""What `stockade allow` and `stockade approve` do inside a running gateway."""

from collections.abc import Callable

from stockade.errors import StockadeError
from stockade.gateway.admit import Admission
from stockade.gateway.transport import netns
from stockade.gateway.transport.listeners import Listeners
from stockade.gateway.transport.netns import Namespace
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, join_port
from stockade.policy.model import Origin
from stockade.state import events


class Control:
    """The commands of the control socket."""

    def __init__(
        self,
        admission: Admission,
        listeners: Listeners,
        namespace: Namespace,
        lock: Origin | None,
        inspects: bool,
    ) -> None:
        self._lock, self._inspects = lock, inspects
        self._admission = admission
        self._listeners = listeners
        self._namespace = namespace
        self.commands: dict[str, Callable[..., object]] = {
            "allow": self._allow,
            "waiting": self._waiting,
            "answer": self._answer,
        }

    def _allow(self, text: str, origin: str = "stockade allow") -> str:
        if self._lock:
            hint = "ask the administrator to add the host"
            raise StockadeError(f"{self._lock} locks network.allow", hint=hint)
        rule = host_rule(Node(text, Origin(origin), "HOST"), text, deny=False)
        if rule.narrow and not self._inspects:
            hint = "allow the whole host, or put the rule in a profile and start the run again"
            raise StockadeError("this run inspects nothing, so it cannot limit a path", hint=hint)
        host = rule.network[0] if rule.network and rule.network.num_addresses == 1 else rule.host
        denials = [self._admission.judge.denial(host, port) for port in rule.ports or (0,)]
        if all(denials) and denials[0]:
            hint = "a deny always wins: remove it, and start the run again"
            raise StockadeError(f"{rule.host} is {denials[0].reason}", hint=hint)
        for name, port in netns.unnamed(rule):
            if name == "localhost" and ("sandbox", port) in self._listeners:
                raise StockadeError(f"port {port} is published", hint="its server runs inside")
            try:
                if (name, port) not in self._listeners:
                    self._listeners.add(self._namespace.listeners(name, port))
            except OSError as error:
                raise StockadeError(
                    f"cannot listen on {join_port(name, port)} in the sandbox: {error.strerror}",
                    hint="stop the server inside that has the port",
                ) from None
        self._admission.journal.write(events.Allow(str(rule), origin))
        self._admission.judge.widen(rule)
        if self._admission.questions:
            self._admission.questions.reconsider()
        return str(rule)

    def _waiting(self) -> list[tuple[str, int]]:
        return self._admission.questions.waiting() if self._admission.questions else []

    def _answer(self, host: str, port: int, allowed: bool) -> None:
        if allowed:
            self._allow(join_port(host, port), "stockade approve")
        elif self._admission.questions:
            self._admission.questions.reconsider((host, port))
