"""Host names and host rules. The gateway reads names with the same function as profiles do."""

import re
from functools import lru_cache

from stockade import lazy
from stockade.errors import nearest
from stockade.policy import urlpaths, values
from stockade.policy.document import Node
from stockade.policy.model import HostRule
from stockade.typed import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ipaddress

    Address = ipaddress.IPv4Address | ipaddress.IPv6Address
else:
    ipaddress, Address = lazy.Module("ipaddress"), Any

SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "git": 9418}
LOCALHOST = ("localhost", "127.0.0.1", "::1")
_NAT64 = b"\0\x64\xff\x9b" + bytes(8)  # 64:ff9b::/96
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
# The C library reads names that end like this as addresses: 127.1, 0x7f000001, 2130706433.
_NUMBER = r"[0-9]+|0x[0-9a-f]*"
_TWO_ENCODINGS = "[\u00df\u03c2]"  # IDNA 2003 and 2008 make different hosts of these letters
_METHODS = (
    *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY"),
    *("WEBSOCKET", "PURGE", "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK"),
    *("REPORT", "SEARCH", "LINK", "UNLINK", "MERGE", "UPDATE", "LIST"),
)
_FORMS = 'write a host such as example.com, "*.example.com", example.com:5432 or 192.0.2.0/24'
_ONE_EACH = "write one host an entry, as in [a.example, b.example]"


@lru_cache(256)  # the gateway asks several times for each connection
def parse_host(text: str) -> str | Address:
    """The one reading of a host: an address or a lower-case name. Otherwise ValueError."""
    if not text.isascii() or "%" in text or len(text) > 254:
        raise ValueError("not a host name")
    if ":" in text:
        address = ipaddress.IPv6Address(text)
        return address.ipv4_mapped or address
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    if re.fullmatch(_NUMBER, labels[-1]):
        return ipaddress.IPv4Address(text)
    if not all(re.fullmatch(_LABEL, label) for label in labels):
        raise ValueError("not a host name")
    return name


def split_port(text: str) -> tuple[str, str | None]:
    """Split `host:port` or `[v6]:port`. A bare IPv6 address has no port."""
    if "]" in text and (bracketed := re.fullmatch(r"\[([^\]:]*+:[^\]]*+)\](?::(.*))?", text)):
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
    if "://" not in text:
        return None
    url = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:[^/?#\\]*@)?([^/?#]*)(.*)", text, re.DOTALL)
    return (url[1].lower(), url[2], url[3]) if url else None


def carried(address: Address) -> Address:
    """The IPv4 address that an IPv6 one is delivered to, if it stands for one."""
    if isinstance(address, ipaddress.IPv6Address):
        if address.packed.startswith(_NAT64):
            return ipaddress.IPv4Address(address.packed[12:])
        return address.ipv4_mapped or address.sixtofour or address
    return address


def covers(rule: HostRule, host: str | Address, port: int) -> bool:
    if rule.ports and port not in rule.ports:
        return False
    if rule.host == "*":
        return True
    if not isinstance(host, str):
        if rule.network is None:
            return rule.host == "localhost" and str(host) in LOCALHOST
        return host in rule.network or carried(host) in rule.network
    if host == "localhost":
        return rule.host in LOCALHOST
    return host.endswith(rule.host[1:]) if rule.host.startswith("*.") else host == rule.host


def host_rule(node: Node, text: str, *, deny: bool, whole_host: bool = False) -> HostRule:
    text = text.strip()
    ports: tuple[int, ...] = (443, 80)
    scheme, prefix = "", ""
    if url := split_url(text):
        if deny and re.search(r"[,;\s]\S*[.:]|[,;]\s", text.partition("://")[2]):
            raise node.error("this denial holds more than one URL or host", _ONE_EACH)
        scheme, text, rest = url
        prefix = "" if whole_host else re.split("[?#]", rest)[0].rstrip("/")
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
    paths = (urlpaths.pattern(node, prefix, deny=deny) + "/**",) if prefix else ()
    if paths and scheme not in ("http", "https", "ws", "wss"):
        hint = f"for the whole host, write {scheme}://{text}"
        raise node.error(f"only HTTP can be limited to a path, and this is {scheme}", hint)
    return rule._replace(paths=paths, plain=scheme in ("http", "ws"))


def host_rules(node: Node, *, deny: bool = False, keys: tuple[str, ...] = ()) -> list[HostRule]:
    """A list whose entries are text, or mappings with `host` and any of the keys."""
    rules = []
    for item in node.items():
        whole = isinstance(item.value, dict)
        fields = item.fields(("host", *keys)) if whole else {"host": item}
        if "host" not in fields:
            raise item.error("this entry names no host", "add host: NAME")
        if (text := values.expand(fields["host"], fields["host"].text())) is not None:
            rule = host_rule(fields["host"], text, deny=deny, whole_host=whole)
            rules.append(_limited(rule, fields, deny=deny))
    return rules


def _limited(rule: HostRule, fields: dict[str, Node], *, deny: bool) -> HostRule:
    for key in fields.keys() & {"methods", "paths", "graphql"}:
        if not fields[key].items():
            raise fields[key].error(f"{key} is empty", "list at least one, or remove the key")
    if "methods" in fields:
        rule = rule._replace(
            methods=tuple(_method(m, deny=deny) for m in fields["methods"].items())
        )
    if "encoded_slashes" in fields:
        rule = rule._replace(encoded_slashes=values.boolean(fields["encoded_slashes"]))
    if "graphql" in fields:
        if "paths" not in fields:
            raise fields["graphql"].error("graphql needs a path", "add paths: [/graphql]")
        kinds = (
            each.choice("query", "mutation", "subscription") for each in fields["graphql"].items()
        )
        rule = rule._replace(graphql=tuple(kinds))
    if "paths" in fields:
        texts = ((item, values.expand(item, item.text())) for item in fields["paths"].items())
        # An entry that `${NAME?}` drops matches nothing: the last to go must not lift the limit.
        paths = tuple(
            urlpaths.pattern(item, text, deny=deny, slashes=rule.encoded_slashes)
            for item, text in texts
            if text is not None
        )
        rule = rule._replace(paths=paths or ("-",))
    if "inspect" in fields:
        rule = rule._replace(inspect=values.boolean(fields["inspect"]))
    return rule


def _method(node: Node, *, deny: bool) -> str:
    method = node.text().upper()
    if not re.fullmatch(r"[A-Za-z][A-Za-z-]{0,31}", node.text()):
        raise node.error(f"'{node.value}' is not a method", "write a list such as [GET, HEAD]")
    if deny and method not in _METHODS:
        # A server may have methods of its own, so only what looks like a slip is refused.
        hint = nearest(method, map(str.lower, _METHODS))
        if method in ("ALL", "ANY", "READ", "WRITE"):
            hint = "list them, as in [POST, PUT, PATCH, DELETE]; with no methods, all are denied"
        if not hint.startswith("choose"):
            raise node.error(f"'{node.value}' is not a method", hint)
    return method


def _in_ascii(name: str) -> str:
    """IDNA would also encode a curly quote or a dash, into a name that nobody has."""
    from unicodedata import category

    encoded = name.encode("idna")
    odd = any(not c.isascii() and category(c)[0] not in "LMN" for c in encoded.decode("idna"))
    if odd or re.search(_TWO_ENCODINGS, name):
        raise ValueError("not a host name")
    return encoded.decode()


def _rule(host: str, ports: tuple[int, ...], node: Node) -> HostRule:
    if host == "*":
        return HostRule(host, ports, node.origin)
    if "/" in host.rstrip("/"):
        network = ipaddress.ip_network(host)
        return HostRule(str(network), ports, node.origin, network)
    name = host.rstrip("/").removeprefix("*.")
    if len(name) > 254:  # before the encoding, whose time grows with the square of it
        raise ValueError("not a host name")
    parsed = parse_host(name if name.isascii() else _in_ascii(name))
    if isinstance(parsed, str):
        return HostRule(f"*.{parsed}" if host.startswith("*.") else parsed, ports, node.origin)
    if host.startswith("*."):
        raise ValueError("a wildcard before an address")
    return HostRule(str(parsed), ports, node.origin, ipaddress.ip_network(parsed))


def _host_hint(host: str) -> str:
    if re.search(r"[,;\s]", host):
        return _ONE_EACH
    if re.search("[\u2018\u2019\u201c\u201d]", host):
        return "replace the curly quotes with straight ones"
    if re.search("[\u2010-\u2015\u2212]", host):
        return "replace the dash with a plain hyphen"
    if re.search(_TWO_ENCODINGS, host):
        return "clients encode this name in two ways: write its xn-- form"
    if host.startswith("."):
        return f'for its subdomains, write "*{host}"'
    if re.fullmatch(r"[0-9a-fA-F.:]+/[0-9]+", host):
        return "write a range by its first address, such as 192.0.2.0/24"
    if "/" in host:
        return f"write the host alone: {host.partition('/')[0]}"
    return _FORMS
