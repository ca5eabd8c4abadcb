"""Sockets in the sandbox's network namespace. A helper there makes them, and passes them out.

The helper reads nothing that a sandbox sent: the addresses and ports come from the policy.
"""

import errno
import gc
import marshal
import os
import socket
import struct
from _thread import allocate_lock
from collections.abc import Callable, Mapping

from stockade.gateway import DNS_ADDRESS
from stockade.linux import kernel
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import HostRule
from stockade.typed import NamedTuple

LOOPBACKS = ("127.0.0.1", "::1")
NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_END = b"end"
_RTM_NEWADDR, _IFA_LOCAL, _CREATE_OR_REPLACE = 20, 2, 0x505


class Endpoint(NamedTuple):
    """What a connection to one of the gateway's listeners asks for."""

    route: str  # proxy, direct, forward, publish, dns, resets, asker or control
    host: str = ""
    port: int = 0


def send(channel: socket.socket, listeners: Mapping[socket.socket, Endpoint]) -> None:
    """To another of the run's helpers, which calls `receive`."""
    for listener, endpoint in listeners.items():
        socket.send_fds(channel, [marshal.dumps(tuple(endpoint))], [listener.fileno()])
    channel.send(_END)


def receive(channel: socket.socket) -> dict[socket.socket, Endpoint]:
    """Raises ConnectionError unless all of them arrive."""
    listeners = {}
    while (message := socket.recv_fds(channel, 1024, 1))[1]:
        os.set_inheritable(descriptor := message[1][0], False)
        listeners[socket.socket(fileno=descriptor)] = Endpoint(*marshal.loads(message[0]))
    if message[0] != _END:
        raise ConnectionError("the listeners did not all arrive")
    return listeners


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.socket(family)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        listener.bind((address.encode(), port))  # as text, it would import the IDNA codec
        listener.listen(1024)
    except OSError:
        listener.close()
        raise
    return listener


def on_loopback(listener: Callable[[str, int], socket.socket], port: int) -> list[socket.socket]:
    """Listen on IPv4 and, where the machine has it, on IPv6."""
    sockets = [listener(LOOPBACKS[0], port)]
    try:
        sockets.append(listener(LOOPBACKS[1], sockets[0].getsockname()[1]))
    except OSError as error:
        if error.errno not in NO_IPV6:
            sockets[0].close()
            raise
    return sockets


def _add_address(address: str, prefix: int) -> None:
    """On loopback, the whole range becomes local."""
    body = struct.pack("BBBBIHH", socket.AF_INET, prefix, 0, 0, 1, 8, _IFA_LOCAL)
    header = struct.pack("IHHII", 16 + len(body) + 4, _RTM_NEWADDR, _CREATE_OR_REPLACE, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(header + body + socket.inet_aton(address))
        if code := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
            raise OSError(code, os.strerror(code))


def make_here(kind: str, address: str, port: int) -> socket.socket:
    """For a process that has joined the namespace."""
    if kind == "dns":
        _add_address(DNS_ADDRESS, 15)
        made = socket.socket(type=socket.SOCK_DGRAM)
        made.bind((address.encode(), port))
        return made
    if kind == "client":
        return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    if kind == "address":
        _add_address(address, 32)
    return listen(address, port)


def _answer_requests(channel: socket.socket) -> None:
    while request := channel.recv(256):
        try:
            made = make_here(*marshal.loads(request))
        except OSError as error:
            channel.send(bytes([error.errno or errno.EIO]))
        else:
            with made:
                socket.send_fds(channel, [b"\0"], [made.fileno()])


class Helper:
    """The gateway must stay in the host's network, so a child of its own joins the sandbox's.

    It starts on first use. A run whose clients all use the proxy has no need of it.
    """

    namespace: int  # it may be set after `start`

    def __init__(self) -> None:
        self._lock, self._joined = allocate_lock(), False
        self._channel: socket.socket | None = None

    def start(self) -> socket.socket:
        near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far:
            if os.fork() == 0:  # not a Child: in the gateway's group, it is stopped with it
                try:
                    gc.freeze()  # or a socket among the garbage could close a reused number
                    kernel.keep_only([far.fileno()])
                    kernel.enter(socket.recv_fds(far, 1, 1)[1][0])
                    _answer_requests(far)  # until the gateway's end closes the channel
                finally:
                    os._exit(1)
        self._channel = near
        return near

    def make(self, kind: str, address: str, port: int) -> socket.socket:
        with self._lock:
            channel = self._channel or self.start()
            if not self._joined:
                socket.send_fds(channel, [b"!"], [self.namespace])
                self._joined = True
            channel.send(marshal.dumps((kind, address, port)))
            reply, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        if not descriptors:
            code = (reply[0] or errno.EMFILE) if reply else errno.EPIPE
            raise OSError(code, os.strerror(code))
        return socket.socket(fileno=descriptors[0])


class Namespace:
    """Makes sockets in the sandbox's network. `asker` is one from `tcp.asker`, made there."""

    def __init__(
        self, make: Callable[[str, str, int], socket.socket], asker: socket.socket | None = None
    ) -> None:
        self._make, self.asker = make, asker

    def dns(self, address: str) -> socket.socket:
        return self._make("dns", address, 53)

    def listen(self, address: str, port: int) -> socket.socket:
        return self._make("listen", address, port)

    def connect(self, port: int) -> socket.socket:
        """To a server inside, on whichever loopback address it has chosen."""
        for address in LOOPBACKS:
            made = self._make("client", address, port)
            if not made.connect_ex((address, port)):
                made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return made
            made.close()
        raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))

    def listeners(self, host: str, port: int) -> dict[socket.socket, Endpoint]:
        """The listeners for one of the places that `unnamed` gives."""
        if host == "localhost":
            return dict.fromkeys(on_loopback(self.listen, port), Endpoint("forward", host, port))
        return {self._make("address", host, port): Endpoint("direct", host, port)}


def unnamed(rule: HostRule) -> list[tuple[str, int]]:
    """The hosts and ports of a rule that clients connect to with no lookup first."""
    if rule.host in LOCALHOST:
        return [("localhost", rule.ports[0])]
    block = rule.network
    if not block or block.version != 4 or block.num_addresses != 1:
        return []
    if block.is_unspecified or block.is_multicast or block.is_reserved:
        return []
    return [(str(block[0]), port) for port in rule.ports or (443, 80)]
