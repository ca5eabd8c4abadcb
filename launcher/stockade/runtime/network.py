"""The network's part of a launch: the bridges inside the namespace, and the gateway outside."""

import os
from contextlib import ExitStack

from stockade.plan.model import Plan
from stockade.records.audit import AuditLog
from stockade.runtime.bridge import Bridge
from stockade.runtime.children import Child, die_with
from stockade.state import State

# What a command sent just before it exited may still be inside socat.
_FLUSH_SECONDS = 0.5


class Network:
    """A launch calls the methods in order. The run ends when one of the `helpers` does."""

    def __init__(
        self, plan: Plan, state: State, folder: str, log: AuditLog, stack: ExitStack
    ) -> None:
        self.plan = plan
        self.helpers: list[Child] = []
        self._socat = plan.hostile.require("socat", "socat")
        self._folder = folder
        self._log = log
        self._stack = stack
        self._bridges: list[Bridge] = []
        self._running = ExitStack()

    def attach(self, namespace: int) -> None:
        self._stack.callback(self._running.close)
        for listener in self.plan.network.listeners:
            bridge = Bridge(self._socat, listener, namespace, self._folder, self._stack)
            self._running.callback(bridge.child.stop, _FLUSH_SECONDS)
            self._bridges.append(bridge)
            self.helpers.append(bridge.child)

    def check(self) -> None:
        for bridge in self._bridges:
            bridge.check()

    def start_gateway(self) -> None:
        launcher = os.getpid()
        listeners = {bridge.socket: bridge.listener for bridge in self._bridges}

        def serve() -> None:
            die_with(launcher)
            # Its sockets already queue connections, so these imports need not delay the command.
            from stockade.gateway import server

            server.serve(listeners, self.plan.policy, self._log)

        keep = [*(each.fileno() for each in listeners), *self._log.descriptors]
        self.helpers.append(gateway := Child("the gateway", serve, keep))
        self._stack.callback(gateway.stop)
        self._stack.callback(self._running.close)  # first: the gateway carries their last bytes
