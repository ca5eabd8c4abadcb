"""The network's part of a launch: the helpers inside the namespace, and the gateway outside."""

import os
import signal
import socket
import time
from contextlib import ExitStack
from functools import partial

from stockade.errors import StockadeError
from stockade.gateway import FLUSH_SECONDS, launch
from stockade.linux import kernel
from stockade.linux.children import Child, die_with, wait_readable
from stockade.plan.model import Plan
from stockade.policy.model import Policy
from stockade.run.briefing import Briefing
from stockade.run.context import Context


class Network:
    """A launch calls the methods in order. The run ends when one of the `helpers` does."""

    def __init__(self, plan: Plan, policy: Policy, run: Context, stack: ExitStack) -> None:
        """`policy` is the plan's, with the hosts that its registries have named."""
        self.policy = policy
        self.helpers: list[Child] = []
        self._plan, self._run, self._stack = plan, run, stack
        self._socat = plan.untrusted.require("socat", "socat")
        self._running = ExitStack()
        self._sockets, self._ports = launch.listen_outside(policy, run.folder, stack)
        self.credentials = None
        if policy.inspects:
            from stockade.run.credentials import Credentials

            self.credentials = Credentials(plan, policy, run, stack)
            self.policy = self.credentials.policy
        self._briefing = Briefing(plan, self.policy, run.folder, stack)
        self.mounts = self._briefing.mounts
        self._queues: list[int] = []
        if self.policy.inspects:
            self._fork_gateway()  # now, since it has much to load

    def _fork_gateway(self) -> None:
        """It has no listener until `start_gateway`."""
        launcher, notes, log = os.getpid(), self._briefing.notes, self._run.log
        credentials = self.credentials if self.policy.inspects else None
        self._channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._stack.enter_context(self._channel)

        def serve() -> None:
            kernel.set_name("stockade-net")
            kernel.forbid_tracing()
            die_with(launcher)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            secrets = credentials.for_gateway if credentials else None
            trust, git = self._plan.network.trust, self._plan.git
            launch.serve(self.policy, trust, far, self._ports, log, notes, secrets, git)

        keep = [far.fileno(), *log.descriptors, notes.boundary, notes.refusals]
        with far:
            self._gateway = Child(
                "the gateway", serve, keep + (credentials.descriptors if credentials else [])
            )
        self.helpers.append(self._gateway)
        self._running.callback(self._stop_gateway)  # last: it carries socat's last bytes
        self._stack.callback(self._running.close)

    def prepare(self) -> None:
        from stockade.run.bridge import Bridge

        if not self.helpers:
            self._fork_gateway()
        listen = partial(launch.listen_inside, self.policy, self._plan.network.resolver)
        self._bridge = Bridge(self._socat, listen, self._run.folder, self._stack)
        self._running.callback(self._bridge.child.stop, FLUSH_SECONDS)
        self.helpers.append(self._bridge.child)

    def attach(self, namespace: int) -> None:
        self._namespace = namespace
        self._bridge.enter(namespace)

    def check(self) -> None:
        for listener, endpoint in self._bridge.check().items():
            self._sockets[self._stack.enter_context(listener)] = endpoint

    def start_gateway(self, gate: int) -> None:
        """`gate` is the pid of the checked process."""
        self._announce_ports()
        self._briefing.watch_env_files(gate)
        notes = self._briefing.notes
        self._queues = [each.fileno() for each in self._sockets]
        self._queues += [] if notes.opens is None else [notes.opens]
        self._stack.callback(self._running.close)  # while those are still open
        try:
            launch.hand_over(self._channel, self._sockets, self._namespace, notes)
        except ConnectionError:
            hint = self._gateway.last_words()
            raise StockadeError("the gateway died, so the run was stopped", hint=hint) from None
        if self.credentials and self.policy.inspects:
            self.credentials.install_authority(self._gateway)

    def _announce_ports(self) -> None:
        for asked, each in self._ports.items():
            self._run.log.record(each)
            os.write(self._briefing.notes.boundary, f"- {each.address}\n".encode())
            if not asked.host:
                self._run.warn(each.address)

    def _stop_gateway(self) -> None:
        """What a command sent just before it exited may still be on its way."""
        gateway, queues = self._gateway, self._queues
        deadline = time.monotonic() + 4 * FLUSH_SECONDS  # on a busy machine it may still be loading
        while wait_readable(queues, 0) and time.monotonic() < deadline and not gateway.ended(0.002):
            pass
        kernel.pidfd_send_signal(gateway.pidfd, signal.SIGTERM)
        gateway.ended(10 * FLUSH_SECONDS)
        gateway.stop()
        for listener in self._sockets:  # or a late caller, such as the watcher, would wait in vain
            listener.close()
