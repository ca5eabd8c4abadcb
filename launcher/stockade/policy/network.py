"""The keys that the gateway enforces: `network`, `credentials`, `git` and `signing`."""

from collections.abc import Iterator

from stockade.errors import StockadeError
from stockade.policy import values
from stockade.policy.document import Node
from stockade.policy.hosts import host_rules, parse_port
from stockade.policy.model import Gateway, HostRule, Kind, PathRule, Published, Setting
from stockade.policy.sources import REGISTRIES, names_in

NETWORK_KEYS = (
    *("allow", "deny", "trusted", "forward", "publish", "registries"),
    *("ca", "inspect", "unlisted", "ask_timeout"),
)
_LIMITS = ("methods", "paths", "graphql")
_MOST_PORTS = 256  # in one range. Each takes two descriptors, and a process often has 1,024.


class NetworkDraft:
    """The gateway's part of a policy under construction."""

    def __init__(self, home: str) -> None:
        self._home = home
        self.allow: list[HostRule] = []
        self.deny: list[HostRule] = []
        self.paths: list[PathRule] = []
        self.registries: list[Setting[str]] = []
        self.gateway = Gateway()

    def apply(self, key: str, node: Node, folder: str) -> None:
        gateway = self.gateway
        match key:
            case "allow":
                self.allow += host_rules(node, keys=(*_LIMITS, "inspect", "encoded_slashes"))
            case "deny":
                self.deny += host_rules(node, deny=True, keys=_LIMITS)
            case "forward":
                self.allow += (
                    HostRule("localhost", (forwarded(item, text),), item.origin)
                    for item, text in _texts(node)
                )
            case "registries":
                known = sorted(names_in(REGISTRIES))
                self.registries += (
                    Setting(item.choice(*known), item.origin) for item in node.items()
                )
            case "publish":
                ports = (
                    Setting(port, item.origin)
                    for item, text in _texts(node)
                    for port in published(item, text)
                )
                self.gateway = gateway._replace(publish=(*gateway.publish, *ports))
            case "ca":
                self.gateway = gateway._replace(ca=(*gateway.ca, *self._files(node, folder)))
            case "unlisted":
                choice = Setting(node.choice("deny", "ask"), node.origin)
                self.gateway = gateway._replace(unlisted=choice)
            case "ask_timeout":
                seconds = Setting(values.duration(node), node.origin)
                self.gateway = gateway._replace(ask_timeout=seconds)
            case "inspect":
                choice = Setting(node.choice("auto", "all"), node.origin)
                self.gateway = gateway._replace(inspect=choice)
            case "trusted":
                self.gateway = gateway._replace(trusted=(*gateway.trusted, *_whole_hosts(node)))
            case "credentials":
                from stockade.policy import credentials

                added = [credentials.parse(item, folder, self._home) for item in node.items()]
                # Even one that a later entry replaces has named a secret file.
                self.paths += (
                    PathRule(Kind.DENY, each.source.words[0], (), each.origin)
                    for each in added
                    if each and each.source.kind == "file"
                )
                by_name = {each.name: each for each in (*gateway.credentials, *added) if each}
                self.gateway = gateway._replace(credentials=tuple(by_name.values()))
            case "signing":
                self.gateway = gateway._replace(signing=Setting(values.boolean(node), node.origin))
            case "git":
                from stockade.policy import remotes

                found = [remote for item in node.items() if (remote := remotes.parse(item))]
                self.allow += (rule for remote in found for rule in remotes.rules(remote))
                self.gateway = gateway._replace(git=(*gateway.git, *found))

    def allowed(self) -> tuple[HostRule, ...]:
        """A trusted host is allowed too, but trust does not lift a limit on its requests."""
        limited = {rule.host for rule in self.allow if rule.narrow}
        trusted = (rule for rule in self.gateway.trusted if rule.host not in limited)
        return tuple(dict.fromkeys((*self.allow, *trusted)))

    def _files(self, node: Node, folder: str) -> Iterator[Setting[str]]:
        for item in node.items():
            if path := values.file_path(item, folder, self._home):
                # Whoever can write it chooses which servers the gateway believes.
                self.paths.append(PathRule(Kind.GUARD, path, (), item.origin))
                yield Setting(path, item.origin)


def _whole_hosts(node: Node) -> Iterator[HostRule]:
    for rule in host_rules(node):
        if rule.narrow:
            hint = "write the host alone, or {host: URL}"
            raise StockadeError("trust is for a whole host", where=rule.origin, hint=hint)
        yield rule


def _texts(node: Node) -> Iterator[tuple[Node, str]]:
    for item in node.items():
        if (text := values.expand(item, item.text())) is not None:
            yield item, text


def forwarded(node: Node, text: str) -> int:
    try:
        return parse_port(text.strip())
    except ValueError:
        hint = "write one number from 1 to 65535 an entry: it is the same port on each side"
        raise node.error(f"'{text}' is not a port", hint) from None


def _span(text: str) -> range:
    first, dash, last = (part.strip() for part in text.partition("-"))
    return range(parse_port(first), parse_port(last if dash else first) + 1)


def published(node: Node, text: str) -> list[Published]:
    host, colon, inside = (part.strip() for part in text.rpartition(":"))
    try:
        ports = _span(inside)
        hosts = ports if not colon else [0] * len(ports) if host == "0" else _span(host)
    except ValueError:
        hint = "write PORT, FIRST-LAST or HOST:INSIDE, such as 18000:8000; 0:8000 picks a free port"
        if host.strip("0123456789-"):
            hint += "\nit is always on this machine's loopback, so give no address"
        raise node.error(f"'{text}' is not a port", hint) from None
    if not (ports and hosts):
        raise node.error(f"'{text}' has a range that runs backwards", "write the lower port first")
    if len(hosts) != len(ports):
        hint = f"give both sides as many ports; for any that are free, write 0:{inside}"
        raise node.error(f"the two sides of '{text}' differ in length", hint)
    if len(ports) > _MOST_PORTS:
        raise node.error(f"'{text}' has more than {_MOST_PORTS} ports", "write a shorter range")
    return list(map(Published, hosts, ports))
