"""What the driver sends a node about one agent, and the policy that each of them makes of it."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.git import config
from stockade.graph.check.document import Agent
from stockade.graph.check.jobs import Job, Loader
from stockade.graph.cluster.bounds import Grant
from stockade.policy import layers
from stockade.policy.document import Node
from stockade.policy.hosts import LOCALHOST
from stockade.policy.model import (
    RESTRICTIONS,
    HostRule,
    Origin,
    PathRule,
    Places,
    Policy,
    Setting,
)
from stockade.policy.sources import is_builtin

ON_RAY = "--ray"
_SETTLED = ("workspace", "isolation")


class Limits(NamedTuple):
    """What the driver's policy takes away. It holds on a node, whatever that node's files say."""

    settled: dict[str, str]
    paths: tuple[PathRule, ...]
    hosts: tuple[HostRule, ...]
    variables: tuple[Setting[str], ...]
    time: Setting[float] | None
    limits: dict[str, Setting[float]]

    @classmethod
    def of(cls, policy: Policy) -> "Limits":
        own = (rule for rule in policy.paths if not is_builtin(rule.origin.source))
        return cls(
            {key: getattr(policy, key).value for key in _SETTLED},
            tuple(rule for rule in own if rule.kind in RESTRICTIONS),
            policy.deny,
            policy.env_deny,
            policy.time,
            policy.limits,
        )


class Order(NamedTuple):
    """Paths are the driver's. It holds the graph's own text, and no value of a credential."""

    graph: str
    public: bool
    agent: Agent  # without its schema, which the driver applies
    schema: tuple[str, bytes] | None
    places: Places
    projects: list[str]  # the folders whose stockade.yaml the driver's user has trusted
    inputs: Mapping[str, str]
    limits: dict[str, Limits]  # by the name of the agent, and of its setup
    checked: dict[str, frozenset[Grant]]
    hidden: list[str]
    nodes: list[str]  # the addresses of the cluster
    author: list[config.Entry]  # git's user.name and user.email


class DriverLoader(Loader):
    """A node has only a copy of the workspace, so what it writes there is always held."""

    def _load(self, request: layers.Request, places: Places) -> Policy:
        policy = super()._load(request, places)
        if policy.workspace.value != "direct":
            return policy
        review = layers.Flag(ON_RAY, ("workspace",), "review")
        policy = super()._load(request._replace(flags=[*request.flags, review]), places)
        warning = "with --ray, changes are held for review, and no later agent sees them"
        return policy._replace(warnings=(*policy.warnings, warning))

    def _command(self, argv: tuple[str, ...], named: tuple[Node, ...], places: Places) -> Job:
        job = super()._command(argv, named, places)
        refuse_what_stays_here(job.policy)
        outer = self._host.places
        if within(outer.home, outer.workspace):
            message = f"{outer.workspace} cannot travel to a node: it holds the home directory"
            raise StockadeError(message, hint="change to a project's folder, or name one with -C")
        return job


def refuse_what_stays_here(policy: Policy) -> None:
    def refuse(what: str, origin: Origin, why: str) -> None:
        raise origin.error(f"{what} does not work with {ON_RAY}", f"remove it: {why}")

    gateway = policy.gateway
    for rule in policy.allow:
        if rule.host in LOCALHOST:
            refuse(f"the forwarded port {rule}", rule.origin, "Ray listens on a node's loopback")
    for port, origin in gateway.publish:
        refuse(f"publishing port {port}", origin, "it would be a port of some node")
    if gateway.unlisted.value == "ask":
        refuse("'unlisted: ask'", gateway.unlisted.origin, "nobody is on a node to answer")
    for remote in gateway.git:
        if remote.hold:
            refuse("'hold: true'", remote.host.origin, "apply the commits here, and push them")
    if policy.home.value == "project":
        refuse("'home: project'", policy.home.origin, "a node has only a copy of the project")


class Mirror(NamedTuple):
    """The driver's paths on a node."""

    root: str
    drivers_home: str
    home: str

    def copy(self, path: str) -> str:
        return os.path.normpath(self.root + path)

    def own(self, path: str) -> str:
        """The node's own file of that name."""
        return _moved(path, self.drivers_home, self.home)

    def drivers(self, path: str) -> str:
        if within(path, self.root):
            return path.removeprefix(self.root)
        return _moved(path, self.home, self.drivers_home)


def _moved(path: str, old: str, new: str) -> str:
    return new + path.removeprefix(old) if within(path, old) else path
