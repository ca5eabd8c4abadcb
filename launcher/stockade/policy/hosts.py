"""Host names and host rules. The gateway reads names with the same function as profiles do."""

import ipaddress
import re

from stockade.policy.document import Node
from stockade.policy.model import HostRule

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "git": 9418}
LOCALHOST = ("localhost", "127.0.0.1", "::1")
_LABEL = re.compile(r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?")
# The C library reads names that end like this as addresses: 127.1, 0x7f000001, 2130706433.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_FORMS = 'write a host such as example.com, "*.example.com", example.com:5432 or 192.0.2.0/24'


def parse_host(text: str) -> str | Address:
    """The one reading of a host: an address or a lower-case name. Otherwise ValueError."""
    if not text.isascii() or "%" in text or len(text) > 254:
        raise ValueError("not a host name")
    if ":" in text:
        address = ipaddress.IPv6Address(text)
        return address.ipv4_mapped or address
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    if _NUMBER.fullmatch(labels[-1]):
        return ipaddress.IPv4Address(text)
    if not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("not a host name")
    return name


def split_port(text: str) -> tuple[str, str | None]:
    """Split `host:port` or `[v6]:port`. A bare IPv6 address has no port."""
    if bracketed := re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::(.*))?", text):
        return bracketed[1], bracketed[2]
    if text.count(":") == 1:
        host, _, port = text.partition(":")
        return host, port
    return text, None


def parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ValueError("not a port")
    return int(text)


def join_port(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def split_url(text: str) -> tuple[str, str, str] | None:
    """A URL's scheme, its host and port without any user and password, and the rest."""
    url = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:[^/?#\\]*@)?([^/?#]*)(.*)", text, re.DOTALL)
    return (url[1].lower(), url[2], url[3]) if url else None


def host_rule(node: Node, text: str, *, deny: bool, whole_host: bool = False) -> HostRule:
    text = text.strip()
    ports: tuple[int, ...] = (443, 80)
    if url := split_url(text):
        scheme, text, rest = url
        if re.match(r"/[^?#]", rest) and not whole_host:
            raise node.error(
                f"this version of Stockade cannot limit {text} to a path",
                f"for the whole host, write {scheme}://{text}",
            )
        ports = (SCHEME_PORTS[scheme],) if scheme in SCHEME_PORTS else ()
    host, port = split_port(text)
    if port is not None:
        try:
            ports = () if port == "*" else (parse_port(port),)
        except ValueError:
            hint = "write HOST:PORT with a number from 1 to 65535, or HOST:* for any"
            raise node.error(f"'{text}' has no valid port", hint) from None
    elif deny:
        ports = ()
    elif not ports:
        raise node.error(f"the URL of {text} gives no port", f"write {text}:PORT")
    try:
        rule = _rule(host, ports, node)
    except ValueError:
        raise node.error(f"'{text}' is not a host", _host_hint(host)) from None
    if rule.host in LOCALHOST and not deny and len(ports) != 1:
        raise node.error(
            f"'{text}' needs one port: the sandbox has a loopback of its own",
            "list one of this machine's ports under network.forward, or write localhost:PORT",
        )
    return rule


def _rule(host: str, ports: tuple[int, ...], node: Node) -> HostRule:
    if host == "*":
        return HostRule(host, ports, node.origin)
    if "/" in host.rstrip("/"):
        network = ipaddress.ip_network(host)
        return HostRule(str(network), ports, node.origin, network)
    name = host.rstrip("/").removeprefix("*.")
    parsed = parse_host(name if name.isascii() else name.encode("idna").decode())
    if isinstance(parsed, str):
        return HostRule(f"*.{parsed}" if host.startswith("*.") else parsed, ports, node.origin)
    if host.startswith("*."):
        raise ValueError("a wildcard before an address")
    return HostRule(str(parsed), ports, node.origin, ipaddress.ip_network(parsed))


def _host_hint(host: str) -> str:
    if re.search(r"[,;\s]", host):
        return "write one host an entry, as in [a.example, b.example]"
    if re.search("[\u2018\u2019\u201c\u201d]", host):
        return "replace the curly quotes with straight ones"
    if host.startswith("."):
        return f'for its subdomains, write "*{host}"'
    if re.fullmatch(r"[0-9a-fA-F.:]+/[0-9]+", host):
        return "write a range by its first address, such as 192.0.2.0/24"
    if "/" in host:
        return f"write the host alone: {host.partition('/')[0]}"
    return _FORMS
