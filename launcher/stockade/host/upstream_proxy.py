"""The launcher's own proxy settings, through which the gateway reaches out."""

import re
from collections.abc import Mapping
from contextlib import suppress

from stockade.policy.hosts import LOCALHOST, Address, parse_host, parse_port, split_port
from stockade.typed import NamedTuple


class Proxy(NamedTuple):
    """An HTTP proxy that the launcher's environment names."""

    host: str
    port: int
    login: str  # as in the URL: user:password, percent-encoded


def _setting(environ: Mapping[str, str], *names: str) -> tuple[str, str]:
    spellings = (spelling for name in names for spelling in (name.lower(), name))
    return next(((n, environ[n].strip()) for n in spellings if environ.get(n)), ("", ""))


def _named(environ: Mapping[str, str], plain: bool) -> tuple[str, str]:
    return _setting(environ, "HTTP_PROXY" if plain else "HTTPS_PROXY", "ALL_PROXY")


def configured(environ: Mapping[str, str], *, plain: bool) -> Proxy | None:
    """The proxy for plain HTTP, or for tunnels. The ValueError never quotes a password."""
    name, text = _named(environ, plain)
    if not text:
        return None
    if url := re.fullmatch(r"(?i:http://|(?!\w+://))(?:(.*)@)?([^/@]+)/?", text):
        host, port = split_port(url[2])
        with suppress(ValueError):
            return Proxy(str(parse_host(host)), parse_port(port or "80"), url[1] or "")
    raise ValueError(f"{name} is not of the form http://[USER:PASSWORD@]HOST[:PORT]")


def choose(
    environ: Mapping[str, str], host: str | Address, port: int, *, plain: bool
) -> Proxy | None:
    if not _named(environ, plain)[1]:
        return None
    exceptions = re.split(r"[,\s]+", _setting(environ, "NO_PROXY")[1].lower())
    if str(host) in LOCALHOST or any(_excepts(entry, host, port) for entry in exceptions):
        return None
    return configured(environ, plain=plain)


def _excepts(entry: str, host: str | Address, port: int) -> bool:
    name, only = split_port(entry)
    if only not in (None, str(port)):
        return False
    if name == "*":
        return True
    if isinstance(host, str):
        return f".{host}".endswith(f".{name.lstrip('*').strip('.')}")
    import ipaddress

    with suppress(ValueError):
        return host in ipaddress.ip_network(name, strict=False)
    return False
