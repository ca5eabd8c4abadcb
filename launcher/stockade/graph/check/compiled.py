"""A graph with each agent's policy. Files are read here, once, before any agent can change them."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.graph.check import properties, sharing
from stockade.graph.check.document import Agent, Graph
from stockade.graph.check.flow import Analysis, Exposure
from stockade.graph.check.properties import PROGRAM, Property, Reason
from stockade.host import profiles
from stockade.host.facts import HostFacts
from stockade.plan.model import Mount, Plan, Type
from stockade.policy import layers
from stockade.policy.document import Node
from stockade.policy.model import Kind, Origin, PathRule, Policy, Setting
from stockade.policy.sources import is_builtin
from stockade.run.session import Request, Run
from stockade.state.audit import AuditLog

MAX_SIZE = 8 * 1024 * 1024  # each agent has a copy of its own of every profile that it uses
INPUTS = "/run/stockade/inputs"
OUTPUT = "/run/stockade/output/result.json"
ORIGIN = Origin("the graph")
_OWN_HOME = Node({"home": (("temporary", 0), 0)}, ORIGIN, "")
_VARIABLES = {
    "STOCKADE_INPUTS": Setting(INPUTS, ORIGIN),
    "STOCKADE_OUTPUT": Setting(OUTPUT, ORIGIN),
}
HAND_OFF = "hand-off"  # in an agent's run folder, which no other agent can be granted
_MOUNTS = (
    Mount(Type.BIND, INPUTS, ORIGIN, f"{HAND_OFF}/inputs"),
    Mount(Type.BIND, os.path.dirname(OUTPUT), ORIGIN, f"{HAND_OFF}/output", writable=True),
)


class Job(NamedTuple):
    """What one agent runs, and under which policy."""

    policy: Policy
    argv: tuple[str, ...]


class Compiled:
    """A graph with each agent's job, and the analysis of their plans."""

    def __init__(
        self, graph: Graph, host: HostFacts, project_profile: bool, ask: bool = True
    ) -> None:
        self._ask = ask
        self.graph, self.host, self.places, self.state = graph, host, host.places, host.state
        jobs, size = {}, 0
        for name, agent in graph.agents.items():
            jobs[name] = self._job(agent, project_profile)
            if (size := size + jobs[name].policy.size) > MAX_SIZE:
                message = f"the agents' profiles hold more than {MAX_SIZE >> 20} MiB together"
                raise StockadeError(message, where=agent.origin, hint="use fewer or smaller ones")
        kept = tuple(dict.fromkeys(self._common_rules(jobs)))
        self.jobs = {
            name: Job(policy._replace(paths=(*policy.paths, *kept)), argv)
            for name, (policy, argv) in jobs.items()
        }
        self.warnings: dict[str, None] = {}
        self._writable: set[str] = set()
        self._exposures = {name: self._exposure(name, plan) for name, plan in self._plans()}
        self.analysis = Analysis(graph, self._exposures)

    def _job(self, agent: Agent, project_profile: bool) -> Job:
        request = layers.Request(
            (_OWN_HOME, *agent.profiles), (), project_profile, agent.argv[0], self._ask
        )
        policy = profiles.load(request, self.places, self.state, personal=False)
        argv = agent.argv
        if program := self._lone_program(agent, policy):
            path = os.path.realpath(program)
            runnable = os.path.isfile(path) and os.access(path, os.X_OK)
            if runnable and within(path, self.places.workspace) and "*" not in path:
                # As a layer, so that it is held to the same ceiling as any other grant.
                grant = layers.Flag(PROGRAM.source, ("filesystem", "read"), path)
                policy = profiles.load(
                    request._replace(flags=[grant]), self.places, self.state, personal=False
                )
                argv = (path, *argv[1:])
        return Job(policy._replace(env_templates=policy.env_templates | _VARIABLES), argv)

    def _lone_program(self, agent: Agent, policy: Policy) -> str | None:
        """`./ask` is granted alone, or an agent without a workspace could not be a script."""
        path = os.path.normpath(os.path.join(self.places.start, agent.argv[0]))
        lone = policy.workspace.value == "none" and "/" in agent.argv[0]
        return path if lone and within(path, self.places.workspace) else None

    def _common_rules(self, jobs: dict[str, Job]) -> Iterator[PathRule]:
        """No agent may read another's credentials, or rewrite what the next run reads again."""
        files = {self.graph.path}
        for name, (policy, _) in jobs.items():
            agent = self.graph.agents[name]
            files.update(path for path in policy.files if not is_builtin(path))
            files.update(setting.value for setting in policy.gateway.ca)
            if policy.audit:  # an agent chooses what its log says, so that would be a hand-off
                yield PathRule(Kind.DENY, policy.audit.value, (), policy.audit.origin)
            if agent.output:
                files.add(agent.output.path)
            if program := self._lone_program(agent, policy):
                files.add(program)  # even if it is absent, or another agent could supply it
            for each in policy.gateway.credentials:
                if each.source.kind == "file":
                    yield PathRule(Kind.DENY, each.source.words[0], (), ORIGIN)
        yield from (PathRule(Kind.PROTECT, path, (), ORIGIN) for path in sorted(files))

    def _plans(self) -> Iterator[tuple[str, Plan]]:
        """Each plan costs a walk of the workspace, so agents with the same rules share one."""
        known: dict[str, Plan] = {}
        for name, (policy, argv) in self.jobs.items():
            mode = Setting(policy.workspace.value, ORIGIN)
            if (key := repr((policy._replace(workspace=mode), argv[0]))) not in known:
                known[key] = self._run(name).plan
            yield name, known[key]

    def _run(self, name: str) -> Run:
        """It asks no registry, so it reaches no host that was not checked."""
        run = Run(Request(*self.jobs[name], mounts=_MOUNTS, finds_downloads=False), self.host)
        plan = run.plan
        self.warnings |= dict.fromkeys(plan.warnings)
        self._writable.update(mount.target for mount in plan.mounts if mount.direct)
        return run

    def _exposure(self, name: str, plan: Plan) -> Exposure:
        policy = self.jobs[name].policy
        reasons = list(properties.of(plan, policy, public=self.graph.public))
        if origin := self.graph.agents[name].untrusted:
            remedy = "keep other people's text from it, and remove 'untrusted: true'"
            reasons.insert(0, Reason(Property.UNTRUSTED, "is marked untrusted", origin, remedy))
        return Exposure(tuple(reasons), sharing.reach(plan, policy))

    def add_download_hosts(self, log: AuditLog) -> None:
        """Ask the agents' registries. The analysis must pass again before any agent starts."""
        if not any(policy.registries for policy, _ in self.jobs.values()):
            return
        from stockade.run import downloads

        self.state.writable.add(self._writable)
        for name, (policy, argv) in self.jobs.items():
            if policy.registries:
                plan = self._run(name).plan
                self.jobs[name] = Job(downloads.allowed(plan, self.state, log), argv)
                found = self._exposure(name, plan)
                reasons = dict.fromkeys((*self._exposures[name].reasons, *found.reasons))
                self._exposures[name] = found._replace(reasons=tuple(reasons))
        self.analysis = Analysis(self.graph, self._exposures)

    def remember(self, finished: Iterable[tuple[str, Property]], run: str) -> None:
        """A kept result carries what its agent had then, whatever the file says now."""
        for name, kind in finished:
            if not self.analysis.own(name, kind):
                reason = Reason(kind, "had it when it ran", Origin(f"run {run}"), "start a new run")
                known = self._exposures[name]
                self._exposures[name] = known._replace(reasons=(*known.reasons, reason))
        self.analysis = Analysis(self.graph, self._exposures)

    def run_for_launch(self, name: str) -> tuple[Run, Analysis]:
        """Earlier agents have changed the files, so a grant may match more than was checked.

        The run may be executed only if the analysis that comes with it passes.
        """
        # A launch runs no program from where a sandbox can write, nor from where one soon will.
        self.state.writable.add(self._writable)
        run = self._run(name)
        if (exposure := self._exposure(name, run.plan)) == self._exposures[name]:
            return run, self.analysis
        exposures = self._exposures | {name: exposure}
        if not (analysis := Analysis(self.graph, exposures)).failing:
            self._exposures, self.analysis = exposures, analysis
        return run, analysis
