"""A graph with each agent's job and plan, and the analysis that must pass before one starts."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from stockade.errors import StockadeError
from stockade.graph.check import properties, report, setups, sharing
from stockade.graph.check.document import Graph
from stockade.graph.check.fleets import Expansion
from stockade.graph.check.flow import Analysis, Exposure
from stockade.graph.check.jobs import INPUTS, ORIGIN, OUTPUT, Loader
from stockade.graph.check.properties import Property, Reason
from stockade.host.facts import HostFacts
from stockade.plan.access import Access
from stockade.plan.model import Mount, Plan, Type
from stockade.policy.model import Origin, Setting
from stockade.run.session import Request, Run
from stockade.state.audit import AuditLog
from stockade.state.folder import digest
from stockade.state.runs import Record

HAND_OFF = "hand-off"  # in an agent's run folder, which no other agent can be granted
_MOUNTS = (
    Mount(Type.BIND, INPUTS, ORIGIN, f"{HAND_OFF}/inputs"),
    Mount(Type.BIND, os.path.dirname(OUTPUT), ORIGIN, f"{HAND_OFF}/output", writable=True),
)


def require_pass(analysis: Analysis) -> None:
    if faults := analysis.faults():
        hint = "\n".join(report.failure(analysis, faults[0]))
        if faults[1:]:
            hint += f"\nfor the other {len(faults) - 1}: stockade graph check"
        raise StockadeError("the graph breaks the Rule of Two", hint=hint)


class Compiled:
    """A graph with each agent's job, and the analysis of their plans."""

    def __init__(
        self,
        graph: Graph,
        host: HostFacts,
        project_profile: bool,
        ask: bool = True,
        matches: Mapping[str, list[str]] = {},
        loader: Callable[[HostFacts, bool, bool], Loader] = Loader,
    ) -> None:
        self.host, self.places, self.state = host, host.places, host.state
        self._warnings: dict[str, dict[str, None]] = {}
        expansion = Expansion(host, matches, lambda text: self._warn(text, self.places.workspace))
        self.graph, self.matches = expansion.of(graph), expansion.matches
        self.jobs = loader(host, project_profile, ask).jobs(self.graph)
        self._judged = self.graph.with_setups()
        self._setups = {a.setup_name: name for name, a in self.graph.agents.items() if a.setup}
        self._writable: set[str] = set()
        self._exposures: dict[str, Exposure] = {}
        # Each plan costs a walk of the workspace, so agents with the same rules share one.
        keys = {name: self._rules_of(name) for name in self.jobs}
        uses, plans = Counter(keys.values()), dict[str, Plan]()
        for name, key in keys.items():
            plan = plans.get(key) or self._run(name).plan
            if uses[key] > 1:
                plans[key] = plan
            self._exposures[name] = self._exposure(name, plan)
        self.analysis = Analysis(self._judged, self._exposures)

    def _warn(self, text: str, workspace: str) -> None:
        self._warnings.setdefault(text.replace(workspace, "\0"), {})[text] = None

    @property
    def warnings(self) -> list[str]:
        """Those that differ only in the agent's workspace are said once."""
        alike = (list(texts) for texts in self._warnings.values())
        return [first + f" (and {len(rest)} more like it)" * bool(rest) for first, *rest in alike]

    def _rules_of(self, name: str) -> str:
        policy, argv, places, _ = self.jobs[name]
        variables = {**policy.env_templates, "STOCKADE_ITEM": Setting("", ORIGIN)}
        mode = Setting(policy.workspace.value, ORIGIN)
        same = policy._replace(workspace=mode, env_templates=variables)
        return digest(repr((same, argv[0], places)))

    def _run(self, name: str, earlier: Record | None = None) -> Run:
        """It asks no registry, so it reaches no host that was not checked."""
        policy, argv, places, _ = self.jobs[name]
        request = Request(policy, argv, resume=earlier, finds_downloads=False)
        if name not in self._setups:
            request = request._replace(mounts=_MOUNTS)
        if self._shares_home(name):
            request = request._replace(home=f"{HAND_OFF}/home/home")
        run = Run(request, self.host._replace(places=places))
        for warning in run.plan.warnings:
            self._warn(warning, places.workspace)
        self._writable.update(mount.target for mount in run.plan.mounts if mount.direct)
        return run

    def _shares_home(self, name: str) -> bool:
        """A temporary home must last from the setup's sandbox to its agent's."""
        agent = self.graph.agents[self._setups.get(name, name)]
        return bool(agent.setup) and self.jobs[name].policy.home.value == "temporary"

    def _exposure(self, name: str, plan: Plan) -> Exposure:
        policy, public = self.jobs[name].policy, self.graph.public
        reach = sharing.reach(plan, policy)
        if self._shares_home(name):
            access = Access.WRITE if name in self._setups else Access.READ
            reach.others[f"the home of {self._setups.get(name, name)}"] = access
        if name in self._setups:
            named = self.jobs[name].named_hosts
            return Exposure(tuple(setups.reasons(plan, policy, named, public=public)), reach)
        reasons = list(properties.of(plan, policy, public=public))
        if origin := self.graph.agents[name].untrusted:
            remedy = "keep other people's text from it, and remove 'untrusted: true'"
            reasons.insert(0, Reason(Property.UNTRUSTED, "is marked untrusted", origin, remedy))
        return Exposure(tuple(reasons), reach)

    def add_download_hosts(self, log: AuditLog) -> None:
        """Ask the agents' registries. The analysis must pass again before any agent starts."""
        if not any(job.policy.registries for job in self.jobs.values()):
            return
        from stockade.run import downloads

        self.state.writable.add(self._writable)
        for name, job in self.jobs.items():
            if job.policy.registries:
                plan = self._run(name).plan
                self.jobs[name] = job._replace(policy=downloads.allowed(plan, self.state, log))
                found = self._exposure(name, plan)
                reasons = dict.fromkeys((*self._exposures[name].reasons, *found.reasons))
                self._exposures[name] = found._replace(reasons=tuple(reasons))
        self.analysis = Analysis(self._judged, self._exposures)

    def remember(self, finished: Iterable[tuple[str, Property]], run: str) -> None:
        """A kept result carries what its agent had then, whatever the file says now."""
        for name, kind in finished:
            if not self.analysis.own(name, kind):
                reason = Reason(kind, "had it when it ran", Origin(f"run {run}"), "start a new run")
                known = self._exposures[name]
                self._exposures[name] = known._replace(reasons=(*known.reasons, reason))
        self.analysis = Analysis(self._judged, self._exposures)

    def run_for_launch(self, name: str, earlier: Record | None = None) -> Run:
        """Earlier agents have changed the files, so a grant may match more than was checked.

        `earlier` is the run of its setup, which it goes on with.
        """
        # A launch runs no program from where a sandbox can write, nor from where one soon will.
        self.state.writable.add(self._writable)
        run = self._run(name, earlier)
        if (exposure := self._exposure(name, run.plan)) != self._exposures[name]:
            exposures = self._exposures | {name: exposure}
            require_pass(analysis := Analysis(self._judged, exposures))
            self._exposures, self.analysis = exposures, analysis
        return run
