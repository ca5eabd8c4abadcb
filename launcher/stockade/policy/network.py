"""The `network` keys of a profile."""

from collections.abc import Iterator

from stockade.policy import values
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, parse_port
from stockade.policy.model import Gateway, HostRule, Kind, PathRule, Setting

NETWORK_KEYS = ("allow", "deny", "forward", "publish", "ca", "unlisted", "ask_timeout")


class NetworkDraft:
    def __init__(self, home: str) -> None:
        self._home = home
        self.allow: list[HostRule] = []
        self.deny: list[HostRule] = []
        self.paths: list[PathRule] = []
        self.gateway = Gateway()

    def apply(self, key: str, node: Node, folder: str) -> None:
        gateway = self.gateway
        match key:
            case "allow":
                self.allow += _host_rules(node, deny=False)
            case "deny":
                self.deny += _host_rules(node, deny=True)
            case "forward":
                self.allow += (HostRule("localhost", (port,), at) for port, at in _ports(node))
            case "publish":
                self.gateway = gateway._replace(publish=(*gateway.publish, *_ports(node)))
            case "ca":
                self.gateway = gateway._replace(ca=(*gateway.ca, *self._files(node, folder)))
            case "unlisted":
                choice = Setting(node.choice("deny", "ask"), node.origin)
                self.gateway = gateway._replace(unlisted=choice)
            case "ask_timeout":
                seconds = Setting(values.duration(node), node.origin)
                self.gateway = gateway._replace(ask_timeout=seconds)

    def _files(self, node: Node, folder: str) -> Iterator[Setting[str]]:
        for item in node.items():
            if path := values.file_path(item, folder, self._home):
                # Whoever can write it chooses which servers the gateway believes.
                self.paths.append(PathRule(Kind.GUARD, path, (), item.origin))
                yield Setting(path, item.origin)


def _host_rules(node: Node, *, deny: bool) -> Iterator[HostRule]:
    for item in node.items():
        host, whole = item, isinstance(item.value, dict)
        if whole:
            host = item.fields(["host"], ("methods", "paths")).get("host", item)
        if (text := values.expand(host, host.text())) is not None:
            yield host_rule(host, text, deny=deny, whole_host=whole)


def _ports(node: Node) -> Iterator[Setting[int]]:
    for item in node.items():
        if (text := values.expand(item, item.text())) is not None:
            try:
                yield Setting(parse_port(text.strip()), item.origin)
            except ValueError:
                hint = "write one number from 1 to 65535 an entry: it is the same port on each side"
                raise item.error(f"'{text}' is not a port", hint) from None
