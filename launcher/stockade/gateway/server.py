"""The gateway's process: a thread for each connection, none of which can end the others."""

import select
import socket
import threading
from contextlib import suppress

from stockade.gateway import dial, relay, socks
from stockade.gateway.admit import Admission, Refused, Unreachable
from stockade.gateway.decide import Judge
from stockade.plan.network import Listener
from stockade.policy.model import Policy
from stockade.records.audit import AuditLog

MAX_CONNECTIONS = 2048


def serve(listeners: dict[socket.socket, Listener], policy: Policy, log: AuditLog) -> None:
    admission = Admission(Judge(policy.allow, policy.deny, dial.is_local), log)
    slots = threading.Semaphore(MAX_CONNECTIONS)
    threading.stack_size(512 * 1024)

    def handle(client: socket.socket, listener: Listener) -> None:
        try:
            with client, suppress(OSError, EOFError, ValueError, Refused, Unreachable):
                if listener.forward:
                    with admission.connect("forward", "localhost", listener.port) as server:
                        relay.tunnel(client, server)
                else:
                    _proxy(client, admission)
        finally:
            slots.release()

    by_descriptor = {each.fileno(): each for each in listeners}
    poller = select.poll()
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLIN)
    while True:
        for descriptor, _ in poller.poll():
            slots.acquire()
            ready = by_descriptor[descriptor]
            arguments = (ready.accept()[0], listeners[ready])
            threading.Thread(target=handle, args=arguments, daemon=True).start()


def _proxy(client: socket.socket, admission: Admission) -> None:
    greeting = relay.Greeting(client)
    data = greeting.read()
    if data.startswith(socks.VERSION):
        socks.serve(client, greeting, data, admission)
    else:
        from stockade.gateway import http  # h11 is slow to import, and many runs never connect

        http.serve(client, greeting, data, admission)
