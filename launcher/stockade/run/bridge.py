"""socat, in the sandbox's network namespace and no other, so the agent cannot see or signal it."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.gateway import MAX_CLIENTS, PROXY_PORT
from stockade.gateway.transport import netns
from stockade.gateway.transport.netns import Endpoint
from stockade.linux import kernel
from stockade.linux.children import START_SECONDS, Child, die_with, wait_readable

_BUFFER = 262144  # socat's default of 8 KiB costs two thirds of the download rate
_AFTER_HALF_CLOSE = 2_000_000  # seconds; the default is 0.5, and the most that fits an int of ms
# At its own limit socat leaves connections waiting, so the gateway's is reached first.
_LISTEN = f"bind=127.0.0.1,fork,nodelay,backlog=1024,max-children={MAX_CLIENTS + 64}"
_PROBE = Endpoint("probe")


class Bridge:
    """Its process waits for the namespace, hands out what listens there, and becomes socat."""

    def __init__(
        self,
        socat: str,
        listen_inside: Callable[[], dict[socket.socket, Endpoint]],
        folder: str,
        stack: ExitStack,
    ) -> None:
        self.socket, name = _nameless_listener(folder, stack)
        self._channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(self._channel)
        launcher = os.getpid()

        def become_socat() -> None:
            [namespace] = socket.recv_fds(far, 1, 1)[1]
            kernel.enter(namespace)
            os.close(namespace)
            netns.send(far, listen_inside() | {socket.socket(): _PROBE})
            kernel.give_up_capabilities_at_exec()
            die_with(launcher)
            os.chdir("/")
            os.set_inheritable(name, True)
            # Both addresses are made of numbers alone. socat reads nothing until it has written
            # a whole block, so one must fit the socket, or a stream busy both ways would lock.
            addresses = (
                f"TCP4-LISTEN:{PROXY_PORT},{_LISTEN}",
                f"UNIX-CONNECT:/proc/self/fd/{name},sndbuf={_BUFFER}",
            )
            argv = ["socat", f"-b{_BUFFER}", f"-t{_AFTER_HALF_CLOSE}", *addresses]
            os.execve(socat, argv, {"LD_BIND_NOW": "1"})  # or each fork would look up its symbols

        with far:
            self.child = Child("socat", become_socat, [name, far.fileno()])

    def enter(self, namespace: int) -> None:
        with suppress(ConnectionError):  # `check` says what became of it
            socket.send_fds(self._channel, [b"!"], [namespace])

    def check(self) -> dict[socket.socket, Endpoint]:
        """Returns the gateway's listeners in the namespace, and the one that socat leads to."""
        with suppress(ConnectionError):
            listeners = netns.receive(self._channel)
            if self._leads_to_gateway(listeners.popitem()[0]):
                return listeners | {self.socket: Endpoint("proxy")}
        self.child.ended(0.2)
        raise StockadeError(
            f"the socat bridge did not start: {self.child.last_words() or 'it gave no reason'}",
            hint="check that socat on PATH works: socat -V",
        )

    def _leads_to_gateway(self, probe: socket.socket) -> bool:
        """Connect from inside the namespace, and see that arrive at the gateway's socket."""
        deadline = time.monotonic() + START_SECONDS / 3
        with probe:
            probe.bind(("127.0.0.2", 0))  # or it could pick the port and connect to itself
            while probe.connect_ex(("127.0.0.1", PROXY_PORT)):
                if self.child.ended(0.0005) or time.monotonic() > deadline:
                    return False
            watched = (self.socket.fileno(), self.child.pidfd)
            if wait_readable(watched, START_SECONDS / 3) != {self.socket.fileno()}:
                return False
            self.socket.accept()[0].close()
            return True


def _nameless_listener(folder: str, stack: ExitStack) -> tuple[socket.socket, int]:
    """A listening socket, and a descriptor that is the only way to connect to it."""
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    parent = os.open(folder, os.O_PATH)
    path = f"/proc/self/fd/{parent}/gateway"  # a socket's path may have only 107 bytes
    listener.bind(path)
    listener.listen(1024)
    name = os.open(path, os.O_PATH)
    stack.callback(os.close, name)
    os.unlink(path)
    os.close(parent)
    return listener, name
