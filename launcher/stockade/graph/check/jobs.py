"""What each agent runs, where, and under which policy. Profiles are read before any starts."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.graph.check import setups
from stockade.graph.check.document import Agent, Graph, Setup
from stockade.graph.check.properties import PROGRAM
from stockade.host import profiles, trust
from stockade.host.facts import HostFacts
from stockade.policy import layers
from stockade.policy.document import Node
from stockade.policy.model import HostRule, Kind, Origin, PathRule, Places, Policy, Setting
from stockade.policy.sources import is_builtin
from stockade.state.folder import digest

MAX_SIZE = 8 * 1024 * 1024  # each entry has a copy of its own of every profile that it uses
INPUTS = "/run/stockade/inputs"
OUTPUT = "/run/stockade/output/result.json"
ORIGIN = Origin("the graph")
_OWN_HOME = Node({"home": (("temporary", 0), 0)}, ORIGIN, "")
_VARIABLES = {
    "STOCKADE_INPUTS": Setting(INPUTS, ORIGIN),
    "STOCKADE_OUTPUT": Setting(OUTPUT, ORIGIN),
}


class Job(NamedTuple):
    """One command of an agent's."""

    policy: Policy
    argv: tuple[str, ...]
    places: Places
    named_hosts: tuple[HostRule, ...] = ()  # of a setup: those that it has beside its registries


class Loader:
    """Reads the policies of one graph's agents."""

    def __init__(self, host: HostFacts, project_profile: bool, ask: bool) -> None:
        self._host, self._project_profile, self._ask = host, project_profile, ask
        self._programs: set[str] = set()

    def jobs(self, graph: Graph) -> dict[str, Job]:
        """By the name of each agent, and of each setup."""
        jobs, size = {}, 0
        for members in graph.by_entry().values():
            known: dict[Setting[str] | None, Job] = {}
            known_setups: dict[Setting[str] | None, Job] = {}
            for agent in members:
                job = known[agent.folder] = known.get(agent.folder) or self._job(agent)
                jobs[agent.name] = _with_item(job, agent.item)
                if agent.setup:
                    first = known_setups.get(agent.folder) or self._setup(agent.setup, job)
                    known_setups[agent.folder] = first
                    jobs[agent.setup_name] = _with_item(first, agent.item)
            if (size := size + max(job.policy.size for job in known.values())) > MAX_SIZE:
                message = f"the agents' profiles hold more than {MAX_SIZE >> 20} MiB together"
                raise StockadeError(message, where=agent.origin, hint="use fewer or smaller ones")
        kept = tuple(dict.fromkeys(self._common_rules(graph, jobs)))
        return {
            name: job._replace(policy=job.policy._replace(paths=(*job.policy.paths, *kept)))
            for name, job in jobs.items()
        }

    def _job(self, agent: Agent) -> Job:
        places = self._host.places
        if agent.folder and (folder := agent.folder.value) != places.workspace:
            places = places._replace(workspace=folder, start=folder, typed=folder)
        job = self._command(agent.argv, (_OWN_HOME, *agent.profiles), places)
        variables = job.policy.env_templates | _VARIABLES
        return job._replace(policy=job.policy._replace(env_templates=variables))

    def _setup(self, setup: Setup, agent: Job) -> Job:
        places, first = agent.places, setups.first_layer(agent.policy, setup.origin)
        job = self._command(setup.argv, (first, *setup.profiles), places)
        usual = self._load(self._request("", (first,), places), places)
        policy = setups.confined(job.policy, usual, agent.policy, setup.origin)
        # The layers alone, before registries add their hosts. Their files have just been vetted.
        request = self._request(setup.argv[0], (first, *setup.profiles), places)
        own = profiles.own_file(places)
        written, _ = layers.merge(request, places, self._host.state, lambda _: None, own)
        return job._replace(policy=policy, named_hosts=written.allow)

    def _request(self, program: str, named: tuple[Node, ...], places: Places) -> layers.Request:
        around = self._around(places)
        return layers.Request(named, (), self._project_profile, program, self._ask, around)

    def _command(self, argv: tuple[str, ...], named: tuple[Node, ...], places: Places) -> Job:
        request = self._request(argv[0], named, places)
        policy = self._load(request, places)
        if program := self._lone_program(argv[0], policy, places):
            self._programs.add(program)  # even if it is absent, or another agent could supply it
            path = os.path.realpath(program)
            runnable = os.path.isfile(path) and os.access(path, os.X_OK)
            if runnable and within(path, self._host.places.workspace) and "*" not in path:
                # As a layer, so that it is held to the same ceiling as any other grant.
                grant = layers.Flag(PROGRAM.source, ("filesystem", "read"), path)
                policy = self._load(request._replace(flags=[grant]), places)
                argv = (path, *argv[1:])
        return Job(policy, argv, places)

    def _load(self, request: layers.Request, places: Places) -> Policy:
        return profiles.load(request, places, self._host.state, personal=False)

    def _around(self, places: Places) -> list[layers.Around]:
        """With `in`, what the graph's own workspace denies is still denied."""
        outer = self._host.places
        if places.workspace == outer.workspace:
            return []

        def vet(files: dict[str, bytes]) -> None:
            digests = {path: digest(content) for path, content in files.items()}
            trust.require(self._host.state, outer.workspace, digests)

        file = f"{outer.workspace}/{layers.PROJECT_PROFILE}"
        if self._project_profile and not (outer.typed or os.path.lexists(file)):
            trust.refuse_shadowing(self._host.state, outer.workspace)
        own = layers.Around(outer.workspace, profiles.own_file(outer))
        project = layers.Around(outer.workspace, file, vet)
        return [own, project] if self._project_profile else [own]

    def _lone_program(self, program: str, policy: Policy, places: Places) -> str | None:
        """`./ask` is granted alone, or an agent without the graph's workspace could not be one."""
        outer = self._host.places
        path = os.path.normpath(os.path.join(outer.start, program))
        lone = policy.workspace.value == "none" or places.workspace != outer.workspace
        return path if lone and "/" in program and within(path, outer.workspace) else None

    def _common_rules(self, graph: Graph, jobs: Mapping[str, Job]) -> Iterator[PathRule]:
        """No agent may read another's credentials, or rewrite what the next run reads again."""
        files = {graph.path, *self._programs}
        files.update(agent.output.path for agent in graph.agents.values() if agent.output)
        for policy, *_ in jobs.values():
            files.update(path for path in policy.files if not is_builtin(path))
            files.update(setting.value for setting in policy.gateway.ca)
            if policy.audit:  # an agent chooses what its log says, so that would be a hand-off
                yield PathRule(Kind.DENY, policy.audit.value, (), policy.audit.origin)
            for each in policy.gateway.credentials:
                if each.source.kind == "file":
                    yield PathRule(Kind.DENY, each.source.words[0], (), ORIGIN)
        yield from (PathRule(Kind.PROTECT, path, (), ORIGIN) for path in sorted(files))


def _with_item(job: Job, item: str | None) -> Job:
    """The origin has no line, so `${NAME}` in an item stays as it is."""
    if item is None:
        return job
    variables = job.policy.env_templates | {"STOCKADE_ITEM": Setting(item, ORIGIN)}
    return job._replace(policy=job.policy._replace(env_templates=variables))
