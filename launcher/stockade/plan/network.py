"""The network's part of a plan: the ports inside, and the files and variables that clients need."""

from collections.abc import Iterator, Mapping

from stockade.errors import StockadeError
from stockade.gateway import PROXY_PORT
from stockade.host import certificates, upstream_proxy
from stockade.plan import authorities, etc
from stockade.plan.model import Mount, NetworkPlan, Stores
from stockade.plan.rules import Resolver
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import Policy


def build(resolver: Resolver) -> tuple[NetworkPlan, list[Mount], dict[str, str]]:
    """Also returns the files and the variables."""
    policy, rules, warnings = resolver.policy, resolver.rules, resolver.warnings
    _check_ports(policy)
    warnings += _proxy_faults(resolver.host.environ) if policy.allow else ()
    address, files = etc.name_service(rules)
    files += etc.ssh_drop_ins(rules)
    variables = _proxy_variables()
    trust = certificates.gather(policy, resolver.untrusted, resolver.host.environ, warnings.append)
    stores = Stores((), ())
    if policy.inspects:
        from stockade.plan import inspection

        warnings += inspection.review(policy, rules)
        files += inspection.credential_files(policy, rules, resolver.untrusted)
    if own_files := bool(trust.extra or policy.inspects):
        stores = authorities.visible_stores(resolver)
        files += authorities.files(trust, stores)
    variables |= authorities.variables(trust, own_files=own_files)
    return NetworkPlan(address, trust, stores), files, variables


def _proxy_variables() -> dict[str, str]:
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    # ALL_PROXY is not socks5h://, although the port speaks it: httpx would fail to start.
    variables = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy)
    variables["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return variables | {name.lower(): value for name, value in variables.items()}


def _proxy_faults(environ: Mapping[str, str]) -> Iterator[str]:
    for plain in (False, True):
        try:
            upstream_proxy.configured(environ, plain=plain)
        except ValueError as error:
            yield f"{error}, so connections that need that proxy will fail"


def _check_ports(policy: Policy) -> None:
    forwarded = {rule.ports[0]: rule.origin for rule in policy.allow if rule.host in LOCALHOST}
    published = {port.inside: origin for port, origin in policy.gateway.publish}
    taken: dict[int, int] = {}
    for (host, inside), where in policy.gateway.publish:
        if host and taken.setdefault(host, inside) != inside:
            message = f"this machine's port {host} already leads to port {taken[host]} inside"
            raise StockadeError(message, where=where, hint=f"choose another, or 0:{inside}")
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
