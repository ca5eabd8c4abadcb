"""The network's part of a plan: the ports inside, and the files and variables that clients need."""

import os
from collections.abc import Iterator

from stockade.errors import StockadeError
from stockade.gateway import PROXY_PORT
from stockade.host import upstream_proxy
from stockade.host.untrusted import Untrusted
from stockade.plan import authorities, etc
from stockade.plan.access import Rules
from stockade.plan.model import NetworkPlan
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import Places, Policy
from stockade.state.folder import State


def build(
    policy: Policy, places: Places, rules: Rules, untrusted: Untrusted, state: State
) -> NetworkPlan:
    _check_ports(policy)
    warnings = list(_proxy_faults()) if policy.allow else []
    resolver, files = etc.name_service(rules)
    files += etc.ssh_drop_ins(rules)
    variables = _proxy_variables()
    trust = authorities.gather(policy, rules, untrusted, warnings.append)
    if policy.inspects:
        from stockade.plan import inspection

        warnings += inspection.review(policy, rules)
        files += inspection.credential_files(policy, rules, untrusted)
    if trust.extra or policy.inspects:
        files += authorities.files(trust)
        variables |= authorities.VARIABLES
    return NetworkPlan(resolver, trust, tuple(files), variables, tuple(dict.fromkeys(warnings)))


def _proxy_variables() -> dict[str, str]:
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    # ALL_PROXY is not socks5h://, although the port speaks it: httpx would fail to start.
    variables = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy)
    variables["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return variables | {name.lower(): value for name, value in variables.items()}


def _proxy_faults() -> Iterator[str]:
    for plain in (False, True):
        try:
            upstream_proxy.configured(os.environ, plain=plain)
        except ValueError as error:
            yield f"{error}, so connections that need that proxy will fail"


def _check_ports(policy: Policy) -> None:
    forwarded = {rule.ports[0]: rule.origin for rule in policy.allow if rule.host in LOCALHOST}
    published = dict(policy.gateway.publish)
    if origin := (forwarded | published).get(PROXY_PORT):
        raise StockadeError(
            f"port {PROXY_PORT} is the proxy's inside the sandbox",
            where=origin,
            hint="move the server to another port",
        )
    for port in forwarded.keys() & published.keys():
        raise StockadeError(
            f"port {port} is published, and forwarded by {forwarded[port]}",
            where=published[port],
            hint="forward a port whose server runs outside; publish one whose server runs inside",
        )
