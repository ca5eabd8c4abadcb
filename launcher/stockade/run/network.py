"""The network's part of a launch: the helpers inside the namespace, and the gateway outside."""

import os
import signal
import socket
import time
from contextlib import ExitStack, suppress

import prctl

from stockade.errors import StockadeError
from stockade.gateway import FLUSH_SECONDS, control
from stockade.gateway.transport import netns
from stockade.gateway.transport.netns import Endpoint, Namespace
from stockade.linux import kernel
from stockade.linux.children import Child, die_with, wait_readable
from stockade.plan.model import Plan
from stockade.policy.model import Policy
from stockade.run.bridge import Bridge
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
        self._endpoints: dict[socket.socket, Endpoint] = {}
        self._add({control.listen(run.folder, stack): Endpoint("control")})
        self._publish()
        self.credentials = None
        if policy.inspects:
            from stockade.run.credentials import Credentials

            self.credentials = Credentials(plan, policy, run, stack)
            self.policy = self.credentials.policy

    def _add(self, listeners: dict[socket.socket, Endpoint]) -> None:
        for listener, endpoint in listeners.items():
            self._endpoints[self._stack.enter_context(listener)] = endpoint

    def _publish(self) -> None:
        for port, origin in dict(self.policy.gateway.publish).items():
            try:
                listeners = netns.on_loopback(netns.listen, port)
            except OSError as error:
                raise StockadeError(
                    f"cannot publish port {port}: {error.strerror}",
                    where=origin,
                    hint="choose a port above 1023"
                    if isinstance(error, PermissionError)
                    else f"choose another port, or see what has it: ss -ltnp sport = {port}",
                ) from None
            self._add(dict.fromkeys(listeners, Endpoint("publish", "sandbox", port)))

    def attach(self, namespace: int) -> None:
        self._namespace = namespace
        self._stack.callback(self._running.close)
        self._bridge = Bridge(
            self._socat, self._listen_inside, namespace, self._run.folder, self._stack
        )
        self._running.callback(self._bridge.child.stop, FLUSH_SECONDS)
        self.helpers.append(self._bridge.child)

    def _listen_inside(self) -> dict[socket.socket, Endpoint]:
        """Runs in the namespace. It is the sandbox's own, so a dev server may have port 80."""
        with suppress(OSError), open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "wb") as file:
            file.write(b"0")
        here = Namespace(netns.make_here)
        listeners = {here.dns(self._plan.network.resolver): Endpoint("dns")}
        for place in {place for rule in self.policy.allow for place in netns.unnamed(rule)}:
            listeners |= here.doors(*place)
        return listeners

    def check(self) -> None:
        self._add(self._bridge.check())

    def start_gateway(self) -> None:
        launcher = os.getpid()
        credentials = self.credentials if self.policy.inspects else None

        def serve() -> None:
            prctl.set_name("stockade-net")
            die_with(launcher)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            maker = _socket_maker(self._namespace)  # first, so that it never holds a secret
            secrets = credentials.for_gateway() if credentials else None
            # Its sockets already queue connections, so this import need not delay the command.
            from stockade.gateway.server import Server

            Server(
                self.policy,
                self._plan.network.trust,
                self._endpoints,
                maker,
                self._run.log,
                secrets,
            ).serve()

        keep = [
            self._namespace,
            *(each.fileno() for each in self._endpoints),
            *self._run.log.descriptors,
        ]
        gateway = Child(
            "the gateway", serve, [*keep, *(credentials.descriptors if credentials else ())]
        )
        self.helpers.append(gateway)
        self._stack.callback(self._stop, gateway)
        self._stack.callback(self._running.close)  # first: the gateway carries socat's last bytes
        if credentials:
            credentials.install_authority(gateway)

    def _stop(self, gateway: Child) -> None:
        """What a command sent just before it exited may still be on its way."""
        deadline = time.monotonic() + FLUSH_SECONDS
        queues = [each.fileno() for each in self._endpoints]
        while wait_readable(queues, 0) and time.monotonic() < deadline and not gateway.ended(0.002):
            pass
        kernel.pidfd_send_signal(gateway.pidfd, signal.SIGTERM)
        gateway.ended(2 * FLUSH_SECONDS)
        gateway.stop()


def _socket_maker(namespace: int) -> Namespace:
    """The gateway must stay in the host's network, so a child of its own joins the sandbox's."""
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    gateway = os.getpid()
    if os.fork() == 0:  # not a Child: in the gateway's group, it is stopped with it
        try:
            near.close()
            kernel.enter(namespace)
            die_with(gateway)
            netns.answer_requests(far)
        finally:
            os._exit(1)
    far.close()
    return Namespace(netns.asking(near))
