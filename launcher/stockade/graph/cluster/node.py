"""One agent on a node, in a process of its own that Ray's task starts.

It gets the descriptors of its order, its files and its reply. When standard input closes, the task
is gone, and it ends the agent.
"""

import fcntl
import itertools
import os
import pickle
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

from pyroute2 import IPRoute  # type: ignore[import-untyped]

from stockade.errors import StockadeError, explained
from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.fs.paths import xdg_folder
from stockade.git import config
from stockade.graph.check.compiled import Compiled, require_pass
from stockade.graph.check.document import Agent, Graph, Setup
from stockade.graph.check.jobs import Job, Loader
from stockade.graph.check.schema import Schema
from stockade.graph.cluster import archive, bounds, replies
from stockade.graph.cluster.orders import ON_RAY, Limits, Mirror, Order
from stockade.graph.execute.local import Attempt, ThisMachine
from stockade.graph.execute.runner import KEPT_LINES, KEPT_WIDTH
from stockade.graph.execute.site import Refused
from stockade.host import facts
from stockade.linux.children import wait_readable
from stockade.policy import layers
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule
from stockade.policy.model import HostRule, Kind, Origin, PathRule, Places, Policy
from stockade.run.session import Run
from stockade.sandbox.interface import GRACE_SECONDS
from stockade.state import audit, held, runs
from stockade.workspace.protect import recovery

_RAY = Origin("Ray's own")
_HIDDEN = Origin("hidden on the driver")


def _take_folder(home: str, stack: ExitStack) -> str:
    """The first that no other agent has. Each one that a killed agent left full is emptied."""
    top = os.path.join(xdg_folder("XDG_CACHE_HOME", ".cache", home), "ray")
    os.makedirs(top, 0o700, exist_ok=True)
    top, taken = os.path.realpath(top), ""
    for number in itertools.count():
        if taken and not os.path.exists(f"{top}/{number}.lock"):
            break
        with ExitStack() as attempt, suppress(BlockingIOError):
            lock = attempt.enter_context(open(f"{top}/{number}.lock", "a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            tree.remove(f"{top}/{number}")
            if not taken:
                taken = f"{top}/{number}"
                stack.enter_context(attempt.pop_all())
    os.mkdir(taken, 0o700)
    stack.callback(tree.remove, taken)
    return taken


def _rays_hosts(nodes: list[str]) -> list[HostRule]:
    """Ray picks ports as it goes, and listens on every address, so all of them are denied."""
    with IPRoute() as routes:
        own = [each.get("IFA_LOCAL") or each.get("IFA_ADDRESS") for each in routes.get_addr()]
    texts = (f"[{each}]" if ":" in each else each for each in (*nodes, *own, "127.0.0.0/8"))
    return [host_rule(Node(text, _RAY, ""), text, deny=True) for text in dict.fromkeys(texts)]


class _NodeLoader(Loader):
    """The node's managed policy and configuration, under the profiles that came with the order."""

    def __init__(
        self, order: Order, mirror: Mirror, private: list[str], host: facts.HostFacts, *_: bool
    ) -> None:
        super().__init__(host, project_profile=False, ask=True)
        self._order, self._mirror = order, mirror
        self._hosts = _rays_hosts(order.nodes)
        self._paths = [PathRule(Kind.DENY, path, (), _RAY) for path in private]
        self._paths += (PathRule(Kind.DENY, mirror.copy(p), (), _HIDDEN) for p in order.hidden)

    def _around(self, places: Places) -> list[layers.Around]:
        folders = map(self._mirror.copy, self._order.projects)
        return [layers.Around(each, f"{each}/{layers.PROJECT_PROFILE}") for each in folders]

    def _load(self, request: layers.Request, places: Places) -> Policy:
        settled = self._order.limits[self._order.agent.name].settled
        flags = [layers.Flag(ON_RAY, (key,), value) for key, value in settled.items()]
        return super()._load(request._replace(flags=[*request.flags, *flags]), places)

    def jobs(self, graph: Graph) -> dict[str, Job]:
        return {
            name: job._replace(policy=self._limited(job.policy, self._order.limits[name]))
            for name, job in super().jobs(graph).items()
        }

    def _limited(self, policy: Policy, given: Limits) -> Policy:
        places = (self._mirror.copy, self._mirror.own)
        paths = (r._replace(base=place(r.base)) for r in given.paths for place in places)
        both = sorted((*policy.limits.items(), *given.limits.items()), reverse=True)
        return policy._replace(
            paths=tuple(dict.fromkeys((*policy.paths, *paths, *self._paths))),
            deny=(*policy.deny, *given.hosts, *self._hosts),
            env_deny=(*policy.env_deny, *given.variables),
            time=min(filter(None, (policy.time, given.time)), default=None),
            limits=dict(both),  # the lower one comes last
        )


class _ThisNode(ThisMachine):
    def __init__(self, compiled: Compiled, order: Order, mirror: Mirror) -> None:
        super().__init__(compiled, 1)
        self._order, self._mirror = order, mirror

    def plan(self, name: str, earlier: runs.Record | None = None) -> Run:
        run = super().plan(name, earlier)
        found = bounds.grants(run.plan, self._mirror.drivers)
        if wider := sorted(found.keys() - self._order.checked[name]):
            lines = [f"{grant[0]} ({found[grant]})" for grant in wider[:5]]
            hint = "\n".join([*lines, "grant that in the graph too, or remove it on the node"])
            raise Refused("its plan on the node is wider than the one that was checked", hint=hint)
        return run


def _mirrored(order: Order, mirror: Mirror) -> Agent:
    def moved(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        source = mirror.copy(order.graph)
        return tuple(Node(n.value, n.origin._replace(source=source), n.name) for n in nodes)

    agent, folder, setup = order.agent, order.agent.folder, order.agent.setup
    return agent._replace(
        profiles=moved(agent.profiles),
        setup=setup and Setup(setup.origin, moved(setup.profiles), setup.argv),
        folder=folder and folder._replace(value=mirror.copy(folder.value)),
        output=order.schema and Schema(mirror.copy(order.schema[0]), order.schema[1]),
    )


def _adopt_author(order: Order, mirror: Mirror) -> None:
    """Commits are the driver's user's. Git's other settings are the node's."""
    usual = (
        f"{xdg_folder('XDG_CONFIG_HOME', '.config', mirror.home)}/../git/config",
        "~/.gitconfig",
    )
    chosen = os.environ.get("GIT_CONFIG_GLOBAL")
    own = (os.path.normpath(os.path.expanduser(path)) for path in ([chosen] if chosen else usual))
    entries = [*(("include.path", path) for path in own if os.path.exists(path)), *order.author]
    write_atomically(path := f"{mirror.root}/.gitconfig", config.render(entries))
    os.environ["GIT_CONFIG_GLOBAL"] = path


def _prepare(
    order: Order, mirror: Mirror, host: facts.HostFacts, private: list[str], log: audit.AuditLog
) -> _ThisNode:
    workspace, start = map(mirror.copy, order.places[:2])
    places = host.places._replace(workspace=workspace, start=start, typed=workspace)
    agent = _mirrored(order, mirror)
    graph = Graph(mirror.copy(order.graph), order.public, {agent.name: agent})
    loader = partial(_NodeLoader, order, mirror, private)
    compiled = Compiled(graph, host._replace(places=places), False, loader=loader)
    site = _ThisNode(compiled, order, mirror)
    for name in compiled.jobs:  # before a registry is asked, or the setup runs
        site.plan(name)
    compiled.add_download_hosts(log)
    require_pass(compiled.analysis)
    return site


def _attend(site: _ThisNode, attempt: Attempt, lines: deque[str]) -> None:
    deadline = None
    while not attempt.ended:
        if 0 in wait_readable([*site.descriptors(), *[0] * (deadline is None)], 0.2):
            deadline = time.monotonic() + GRACE_SECONDS
            attempt.stop(at_once=False)
        elif deadline and time.monotonic() > deadline:
            attempt.stop(at_once=True)
        lines += (line[:KEPT_WIDTH] for line in attempt.poll()[-KEPT_LINES:])


def serve(order: Order, files: IO[bytes], reply: IO[bytes], private: list[str]) -> None:
    host = facts.gather("/")
    lines: deque[str] = deque(maxlen=KEPT_LINES)
    record, outcome = None, ""
    with ExitStack() as stack:
        root = _take_folder(host.places.home, stack)
        mirror = Mirror(root, order.places.home, host.places.home)
        requests = stack.enter_context(open(os.memfd_create("log"), "w+b", buffering=0))
        try:
            archive.unpack(files, mirror.copy, lambda _: False)
            _adopt_author(order, mirror)
            site = _prepare(order, mirror, host, private, audit.AuditLog("", [requests.fileno()]))
            managed = (
                text for job in site.compiled.jobs.values() for text in job.policy.managed.dropped
            )
            lines += (f"stockade: {text}" for text in dict.fromkeys(managed))
            attempt = site.start(order.agent.name, order.inputs)
        except (StockadeError, OSError) as error:
            failure: StockadeError | None = Refused(str(e := explained(error)), hint=e.hint)
        else:
            record, failure = attempt.record, None
            stack.callback(held.discard, record.folder)
            _attend(site, attempt, lines)
            try:
                outcome = attempt.result()
            except StockadeError as error:
                failure = error
            attempt.close()
            recovery.recover(host.state)
        requests.seek(0)
        log = requests.read()
        replies.write(reply, outcome, failure, list(lines), log, record, root, host.state)


def main() -> None:
    # A worker of Ray's kills its own children as it exits, and this one must live to tidy up.
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.setsid()
    order, files, reply = (os.fdopen(int(number), "r+b") for number in sys.argv[1:4])
    try:
        with order, files, reply:
            serve(pickle.load(order), files, reply, sys.argv[4:])
    except (StockadeError, OSError) as error:
        sys.exit(str(explained(error)))


if __name__ == "__main__":
    main()
