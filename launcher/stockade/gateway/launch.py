"""How a run starts its gateway. Each function runs in another process, and they come in order.

The launcher imports this on every run, so what only the gateway's process needs is imported there.
"""

import marshal
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stockade.gateway import PROXY_PORT, control
from stockade.gateway.notes import Notes
from stockade.gateway.transport import netns
from stockade.gateway.transport.netns import Endpoint, Namespace
from stockade.host.certificates import Trust
from stockade.linux import tcp
from stockade.linux.children import wait_readable
from stockade.policy.model import Policy, Published
from stockade.state.audit import AuditLog
from stockade.state.events import Publish
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.gateway.inspect.secrets import Secrets
    from stockade.host.git_programs import Signer, SshClient

Sockets = dict[socket.socket, Endpoint]
Ports = dict[Published, Publish]  # as they were asked for, and as they are
_PAUSE_SECONDS = 0.01


def listen_outside(policy: Policy, folder: str, stack: ExitStack) -> tuple[Sockets, Ports]:
    """In the launcher: the control socket and the published ports. The stack closes them."""
    sockets = {stack.enter_context(control.listen(folder, stack)): Endpoint("control")}
    ports = {}
    for port, origin in dict(policy.gateway.publish).items():
        from stockade.gateway.transport import published

        number, listeners = published.listen(port, origin)
        ports[port] = Publish(number, port.inside, str(origin))
        sockets |= {stack.enter_context(each): end for each, end in listeners.items()}
    return sockets, ports


def listen_inside(policy: Policy, resolver: str) -> Sockets:
    """In the sandbox's network namespace. It is its own, so a dev server may have port 80."""
    with suppress(OSError), open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "wb") as file:
        file.write(b"0")
    here = Namespace(netns.make_here)
    sockets = {here.dns(resolver): Endpoint("dns")}
    with suppress(OSError):  # without it, only hints are lost
        sockets[tcp.asker()] = Endpoint("asker")
    for place in {place for rule in policy.allow for place in netns.unnamed(rule)}:
        sockets |= here.listeners(*place)
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):  # without these, only hints are lost
            sockets[tcp.resets(family, but=PROXY_PORT)] = Endpoint("resets")
    return sockets


def hand_over(channel: socket.socket, sockets: Sockets, namespace: int, notes: Notes) -> None:
    """In the launcher, once the boundary is checked: what `serve` waits for."""
    netns.send(channel, sockets)
    watched = [] if notes.opens is None else [notes.opens]
    told = marshal.dumps((notes.env_files, notes.stand_in))
    socket.send_fds(channel, [told], [namespace, *watched])


def serve(
    policy: Policy,
    trust: Trust,
    channel: socket.socket,
    ports: Ports,
    log: AuditLog,
    notes: Notes,
    secrets: "Callable[[], Secrets] | None",
    git: "tuple[Signer | None, SshClient | None]",
) -> None:
    """In the gateway's process, until SIGTERM. It inspects only if it can ask for secrets."""
    helper, taken = netns.Helper(), None
    if secrets:  # while the sandbox is built, since its command must wait for the authority
        helper.start()  # first, so that it never holds a secret
        taken = secrets()
    with channel:
        sockets = netns.receive(channel)
        told, passed, _, _ = socket.recv_fds(channel, 1 << 18, 2)
    for descriptor in passed:
        os.set_inheritable(descriptor, False)
    (helper.namespace, *watched), (env_files, stand_in) = passed, marshal.loads(told)
    notes = notes._replace(opens=next(iter(watched), None), env_files=env_files, stand_in=stand_in)
    asker = next((each for each, endpoint in sockets.items() if endpoint.route == "asker"), None)
    sockets = {each: endpoint for each, endpoint in sockets.items() if each is not asker}
    # The sockets already queue connections, so this import need not delay the command. It waits a
    # moment for one, or it would take a core from the command's own start.
    wait_readable((each.fileno() for each in sockets), _PAUSE_SECONDS)
    from stockade.gateway.server import Server

    inside = Namespace(helper.make, asker)
    Server(policy, trust, sockets, ports, inside, log, notes, taken, git).serve()
