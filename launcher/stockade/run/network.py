"""The network's part of a launch: the helpers inside the namespace, and the gateway outside."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import prctl

from stockade.errors import StockadeError
from stockade.gateway import FLUSH_SECONDS, control
from stockade.gateway.transport import netns
from stockade.gateway.transport.netns import Endpoint, Namespace
from stockade.linux import kernel
from stockade.linux.children import Child, die_with, wait_readable
from stockade.plan.model import Plan
from stockade.run.bridge import Bridge
from stockade.state.audit import AuditLog
from stockade.state.folder import State


class Network:
    """A launch calls the methods in order. The run ends when one of the `helpers` does."""

    def __init__(
        self,
        plan: Plan,
        state: State,
        folder: str,
        log: AuditLog,
        warn: Callable[[str], None],
        stack: ExitStack,
    ) -> None:
        self.plan = plan
        self.helpers: list[Child] = []
        self._socat = plan.untrusted.require("socat", "socat")
        self._folder = folder
        self._log = log
        self._stack = stack
        self._running = ExitStack()
        self._doors: dict[socket.socket, Endpoint] = {}
        self._add({control.listen(folder, stack): Endpoint("control")})
        self._publish()
        self._shield = None
        if plan.policy.inspects:
            from stockade.run.credentials import Shield
            from stockade.run.vault import Vault

            self._shield = Shield(plan, Vault(plan, state, warn, stack), folder, stack)
            self.plan = self._shield.plan

    def _add(self, doors: dict[socket.socket, Endpoint]) -> None:
        for listener, door in doors.items():
            self._doors[self._stack.enter_context(listener)] = door

    def _publish(self) -> None:
        for port, origin in dict(self.plan.policy.gateway.publish).items():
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
        self._bridge = Bridge(self._socat, self._open_doors, namespace, self._folder, self._stack)
        self._running.callback(self._bridge.child.stop, FLUSH_SECONDS)
        self.helpers.append(self._bridge.child)

    def _open_doors(self) -> dict[socket.socket, Endpoint]:
        """Runs in the namespace. It is the sandbox's own, so a dev server may have port 80."""
        with suppress(OSError), open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "wb") as file:
            file.write(b"0")
        here = Namespace(netns.make_here)
        doors = {here.dns(self.plan.network.resolver): Endpoint("dns")}
        for place in {place for rule in self.plan.policy.allow for place in netns.unnamed(rule)}:
            doors |= here.doors(*place)
        return doors

    def check(self) -> None:
        self._add(self._bridge.check())

    def start_gateway(self) -> None:
        launcher = os.getpid()
        shield = self._shield if self.plan.policy.inspects else None

        def serve() -> None:
            prctl.set_name("stockade-net")
            die_with(launcher)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            maker = _socket_maker(self._namespace)  # first, so that it never holds a secret
            material = shield.material() if shield else None
            # Its sockets already queue connections, so this import need not delay the command.
            from stockade.gateway.server import Server

            Server(
                self.plan.policy, self.plan.network.trust, self._doors, maker, self._log, material
            ).serve()

        keep = [self._namespace, *(each.fileno() for each in self._doors), *self._log.descriptors]
        gateway = Child("the gateway", serve, [*keep, *(shield.descriptors if shield else ())])
        self.helpers.append(gateway)
        self._stack.callback(self._stop, gateway)
        self._stack.callback(self._running.close)  # first: the gateway carries socat's last bytes
        if shield:
            shield.install_authority(gateway)

    def _stop(self, gateway: Child) -> None:
        """What a command sent just before it exited may still be on its way."""
        deadline = time.monotonic() + FLUSH_SECONDS
        queues = [each.fileno() for each in self._doors]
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
