"""From a requested host to a connected socket: parse, decide, resolve, check, record, dial."""

import os
import socket

from stockade.gateway import EXIT_NO_LOG, dial
from stockade.gateway.decide import Decision, Judge
from stockade.policy.hosts import Address, join_port, parse_host
from stockade.records.audit import AuditLog


class Refused(Exception):
    """The policy does not allow the connection."""


class Unreachable(Exception):
    """The policy allows the connection, and the network does not."""


class Admission:
    def __init__(self, judge: Judge, log: AuditLog) -> None:
        self._judge = judge
        self._log = log

    def _write(self, event: str, **fields: object) -> None:
        try:
            self._log.write(event, **fields)
        except OSError:
            os._exit(EXIT_NO_LOG)  # nothing passes unrecorded, and the run ends with the gateway

    def record(self, route: str, host: str, port: int, decision: Decision) -> None:
        self._write(
            "connect",
            route=route,
            host=host,
            port=port,
            decision="allow" if decision.allowed else "deny",
            reason=decision.reason,
            rule=decision.rule and str(decision.rule.origin),
            hint=decision.hint or None,
        )

    def refuse(self, route: str, host: str, port: int, decision: Decision) -> Refused:
        self.record(route, host, port, decision)
        target = join_port(host, port) if port else host
        return Refused("; ".join(filter(None, (f"{target}: {decision.reason}", decision.hint))))

    def connect(self, route: str, text: str, port: int) -> socket.socket:
        try:
            host = parse_host(text)
        except ValueError:
            decision = Decision(False, "not a valid host name")
            raise self.refuse(route, text[:255], port, decision) from None
        decision = self._judge.host(host, port)
        if not decision.allowed or not decision.rule:
            raise self.refuse(route, str(host), port, decision)
        addresses: list[Address]
        if isinstance(host, str):
            try:
                answers = dial.resolve(host)
            except OSError as error:
                self.record(route, host, port, decision)
                raise self._unreachable(route, host, port, error) from None
            checked = {a: self._judge.address(decision.rule, a, port) for a in answers}
            addresses = [address for address in answers if checked[address].allowed]
            if not addresses:
                raise self.refuse(route, host, port, checked[answers[0]])
        else:
            addresses = [host]
        self.record(route, str(host), port, decision)
        try:
            return dial.connect(addresses, port)
        except OSError as error:
            raise self._unreachable(route, str(host), port, error) from None

    def _unreachable(self, route: str, host: str, port: int, error: OSError) -> Unreachable:
        self._write("unreachable", route=route, host=host, port=port, reason=error.strerror)
        return Unreachable(f"{join_port(host, port)}: {error.strerror}")
