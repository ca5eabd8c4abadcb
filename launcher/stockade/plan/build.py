"""Puts a Plan together."""

import os
import re
import stat
from collections.abc import Iterable, Iterator

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.host.facts import HostFacts
from stockade.host.locations import project_key
from stockade.plan import checkouts, etc, mounts, network, own, seccomp, watch
from stockade.plan.access import Access, Rules
from stockade.plan.copies import Copies
from stockade.plan.environment import Environment
from stockade.plan.expand import Expansion
from stockade.plan.gitfiles import GitFiles
from stockade.plan.model import Mount, Plan, Type
from stockade.plan.repos import Repositories
from stockade.plan.rules import CLOSED, Resolver
from stockade.policy.model import Kind, Origin, Policy
from stockade.state.folder import State, digest
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.host.git_programs import Signer, SshClient


def build(
    policy: Policy,
    host: HostFacts,
    *,
    command: str = "",
    run: str = "",
    audit: str | None = None,
    report: str | None = None,
    more: Iterable[Mount] = (),
    uses_git: bool = True,
    home_store: str | None = None,
) -> Plan:
    """`audit` and `report` are files to protect, and `more` are mounts of the run's own folders."""
    places, state = host.places, host.state
    mode = policy.workspace.value
    start = places.home if mode == "none" else places.start
    search_path = Environment(policy, (), {}).variables(host.environ).get("PATH")

    resolver = Resolver(policy, host)
    rules = resolver.rules
    repositories = Repositories(resolver)
    git = GitFiles(resolver, repositories)
    resolver.add_grants()
    reviewed = [places.workspace, *repositories.grant_metadata()] if mode != "none" else []
    resolver.add_devices()
    agents = None
    if policy.agents:
        from stockade.plan.agents import AgentFiles

        agents = AgentFiles(resolver)
    resolver.add_tools(search_path or os.defpath, command, agents.show if agents else None)
    resolver.add_restrictions()
    git.settings.show_named_paths()
    if audit:
        resolver.restrict(Kind.PROTECT, audit, Origin("the audit log"))
    if report:
        resolver.restrict(Kind.PROTECT, report, Origin("the report"))
    expansion = Expansion(resolver)
    found = expansion.apply(repositories)
    repositories.protect()
    resolver.guard_link_targets()
    checkouts.free(resolver, repositories)
    if host.uid == 0:
        resolver.hide_closed_system_folders()
    _check(resolver, start)

    copies = Copies(resolver, repositories)
    hidden = [path for path in rules.at if rules.verdict(path).access is Access.HIDDEN]
    tracked = repositories.tracked(hidden)
    net, files, variables = network.build(resolver)
    programs: tuple[Signer | None, SshClient | None] = (None, None)
    if policy.gateway.git or policy.gateway.signing.value:
        from stockade.plan import gitservices

        programs, helpers, for_git = gitservices.build(resolver, git.settings)
        files, variables = [*files, *helpers], variables | for_git
    tier, filters = None, seccomp.filters(policy.seccomp.value, state)
    if policy.isolation.value != "namespaces":
        from stockade.plan import tiers

        tier, filters, for_guest = tiers.build(resolver)
        files = [*files, *for_guest]
    extra = [
        *git.private(run),
        *git.scrubbed(),
        *copies.mounts(tracked),
        *git.own([*(path for path in hidden if within(path, places.workspace)), *copies.ignored]),
        *etc.account(places.home, rules),
        *files,
        *_generated(policy, rules),
        *(device for device in resolver.devices if not _denied(rules, device)),
    ]
    if policy.stand_ins:
        from stockade.plan import stand_ins

        extra += stand_ins.mounts(resolver, extra)
    store = home_store or _home_store(policy.home.value, places.workspace, state)
    tree = mounts.arrange(
        resolver, extra, store, reviewed if mode == "review" else (), copies.lifted
    )
    copies.describe(tree)
    if limit := policy.limits.get("tmp"):
        tree = mounts.sized(tree, limit)
    variables |= agents.variables if agents else {}
    given = {"HOME": places.home, "PWD": start, "STOCKADE_RUN": run, **variables}
    given |= git.settings.variables()
    if rules.verdict("/tmp").access is Access.READ:
        given["TMPDIR"] = "/var/tmp"
    environment = Environment(policy, resolver.toolchains, given)
    environment.refuse_misspelled_denials(host.environ)
    return Plan(
        policy=policy,
        rules=rules,
        mounts=(*tree, *more),
        workspace=places.workspace,
        start=start,
        home=places.home,
        home_store=store,
        environment=environment,
        filters=filters,
        tier=tier,
        network=net,
        watch=watch.build(
            resolver,
            expansion.written,
            found,
            repositories,
            tree,
            tracked if uses_git else {},
        ),
        interpreter=own.interpreter(),
        untrusted=resolver.untrusted,
        warnings=tuple(w for w in dict.fromkeys(resolver.warnings) if w not in policy.managed.idle),
        agent_files=tuple(agents.copies()) if agents else (),
        left_out=tuple(dict.fromkeys(agents.left_out)) if agents else (),
        git_left_out=tuple((key, *rest) for key, rest in git.settings.left_out.items()),
        missing_folders=tuple(resolver.missing_folders),
        tool_files=tuple(resolver.tool_files.items()),
        git=programs,
        unmatched=frozenset(resolver.unmatched),
    )


def _check(resolver: Resolver, start: str) -> None:
    needed = {own.interpreter(): "which runs the gate"}
    if resolver.policy.workspace.value != "none":
        needed[start] = "where the command would start"
    for path, why in needed.items():
        access, rule, _ = resolver.rules.verdict(path)
        if access.visible or not rule:
            continue
        if rule.origin == CLOSED:
            hint = "run as the user who owns it: root has no power over others' files inside"
            raise StockadeError(f"{rule.path} is closed to the sandbox", hint=hint)
        hint = "narrow the rule; to hide the whole workspace, use 'workspace: none'"
        raise StockadeError(f"this rule hides {path}, {why}", where=rule.origin, hint=hint)
    if os.getuid() == 0 and resolver.rules.verdict(start).access is Access.WRITE:
        status = os.stat(start)
        if status.st_uid != 0 and not status.st_mode & stat.S_IWOTH:
            resolver.warnings.append(f"{start} is another user's, so root cannot write it inside")
    if resolver.policy.seccomp.value.user_namespaces:
        from stockade.linux import apparmor

        if apparmor.prevents_nesting(resolver.untrusted.program("bwrap")):
            resolver.warnings.append(
                "no sandbox can start inside this one: AppArmor's profile for bubblewrap "
                "(bwrap-userns-restrict) leaves it no capabilities"
            )


def _generated(policy: Policy, rules: Rules) -> Iterator[Mount]:
    for path, (text, origin) in policy.generated.items():
        if not rules.verdict(os.path.dirname(path)).access.visible:
            yield Mount(Type.FILE, path, origin, folder=False, content=text.encode())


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
