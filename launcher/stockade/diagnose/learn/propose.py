"""From failed attempts to rules. An attempt is only a claim: the host and the plan decide."""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from stockade.diagnose.learn.trace import Attempt
from stockade.fs.links import Resolved, resolve
from stockade.fs.paths import enclosing, lineage, within
from stockade.gateway import PROXY_PORT
from stockade.gateway.rules.addresses import Scope, scope_of
from stockade.gateway.rules.decide import UNLISTED, Judge
from stockade.gateway.transport import dial
from stockade.messages import printable
from stockade.plan import devices
from stockade.plan.access import Access, Rule
from stockade.plan.model import Plan
from stockade.plan.rules import FRESH
from stockade.policy.hosts import LOCALHOST, join_port, parse_host
from stockade.policy.model import Kind, PathRule
from stockade.policy.patterns import Patterns
from stockade.state.events import DENY, Decided, Event

_READ, _WRITE = "filesystem.read", "filesystem.write"
# The C library asks these on its own, and does as well without them.
_ROUTINE = ("/proc", "/run/nscd", "/run/systemd", "/sys/fs/selinux")


class Finding(NamedTuple):
    """A rule to propose, or something that is withheld and why."""

    key: str | None  # None for what is not proposed
    value: str
    reason: str


def propose(plan: Plan, attempts: list[Attempt], events: Iterable[Event]) -> list[Finding]:
    paths = _Paths(plan)
    found = [
        *(paths.finding(a) for a in attempts if a.target.startswith("/") and not a.port),
        *_hosts(plan, attempts, events),
        *(Finding(None, a.target, "refused by seccomp") for a in attempts if a.need == "call"),
    ]
    found = [each and _unless_locked(each, plan) for each in found]
    unique = {(each.key, each.value): each for each in reversed(found) if each}
    writes = {value for key, value in unique if key == _WRITE}
    grants = writes | {value for key, value in unique if key == _READ}

    def covered(each: Finding) -> bool:
        above = os.path.dirname(each.value)
        if each.key == _READ:
            return bool(enclosing(each.value, writes) or enclosing(above, grants))
        return each.key == _WRITE and bool(enclosing(above, writes))

    kept = (each for each in unique.values() if not covered(each))
    return sorted(kept, key=lambda each: (each.key or "", each.value))


def _unless_locked(finding: Finding, plan: Plan) -> Finding:
    locked = finding.key and plan.policy.managed.forbids(finding.key)
    return Finding(None, finding.value, locked) if locked else finding


class _Paths:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._patterns = Patterns(plan.policy.paths, ())

    def finding(self, attempt: Attempt) -> Finding | None:
        found = resolve(attempt.target)
        writes = attempt.need in ("write", "create", "entry")
        reason = "the command tried to " + ("write it" if writes else "read it")
        asked = found.path
        if attempt.need == "entry":
            folder, name = os.path.split(attempt.target.rstrip("/"))
            asked = os.path.join(resolve(folder).path, name)
        if attempt.need == "entry" or (attempt.need == "create" and not found.exists):
            found = resolve(os.path.dirname(asked))
            reason = f"the command tried to make or remove {os.path.basename(asked)} there"
        access = self._plan.rules.verdict(asked).access
        if not found.exists or access is Access.WRITE or (access is Access.READ and not writes):
            return None
        if enclosing(found.path, _ROUTINE) or not os.access(
            found.path, os.W_OK if writes else os.R_OK
        ):
            return None  # it would fail outside too
        if objection := self._objection(asked, found, writes):
            return Finding(None, asked, objection)
        if stat.S_ISSOCK(found.mode):
            return Finding("filesystem.sockets", found.path, "the command tried to use it")
        if devices.is_device(found):
            return Finding("filesystem.devices", found.path, "the command tried to use it")
        named = os.path.normpath(attempt.target)
        if found.links and asked == found.path and resolve(named).path == found.path:
            reason += f", through the link {found.links[0].path}"
            if not self._plan.untrusted.planted(found) and _literal(named):
                return Finding(_WRITE if writes else _READ, named, reason)
        return Finding(_WRITE if writes else _READ, found.path, reason)

    def _objection(self, asked: str, found: Resolved, writes: bool) -> str | None:
        plan, places = self._plan, (asked, *(link.path for link in found.links))
        templates = plan.policy.conventions.template_endings
        rules: list[Rule | PathRule] = []
        for path in places:
            rules += (
                rule
                for rule, match in self._patterns.entering(path)[0]
                if not (rule.kind is Kind.SECRET and match.endswith(templates))
            )
            rules += self._anchored(path)
            for step in lineage(path):
                rules += plan.rules.at.get(step, {}).values()
        # The plan masks every socket of the host that is not granted, and that is no denial.
        written = {rule.origin for rule in plan.policy.paths}
        origins = {
            rule.kind: rule.origin
            for rule in rules
            if rule.origin in written or not (isinstance(rule, Rule) and stat.S_ISSOCK(rule.mode))
        }
        if Kind.SECRET in origins:
            return "a built-in secret"
        if Kind.DENY in origins:
            return f"denied: {origins[Kind.DENY]}"
        protection = origins.get(Kind.PROTECT) or origins.get(Kind.GUARD)
        if protection and (writes or os.path.dirname(asked) == plan.home):
            return f"protected: {protection}"
        grant = plan.rules.verdict(found.path).grant
        if writes and grant and grant.kind in (Kind.SYSTEM, Kind.TOOL):
            return "part of the system or of a toolchain"
        if any(within(place, found.path) for place in (plan.home, *FRESH)):
            return f"it would take all of {found.path}"
        if (
            found.folder
            and any(
                within(rule.path, found.path) and rule.mode for rule in plan.rules.of(Kind.SECRET)
            )
            and not within(found.path, plan.workspace)
        ):
            return f"{found.path} holds built-in secrets"
        if not _literal(found.path):
            return "a profile cannot hold its name"
        return devices.socket_warning(found.path) if stat.S_ISSOCK(found.mode) else None

    def _anchored(self, path: str) -> Iterator[PathRule]:
        """The patterns with a base that match the path, or a folder above it."""
        states, folder = self._patterns.starting_at("/"), ""
        for name in path.split("/")[1:]:
            ended, states = self._patterns.step(states, folder, name)
            yield from ended
            folder = f"{folder}/{name}"
            states |= self._patterns.starting_at(folder)


def _literal(path: str) -> bool:
    return path.isprintable() and "*" not in path


def _hosts(plan: Plan, attempts: list[Attempt], events: Iterable[Event]) -> Iterator[Finding]:
    judge = Judge(plan.policy.allow, plan.policy.deny, dial.is_local)
    own = {PROXY_PORT, *(a.port for a in attempts if a.need == "bind")}
    asked = {
        (event.host, event.port or 0): event.reason
        for event in events
        if isinstance(event, Decided) and event.decision == DENY
    }
    listening = _listening()
    for need, address, port in attempts:
        # Without a route to the gateway, these leave nothing in the log.
        local = address in LOCALHOST
        if need == "tcp" and not (local and (port in own or port not in listening)):
            asked.setdefault((address, port), "")
    for (name, port), reason in asked.items():
        with suppress(ValueError):
            host = parse_host(name)
            target = join_port(host, port) if port else str(host)
            decision = judge.host(host, port or 443)
            scope = Scope.PUBLIC if isinstance(host, str) else scope_of(host)
            if decision.reason != UNLISTED:
                if reason or not decision.allowed:
                    yield Finding(None, target, reason or decision.reason)
            elif str(host) in LOCALHOST and port:
                yield Finding("network.forward", str(port), "the command tried to connect")
            elif scope not in (Scope.PUBLIC, Scope.PRIVATE):
                yield Finding(None, target, scope.value)
            elif not port:
                yield Finding("network.allow", target, "the command looked it up; port unknown")
            elif reason or not target.startswith(("198.18.", "198.19.")):  # the stub's stand-ins
                yield Finding("network.allow", target, "the command tried to connect")


def _listening() -> set[int]:
    rows: list[list[str]] = []
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            rows += map(str.split, file)
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}


def as_yaml(findings: list[Finding], home: str) -> Iterator[str]:
    yield "version: 1"
    last = ["", ""]
    for key, value, reason in (each for each in findings if each.key):
        names = str(key).split(".")
        yield from [f"{names[0]}:"] * (names[0] != last[0]) + [f"  {names[1]}:"] * (names != last)
        last = names
        text = f"~{value.removeprefix(home)}" if within(value, home) else value
        quoted = json.dumps(text.replace("${", "$${"), ensure_ascii=False)
        yield f"    - {quoted}  # {printable(reason)}"
    for _, value, reason in (each for each in findings if not each.key):
        yield printable(f"# Not proposed: {value} ({reason})")
