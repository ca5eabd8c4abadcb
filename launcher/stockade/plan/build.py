"""Puts a Plan together."""

import os
import pwd
import re
from collections.abc import Iterator

from stockade.errors import StockadeError
from stockade.paths import within
from stockade.plan import mounts, network, own, seccomp
from stockade.plan.access import Access, Rules
from stockade.plan.environment import Environment
from stockade.plan.gitfiles import GitFiles
from stockade.plan.model import Mount, Plan, Type
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin, Places, Policy
from stockade.state import State, digest
from stockade.workspace.layout import project_key


def build(
    policy: Policy,
    places: Places,
    state: State,
    *,
    command: str = "",
    run: str = "",
    audit: str | None = None,
) -> Plan:
    mode = policy.workspace.value
    start = places.home if mode == "none" else places.start
    search_path = Environment(policy, (), {}).decide("PATH").value

    resolver = Resolver(policy, places, state)
    rules = resolver.rules
    resolver.add_grants()
    resolver.add_devices()
    resolver.add_tools(search_path or os.defpath, command)
    resolver.add_restrictions()
    if audit:
        resolver.restrict(Kind.PROTECT, audit, Origin("the audit log"))
    found = resolver.add_matches()
    if os.getuid() == 0:
        resolver.hide_closed_system_folders()
    _check(rules, start, mode)

    net = network.build(policy, places, rules, resolver.hostile, state)
    git = GitFiles(places, rules, resolver.hostile, state)
    configs = [path for _, path in found.matches if re.search(r"/\.git/config[^/]*$", path)]
    hidden = [
        path
        for path in rules.at
        if within(path, places.workspace) and rules.verdict(path).access is Access.HIDDEN
    ]
    files = [*git.scrubbed(configs), *git.own(hidden), *_account(places.home, rules)]
    files += (*net.files, *(d for d in resolver.devices if not _denied(rules, d)))
    given = {"HOME": places.home, "PWD": start, "STOCKADE_RUN": run, **net.variables}
    store = _home_store(policy.home.value, places.workspace, state)
    return Plan(
        policy=policy,
        rules=rules,
        mounts=mounts.arrange(rules, resolver.links, files, places.workspace, places.home, store),
        workspace=places.workspace,
        start=start,
        home=places.home,
        home_store=store,
        environment=Environment(policy, resolver.toolchains, given),
        filters=seccomp.filters(policy.seccomp.value, state),
        network=net,
        interpreter=own.interpreter(),
        hostile=resolver.hostile,
        warnings=(*resolver.warnings, *net.warnings),
    )


def _check(rules: Rules, start: str, mode: str) -> None:
    verdict = rules.verdict(start)
    if mode != "none" and not verdict.access.visible:
        raise StockadeError(
            f"this rule hides {start}, where the command would start",
            where=verdict.rule and verdict.rule.origin,
            hint="start in another folder, or use 'workspace: none'",
        )
    for rule in rules.of(Kind.PROTECT):
        if not rule.mode and rules.verdict(os.path.dirname(rule.path)).access is Access.WRITE:
            raise StockadeError(
                f"{rule.path} does not exist, so it cannot be kept read-only",
                where=rule.origin,
                hint="create it, or protect the folder that would hold it",
            )


def _denied(rules: Rules, device: Mount) -> bool:
    rule = rules.verdict(device.source).rule
    return rule is not None and rule.kind is Kind.DENY


def _home_store(choice: str, workspace: str, state: State) -> str | None:
    if choice == "temporary":
        return None
    if choice == "project":
        key = project_key(workspace)
        label = re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.basename(key))[:40]
        return state.join("homes", "project", f"{label}-{digest(key)[:24]}", "home")
    return state.join("homes", "shared", choice.removeprefix("shared:"), "home")


def _account(home: str, rules: Rules) -> Iterator[Mount]:
    """A user from a company directory has no name inside, and ssh, git and Node need one."""
    found = os.path.realpath("/etc/passwd")
    if not rules.verdict(found).access.visible:
        return
    with open(found, "rb") as file:
        known = file.read()
    if not re.search(rb"(?m)^[^:\n]*:[^:\n]*:%d:" % os.getuid(), known):
        try:
            name = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            name = "user"
        line = os.fsencode(f"{name}:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
        yield Mount(Type.FILE, found, Origin("the user's name"), folder=False, content=line + known)
