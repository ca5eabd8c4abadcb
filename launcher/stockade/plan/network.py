"""The network's part of a plan: the ports inside, and the files and variables that clients need."""

from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.plan.access import Rules
from stockade.plan.hostile import Hostile
from stockade.plan.model import Mount
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import Places, Policy
from stockade.state import State

PROXY_PORT = 61080  # above the kernel's ephemeral range, and no dev server's habit


class Listener(NamedTuple):
    """A loopback port inside that socat bridges to the gateway."""

    port: int
    forward: bool  # it leads to the same port of this machine, not to the proxy


class NetworkPlan(NamedTuple):
    listeners: tuple[Listener, ...]
    files: tuple[Mount, ...]
    variables: dict[str, str]
    warnings: tuple[str, ...]


def build(
    policy: Policy, places: Places, rules: Rules, hostile: Hostile, state: State
) -> NetworkPlan:
    return NetworkPlan(_listeners(policy), (), _proxy_variables(), ())


def _proxy_variables() -> dict[str, str]:
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    # ALL_PROXY is not socks5h://, although the port speaks it: httpx would fail to start.
    variables = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy)
    variables["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return variables | {name.lower(): value for name, value in variables.items()}


def _listeners(policy: Policy) -> tuple[Listener, ...]:
    forwarded = {rule.ports[0]: rule for rule in policy.allow if rule.host in LOCALHOST}
    if clash := forwarded.get(PROXY_PORT):
        raise StockadeError(
            f"port {PROXY_PORT} is the proxy's inside the sandbox",
            where=clash.origin,
            hint="move the server to another port",
        )
    return (Listener(PROXY_PORT, False), *(Listener(port, True) for port in sorted(forwarded)))
