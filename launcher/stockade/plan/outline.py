"""A plan in brief: what the sandbox can write, read and reach, and what is hidden from it.

The sandbox is shown this too. So it names no source of a credential, and no path of a URL.
"""

from collections.abc import Iterable
from os.path import realpath

from stockade.fs.paths import enclosing
from stockade.plan.access import GRANTS, Access
from stockade.plan.model import Mount, Plan, Type
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import HostRule, Kind, Policy
from stockade.typed import NamedTuple


class Files(NamedTuple):
    """Paths, each with all below it that no other list names."""

    write: list[str]
    held: list[str]  # writable, with the changes held for review
    protected: list[str]  # read-only, inside something writable
    read: list[str]
    tools: list[str]
    system: list[str]
    hidden: list[str]
    stand_ins: list[str]


def stand_in(plan: Plan, mount: Mount) -> str | None:
    """The file whose content a mount shows in place of a hidden one."""
    for path, (file, origin) in plan.policy.stand_ins.items() if mount.type is Type.FILE else ():
        if mount.origin == origin and mount.target == realpath(path):
            return file
    return None


def files(plan: Plan) -> Files:
    found = Files([], [], [], [], [], [], [], [])
    for mount in plan.mounts:
        if mount.buried or mount.type is Type.LINK or mount.target.startswith("/run/stockade/"):
            continue
        access, _, grant = plan.rules.verdict(path := mount.target)
        kind = grant.kind if grant else None
        if stand_in(plan, mount):
            found.stand_ins.append(path)
        elif access is Access.HIDDEN and kind in GRANTS:
            found.hidden.append(path)
        elif mount.type is Type.DEVICE:
            (found.write if mount.writable else found.read).append(path)
        elif access is Access.WRITE and mount.type is not Type.FILE:
            (found.held if mount.type is Type.OVERLAY else found.write).append(path)
        elif access.visible and kind is Kind.WRITE:
            found.protected.append(path)
        elif access.visible and mount.of_host:
            lists = {Kind.SYSTEM: found.system, Kind.TOOL: found.tools}
            lists.get(kind or Kind.READ, found.read).append(path)
    return found._replace(write=_tops(found.write, found.protected), read=_tops(found.read, ()))


def _tops(paths: list[str], breaks: Iterable[str]) -> list[str]:
    """Without those that the one above already stands for."""
    own, listed = set(paths), {*paths, *breaks}
    return [p for p in paths if enclosing(p.rpartition("/")[0] or "/", listed) not in own]


def _name(rule: HostRule, usual: tuple[int, ...]) -> str:
    whole = str(rule._replace(methods=(), paths=(), inspect=True))
    return whole.rpartition(":")[0] if rule.ports == usual else whole


def hosts(policy: Policy) -> list[str]:
    rules = [rule for rule in policy.allow if rule.host not in LOCALHOST]
    whole = {_name(rule, (443, 80)) for rule in rules if not rule.narrow}
    names = dict.fromkeys(_name(rule, (443, 80)) for rule in rules)
    over_ssh = {f"{_name(r.host, (22,))} (git over SSH)": 0 for r in policy.gateway.git if r.ssh}
    return [*(name + " (some requests)" * (name not in whole) for name in names), *over_ssh]


def denied_hosts(policy: Policy) -> list[str]:
    return list(dict.fromkeys(_name(r, ()) + " (some requests)" * r.narrow for r in policy.deny))


def forwarded(policy: Policy) -> list[str]:
    return list(dict.fromkeys(str(r.ports[0]) for r in policy.allow if r.host in LOCALHOST))
