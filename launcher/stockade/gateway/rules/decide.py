"""The one decision for every route. Pure: a name is judged before anything resolves it."""

from collections.abc import Callable, Iterable

from stockade.gateway.rules.addresses import Scope, scope_of
from stockade.policy import urlpaths
from stockade.policy.hosts import LOCALHOST, Address, carried, covers, join_port, parse_host
from stockade.policy.model import HostRule, Policy
from stockade.typed import NamedTuple

Host = str | Address
UNLISTED = "no rule allows it"
ALLOW_FLAG = "to allow it: --allow-host "


class Target(NamedTuple):
    """Where a connection goes, and by which route it was asked for."""

    route: str
    host: Host
    port: int


class Decision(NamedTuple):
    """A verdict, with the rule behind it and what the user can do about it."""

    allowed: bool
    reason: str
    rule: HostRule | None = None
    hint: str = ""


def gated(remote: HostRule) -> HostRule:
    """Where pushes are limited: the remote's port, and the usual two of its host."""
    return remote._replace(ports=(*remote.ports, 443, 80))


def admits(rule: HostRule, method: str, target: str) -> bool:
    """By the method and the path alone."""
    if rule.methods and method not in rule.methods:
        return False
    if not rule.paths:
        return True
    read = urlpaths.with_slashes if rule.encoded_slashes else urlpaths.normalise
    path = read(target.partition("?")[0])
    return path is not None and urlpaths.matches(rule.paths, path)


def _unread() -> set[str]:
    raise ValueError("it is not GraphQL")


def _names_it(rule: HostRule, scope: Scope) -> bool:
    """Is the rule about this kind of address? 0.0.0.0/0 does not ask for the metadata service."""
    if rule.network is None:
        return rule.host == "localhost"
    if scope in (Scope.PUBLIC, Scope.PRIVATE) or rule.network.num_addresses == 1:
        return True
    within = scope_of(rule.network[0]) is scope is scope_of(rule.network[-1])
    return within and scope in (Scope.LOOPBACK, Scope.LINK_LOCAL)


class Judge:
    """A run's allow and deny rules, applied to hosts, addresses and requests."""

    def __init__(
        self,
        allow: Iterable[HostRule],
        deny: Iterable[HostRule],
        is_local: Callable[[Address], bool],
        guarded: Iterable[HostRule] = (),
        locked: str = "",
    ) -> None:
        """`locked` is said in place of any advice to add a rule."""
        self._locked = locked
        self._allow: list[HostRule] = []
        rules = list(deny)
        self._deny = [rule for rule in rules if not rule.narrow]
        self._narrow_deny = [rule for rule in rules if rule.narrow]
        self._guarded = [*guarded, *self._narrow_deny]  # inspected however broadly it is allowed
        self._is_local = is_local
        self.widen(*allow)

    @classmethod
    def of(cls, policy: Policy, is_local: Callable[[Address], bool]) -> "Judge":
        guarded = [rule for each in policy.gateway.credentials for rule in each.hosts]
        guarded += (gated(remote.host) for remote in policy.gateway.git)
        return cls(
            policy.allow, policy.deny, is_local, guarded, policy.managed.forbids("network.allow")
        )

    def how_to_allow(self, host: Host, port: int | None) -> str:
        if port is None:
            return self._locked or f"{ALLOW_FLAG}{host}[:PORT]"
        target = host if port in (80, 443) and str(host) not in LOCALHOST else join_port(host, port)
        quoted = f"'{target}'" if "[" in str(target) else target
        return self._locked or f"{ALLOW_FLAG}{quoted}"

    def widen(self, *rules: HostRule) -> None:
        # An exact name may lead to more than a wildcard, so it is tried first.
        self._allow = sorted((*self._allow, *rules), key=lambda rule: rule.host.startswith("*"))

    def ports(self, host: Host) -> set[int]:
        """The ports on which rules allow a host. For a rule on any port, all that rules name."""
        named = {80, 443, *(port for rule in self._allow for port in rule.ports)}
        return {
            port
            for port in named
            if not self.denial(host, port) and any(covers(r, host, port) for r in self._allow)
        }

    def denial(self, host: Host, port: int) -> Decision | None:
        rule = next((rule for rule in self._deny if covers(rule, host, port)), None)
        return rule and Decision(False, f"denied by {rule.origin}", rule)

    def denial_of_all(self, rule: HostRule) -> Decision | None:
        """The denial that would leave nothing of a new allow rule."""
        host = rule.network[0] if rule.network and rule.network.num_addresses == 1 else rule.host
        denials = [self.denial(host, port) for port in rule.ports or (0,)]
        return denials[0] if all(denials) else None

    def host(self, host: Host, port: int) -> Decision:
        if denial := self.denial(host, port):
            return denial
        rule = next((rule for rule in self._allow if covers(rule, host, port)), None)
        if rule is None:
            return Decision(False, UNLISTED, hint=self.how_to_allow(host, port))
        if isinstance(host, str):
            return Decision(True, f"allowed by {rule.origin}", rule)
        return self.address(rule, host, port)

    def address(self, named_by: HostRule, address: Address, port: int) -> Decision:
        """May a host that a rule allows lead to this address?"""
        if denial := self.denial(address, port):
            return denial
        scope = scope_of(address)
        if scope in (Scope.PUBLIC, Scope.PRIVATE) and self._is_local(carried(address)):
            scope = Scope.THIS_MACHINE
        exact = not named_by.host.startswith("*")
        if scope is Scope.PUBLIC or (scope is Scope.PRIVATE and exact):
            return Decision(True, f"allowed by {named_by.origin}", named_by)
        for rule in self._allow:
            if covers(rule, address, port) and _names_it(rule, scope):
                return Decision(True, f"allowed by {rule.origin}", rule)
        # The summary should not talk anyone into opening the metadata service.
        hint = "" if scope in (Scope.METADATA, Scope.RESERVED) else self.how_to_allow(address, port)
        return Decision(False, f"{address} is {scope.value}", named_by, hint)

    def claim(self, host: Host, port: int, text: str, protocol: str) -> Decision | None:
        """The refusal, if a connection to a host may not ask its server for the site named."""
        try:
            claimed = parse_host(text)
        except ValueError:
            return Decision(False, f"{protocol} names no valid site")
        if claimed == host or (str(host) in LOCALHOST and str(claimed) in LOCALHOST):
            return None
        if not isinstance(host, str):
            # A rule on an address is about all of its sites, but those with rules of their own.
            if rule := next((rule for rule in self._guarded if covers(rule, claimed, port)), None):
                return Decision(False, f"{claimed} must be reached by its name", rule)
            return self.denial(claimed, port)
        return Decision(False, f"{protocol} names another site, {claimed}")

    def allowing(self, host: Host, port: int) -> list[HostRule]:
        return [rule for rule in self._allow if covers(rule, host, port)]

    def needs_requests(self, host: Host, port: int) -> HostRule | None:
        """A rule that can be kept only by reading each request to this host."""
        rules = [rule for rule in self._guarded if covers(rule, host, port)]
        if all(rule.narrow for rule in self.allowing(host, port)):
            rules += self.allowing(host, port)
        return rules[0] if rules else None

    def request(
        self,
        host: Host,
        port: int,
        method: str,
        target: str,
        operations: Callable[[], set[str]] = _unread,
    ) -> Decision:
        """For a host that is allowed. Rules add up, so one without limits allows every request.

        `operations` gives the kinds in a GraphQL request, or a ValueError. It reads the body, so it
        is asked only when nothing else decides.
        """
        allowing, raw = self.allowing(host, port), target.partition("?")[0]
        rules = [rule for rule in allowing if admits(rule, method, target)]
        slashes = any(rule.encoded_slashes for rule in rules)
        path = urlpaths.with_slashes(raw) if slashes else urlpaths.normalise(raw)
        # A server may take any case, and may answer a WebSocket's opening as the GET that it is.
        methods = {method.upper(), "GET" if method == "WEBSOCKET" else method}
        denials = []
        for rule in self._narrow_deny:
            if covers(rule, host, port) and (not rule.methods or methods & set(rule.methods)):
                if rule.paths and path is None:
                    return self._ambiguous(rule, raw)
                if not rule.paths or urlpaths.denies(rule.paths, path or ""):
                    if not rule.graphql:
                        return Decision(False, f"denied by {rule.origin}", rule)
                    denials.append(rule)
        if not rules:
            declared = any(rule.encoded_slashes for rule in allowing) and urlpaths.with_slashes(raw)
            if path is None and not declared and any(rule.paths for rule in allowing):
                return self._ambiguous(allowing[0], raw)
            hint = self._locked or "to allow it, add the method and path to a rule for this host"
            first = allowing[0]
            return Decision(False, f"{first.origin} does not allow this request", first, hint)
        found = next((rule for rule in rules if not rule.graphql), rules[0])
        if (denials or found.graphql) and (refusal := self._graphql(rules, denials, operations)):
            return refusal
        return Decision(True, f"allowed by {found.origin}", found)

    def _ambiguous(self, rule: HostRule, path: str) -> Decision:
        hint = "if the server takes %2F as a letter, add encoded_slashes: true to the allowing rule"
        hint = (self._locked or hint) if urlpaths.with_slashes(path) else ""
        return Decision(False, "servers could read its path in two ways", rule, hint)

    def _graphql(
        self, rules: list[HostRule], denials: list[HostRule], operations: Callable[[], set[str]]
    ) -> Decision | None:
        try:
            kinds = operations()
        except ValueError as error:
            rule = (denials or rules)[0]
            return Decision(False, f"{error}, and {rule.origin} has to read its operations", rule)
        for rule in (rule for rule in denials if kinds & set(rule.graphql)):
            return Decision(False, f"denied by {rule.origin}", rule)
        for kind in sorted(kinds):
            if all(rule.graphql and kind not in rule.graphql for rule in rules):
                hint = self._locked or f"to allow it, add {kind} to that rule's graphql"
                reason = f"{rules[0].origin} allows no GraphQL {kind}"
                return Decision(False, reason, rules[0], hint)
        return None
