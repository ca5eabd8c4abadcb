"""Looks over the rules that need inspection as a whole, and places credentials' files."""

import os
import stat
from collections.abc import Iterator

from stockade.errors import StockadeError, nearest
from stockade.fs.links import resolve
from stockade.host.untrusted import Untrusted
from stockade.plan.access import Rules
from stockade.plan.model import Mount, Type
from stockade.policy import remotes
from stockade.policy.credentials import LOGIN_KINDS, MARK
from stockade.policy.hosts import covers
from stockade.policy.model import SHORTEST_PRIVATE, Credential, HostRule, Kind, Policy, Remote


def includes(wide: HostRule, rule: HostRule) -> bool:
    """Does the first rule cover the other's host, on at least one of its ports?"""
    host = rule.network[0] if rule.network else rule.host
    return any(covers(wide, host, port) for port in rule.ports or wide.ports or (443,))


def _meet(one: HostRule, other: HostRule) -> bool:
    return includes(one, other) or includes(other, one)


def review(policy: Policy, rules: Rules) -> Iterator[str]:
    """Raises where rules contradict each other, and yields warnings."""
    gateway = policy.gateway
    _check_exemptions(policy, private=bool(rules.of(Kind.TRIPWIRE)))
    for watched in rules.of(Kind.TRIPWIRE):
        if not watched.mode:
            yield f"{watched.origin}: {watched.path} does not exist, so it is not watched for"
        elif stat.S_ISREG(watched.mode) and os.path.getsize(watched.path) < SHORTEST_PRIVATE:
            yield f"{watched.origin}: {watched.path} is too short to be recognised in a request"
    names = [each.name for each in gateway.credentials]
    for credential in gateway.credentials:
        for name in set(MARK.findall(credential.template or "")) - set(names):
            hint = nearest(name, names)
            raise StockadeError(
                f"no credential is named {name}", where=credential.origin, hint=hint
            )
        # A log-in also names hosts that only some of its agent's features use.
        declared = credential.source.kind not in LOGIN_KINDS and not credential.carried
        for host in credential.hosts if declared else ():
            if not any(_meet(rule, host) for rule in policy.allow):
                yield f"{host.origin}: {credential.name} is for {host}, which no rule allows"
    of_git = {rule for remote in gateway.git for rule in remotes.rules(remote)}
    for rule in policy.allow:
        if rule.narrow and rule not in of_git:
            for wide in (r for r in policy.allow if not r.narrow and includes(r, rule)):
                yield f"{rule.origin}: this limits nothing, as {wide.origin} allows {wide}"
    for remote in gateway.git:
        _check_credential(policy, remote)
        yield from _ways_round(policy, remote, [r for r in policy.allow if r not in of_git])


def _check_exemptions(policy: Policy, *, private: bool) -> None:
    gateway = policy.gateway
    needing = [rule for rule in (*policy.allow, *policy.deny) if rule.narrow]
    needing += (rule for credential in gateway.credentials for rule in credential.hosts)
    for exempt in (rule for rule in policy.allow if not rule.inspect):
        if needs := next((rule for rule in needing if _meet(rule, exempt)), None):
            raise StockadeError(
                f"{exempt.host} cannot be exempt: {needs.origin} needs it inspected",
                where=exempt.origin,
                hint="remove one of the two",
            )
        if private and not any(includes(rule, exempt) for rule in gateway.trusted):
            raise StockadeError(
                f"{exempt.host} cannot be exempt: filesystem.private needs it inspected",
                where=exempt.origin,
                hint=policy.managed.forbids("network.trusted")
                or "if it may be sent private data, list it under network.trusted too",
            )


def _check_credential(policy: Policy, remote: Remote) -> None:
    named = [each for each in policy.gateway.credentials if each.name == remote.credential]
    if named and named[0].kind != "token":
        raise StockadeError(
            f"{remote.credential} is of kind {named[0].kind}, and git logs in with a plain token",
            where=remote.host.origin,
            hint="name another credential",
        )
    if remote.credential and not any(includes(h, remote.host) for c in named for h in c.hosts):
        raise StockadeError(
            f"no credential named {remote.credential} is for {remote.host.host}",
            where=remote.host.origin,
            hint=policy.managed.forbids("credentials")
            or "add it under credentials, with that host among its hosts",
        )


def _ways_round(policy: Policy, remote: Remote, others: list[HostRule]) -> Iterator[str]:
    host, origin = remote.host, remote.host.origin
    ssh = [HostRule(f"ssh.{host.host}", (22, 443), origin)]
    if not any(r.ssh and covers(r.host, host.host, 22) for r in policy.gateway.git):
        ssh.append(host._replace(ports=(22,)))  # an entry closes its own port to other SSH clients
    for rule in others:
        if not rule.narrow and any(includes(rule, each) for each in ssh):
            yield f"{origin}: with an SSH key, {rule} ({rule.origin}) is a way round this gate"
    forge = (host, HostRule(f"*.{host.host}", (), origin))
    writing = [r for r in others if not r.methods or set(r.methods) - {"GET", "HEAD", "OPTIONS"}]
    writing = [rule for rule in writing if not rule.graphql or "mutation" in rule.graphql]
    for credential in policy.gateway.credentials:
        for api in (h for h in credential.hosts if any(_meet(each, h) for each in forge)):
            if any(_meet(rule, api) for rule in writing):
                yield (
                    f"{origin}: {credential.name} may change the repository through the API at "
                    f"{api.host}, a way round this gate; limit that host's methods or paths"
                )


def mark(credential: Credential) -> bytes:
    return os.fsencode(f"placeholders for {credential.file}")


def credential_files(policy: Policy, rules: Rules, untrusted: Untrusted) -> Iterator[Mount]:
    """In a plan each holds a mark, in whose place a launch puts the text with placeholders."""
    for credential in policy.gateway.credentials:
        if not (path := credential.file):
            continue
        path = os.path.normpath(path)
        if rules.verdict(resolve(os.path.dirname(path)).path).access.visible:
            found = untrusted.follow(path, credential.origin)
            if not stat.S_ISREG(found.mode):
                raise StockadeError(
                    f"{path} is not a file, and Stockade creates none in the host's folders",
                    where=credential.origin,
                    hint="create it empty, or choose a path in the home directory or /tmp",
                )
            path = found.path
        yield Mount(Type.FILE, path, credential.origin, folder=False, content=mark(credential))
