"""Describes a plan, or its verdict on one path, host or variable, as plain data."""

import os
import re
import shlex
import stat
from typing import Any

from stockade.diagnose import network, unmatched
from stockade.diagnose.answer import Answer, row
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, lineage
from stockade.plan import outline, stand_ins
from stockade.plan.access import Access
from stockade.plan.model import Mount, Plan, Type
from stockade.policy import digest, hosts
from stockade.policy.model import Kind, Policy, Setting
from stockade.run.new_secrets import NewSecrets
from stockade.sandbox.bubblewrap import binary, bulk
from stockade.state.copies import FILE
from stockade.state.folder import State
from stockade.workspace.protect.guards import Guards

_PATH_REASONS = {
    Access.ABSENT: "nothing grants it",
    Access.PRIVATE: "the host's is not visible; the sandbox has a folder of its own there",
    Access.HIDDEN: "the host's is hidden",
    Access.READ: "readable; writing is prevented",
    Access.WRITE: "readable and writable",
}
_HIDDEN_LATER = (
    "absent: hidden in runs that start after it is made. If you make it during a run, the sandbox "
    "can read it for a moment, and until the end if it is unclear who made it"
)
_VARIABLE_REASONS = {
    "passed": "taken from the launcher's environment, if it is set there",
    "set": "given a value inside",
    "denied": "never set inside",
    "absent": "no rule passes it",
}


def settings(policy: Policy) -> dict[str, Any]:
    def scalar(setting: Setting[Any] | None) -> dict[str, Any] | None:
        return row(*setting) if setting else None

    return {
        "workspace": scalar(policy.workspace),
        "home": scalar(policy.home),
        "isolation": scalar(policy.isolation),
        **{
            f"vm.{name}": row(value or "false", origin)
            for name, (value, origin) in policy.vm.items()
        },
        "seccomp": row(policy.seccomp.value.name, policy.seccomp.origin),
        "limits.time": scalar(policy.time),
        **{f"limits.{name}": scalar(limit) for name, limit in policy.limits.items()},
        "audit": scalar(policy.audit),
        "network.registries": [row(*each) for each in policy.registries],
        "locked": [row(*each) for each in policy.managed.locks.items()],
        **{
            f"filesystem.{kind.value}": [
                row(str(r), r.origin) for r in policy.paths if r.kind is kind
            ]
            for kind in list(Kind)[:7]
        },
        "filesystem.stand_in": [
            row(f"{path}={file}", origin) for path, (file, origin) in policy.stand_ins.items()
        ],
        **network.settings(policy),
        "env.pass": [row(*setting) for setting in policy.env_pass],
        # Names alone: a value may have come from a secret variable.
        "env.set": [row(name, setting.origin) for name, setting in policy.env_templates.items()],
        "env.deny": [row(*setting) for setting in policy.env_deny],
    }


def rows(policy: Policy) -> list[tuple[str, str, str]]:
    """The settings, each as its key, its value and its rule."""
    return [
        (key, str(entry["value"]), entry["rule"])
        for key, entries in settings(policy).items()
        for entry in (entries if isinstance(entries, list) else [entries])
        if entry
    ]


def _access(plan: Plan, mount: Mount) -> str:
    if mount.type in (Type.LINK, Type.DEVICE):
        return str(mount.type.value)
    if mount.type is Type.OVERLAY:
        return "held"
    verdict = plan.rules.verdict(mount.target).access
    return "copy" if mount.type is Type.FILE and verdict is not Access.HIDDEN else verdict.value


def _detected(plan: Plan) -> list[dict[str, Any]]:
    """Protected names that no mount can cover while they are absent."""
    baseline = plan.watch.baseline
    if not any(mount.direct for mount in plan.mounts):
        return []
    absent = {p: rule for p, rule in baseline.literals.items() if p not in baseline.zones}
    return [
        *(row(str(rule), rule.origin) for rule in baseline.patterns),
        *(
            row(p, rule)
            for p, rule in absent.items()
            if baseline.zones[enclosing(p, baseline.zones) or ""]
        ),
    ]


def overview(plan: Plan) -> dict[str, Any]:
    return {
        "workspace": plan.workspace,
        "home": plan.home_store,
        "policy": settings(plan.policy),
        "digest": digest.of(plan.policy),
        "mounts": [
            {"path": mount.target, "access": _access(plan, mount), "rule": str(mount.origin)}
            for mount in plan.mounts
            if not mount.buried
        ],
        "overridden": list(plan.policy.managed.dropped),
        "detected": _detected(plan),
        "unmatched": unmatched.rules(plan),
        "git_left_out": [
            {"value": key, "reason": why, "rule": file} for key, why, file in plan.git_left_out
        ],
        "left_out": list(plan.left_out),
        "warnings": list(plan.warnings),
    }


def _writable_copies(plan: Plan) -> set[str]:
    return {copy.path for copy in plan.watch.baseline.copies if copy.kind != FILE}


def bwrap_arguments(plan: Plan, state: State) -> list[list[str]]:
    """With names in the places of the descriptors that a run passes."""
    found = binary.inspect(plan.untrusted, state)
    large = len(plan.mounts) > binary.LARGE_PLAN
    steps = binary.arguments(
        plan,
        bulk.split(plan.mounts).early if large else plan.mounts,
        found,
        lambda mount: mount.source or "GENERATED",
        ["ALLOWLIST", "REFUSALS"],
    )
    return [[found.path], *steps]


def answer(plan: Plan, subject: str, folder: str) -> Answer:
    if variable := re.fullmatch(r"\$\{?(\w+)\}?", subject):
        verdict, origin = plan.environment.decide(variable[1])
        advice = plan.policy.managed.forbids("env.pass") or f"to pass it: --env {variable[1]}"
        hint = advice if verdict == "absent" else None
        rule = str(origin) if origin else None
        return Answer(subject, "variable", verdict, _VARIABLE_REASONS[verdict], rule, hint)
    path = os.path.join(folder, os.path.expanduser(subject))
    host_like = re.fullmatch(r"localhost|[^./~][^/]*[.:][^/]*|::[^/]*|\w+@[\w.-]+:.+", subject)
    if hosts.split_url(subject) or (host_like and not os.path.lexists(path)):
        return network.answer(plan, subject)
    return _path(plan, subject, path)


def _path(plan: Plan, subject: str, path: str) -> Answer:
    found = resolve(path)
    real = found.path
    mounts = {mount.target: mount for mount in plan.mounts}
    for link in found.links:
        if link.path not in mounts and not plan.rules.verdict(link.path).access.visible:
            real = link.path  # the way there ends at this link
            break
    access, rule, grant = plan.rules.verdict(real)
    if rule and rule.kind in (Kind.DENY, Kind.SECRET):
        access = Access.HIDDEN
    reason, origin = _PATH_REASONS[access], str(rule.origin) if rule else None
    if real in mounts and (shown := outline.stand_in(plan, mounts[real])):
        reason = f"the host's is hidden; {shown} is its read-only stand-in"
        return Answer(subject, "path", Access.HIDDEN.value, reason, str(mounts[real].origin))
    if access.visible and real in mounts and mounts[real].type is Type.FILE:
        access, reason, origin = Access.READ, "a read-only copy", str(mounts[real].origin)
    elif access.visible and grant and grant.kind is Kind.SYSTEM and _root_only(real):
        access, reason, origin = Access.HIDDEN, "not readable by every user", str(grant.origin)
    verdict = access.value
    layer = mounts.get(enclosing(real, mounts) or "")
    guard = Guards(plan.watch.baseline, _roots(plan)).rule_for(real)
    if layer and layer.type is Type.OVERLAY:
        verdict, origin = "held", guard or origin
        reason = "writes are held for review" + " and need 'apply --protected'" * bool(guard)
    elif layer and layer.target in _writable_copies(plan):
        if access is not Access.WRITE:
            verdict = "held"
            reason = "writes go to a private copy; new content needs 'apply --protected'"
    elif layer and layer.direct and guard:
        reason = "protected and absent: making it is not prevented, but it is quarantined at once"
        reason += ", unless it is known to be yours"
        return Answer(subject, "path", "detected", reason, guard, "to prevent it: --review")
    elif layer and layer.of_host and not found.mode and NewSecrets(plan).rule_for(real):
        origin, verdict = NewSecrets(plan).rule_for(real), Access.HIDDEN.value
        reason = _HIDDEN_LATER
    if found.links and real == found.path:
        reason = f"it leads to {real}: {reason}"
    hint, forbids = None, plan.policy.managed.forbids
    if not access.visible and not (rule and rule.kind is Kind.DENY):
        hint = forbids("filesystem.read") or f"to grant it: --read {shlex.quote(real)}"
        if real in mounts and mounts[real].content:  # a .env
            flag = stand_ins.suggestion(os.path.relpath(real, plan.start), plan)
            hint += f"; for made-up values instead: --stand-in {flag}"
    elif rule and rule.kind is Kind.GUARD:
        hint = (
            forbids("filesystem.unprotect")
            or f"to lift the protection, list {rule.path} under filesystem.unprotect"
        )
    return Answer(subject, "path", verdict, reason, origin, hint)


def _roots(plan: Plan) -> list[str]:
    return [m.target for m in plan.mounts if m.writable and m.source == m.target]


def _root_only(path: str) -> bool:
    modes = (resolve(step).mode for step in lineage(path) if step != "/")
    return os.getuid() == 0 and any(mode and not mode & stat.S_IROTH for mode in modes)
