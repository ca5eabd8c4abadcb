"""The Site for `graph run --ray`. Ray places each task, and runs it again if its node is lost."""

import logging
import os
import pickle
import signal
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from stockade.errors import EXIT_REFUSED, StockadeError, install_extra
from stockade.fs import tree
from stockade.fs.paths import within
from stockade.graph.check.compiled import HAND_OFF, Compiled, require_pass
from stockade.graph.cluster import bounds, replies, tasks
from stockade.graph.cluster.orders import Limits, Order
from stockade.graph.cluster.snapshot import Snapshot, author
from stockade.graph.execute import results, worker
from stockade.host import profiles
from stockade.linux.children import wait_readable
from stockade.plan.model import Plan, Type
from stockade.policy import layers
from stockade.policy.hosts import split_port
from stockade.policy.sources import is_builtin
from stockade.run import labels, launch, session
from stockade.run.context import Context
from stockade.state import events, held, runs
from stockade.version import __version__
from stockade.workspace.review import held_changes

_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 120
_LOST_NODES = 3  # times that Ray starts one task again
_MAX_JOBS = 256


def _last_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1][:500]


def _reach(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, port = split_port(address)
    if "://" in address or not (port or "").isdigit():
        hint = (
            "give the head's HOST:PORT, on a machine that has joined it with: ray start --address"
        )
        raise StockadeError(f"'{address}' is not the address of a Ray cluster", hint=hint)
    try:
        socket.create_connection((host, int(port or 0)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise StockadeError(
            f"cannot reach Ray at {address}: {error}", hint="see: ray status"
        ) from None


@contextmanager
def connected(address: str, compiled: Compiled, jobs: int | None) -> Iterator["Cluster"]:
    if not find_spec("ray"):
        raise StockadeError("--ray needs Ray, which is not installed", hint=install_extra("ray"))
    require_pass(compiled.analysis)
    _reach(address)
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0"}
    ray: Any = import_module("ray")

    try:
        try:
            with chdir("/"):  # Ray has its workers import modules from the current folder
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            asked = ray.remote(num_cpus=0)(tasks.fault).remote(__version__)
            fault = ray.get(asked, timeout=_ANSWER_SECONDS)
        except (ray.exceptions.RayError, OSError, RuntimeError, ValueError) as error:
            fault = _last_line(error)
        if fault:
            hint = (
                "every node, this machine among them, needs Stockade and the same Ray and Python,\n"
                "RAY_AUTH_MODE=token, and the cluster's token in ~/.ray/auth_token"
            )
            raise StockadeError(f"cannot use Ray at {address}: {fault}", hint=hint)
        processors = int(ray.cluster_resources().get("CPU", 0))
        yield Cluster(ray, compiled, jobs or min(_MAX_JOBS, max(1, processors)))
    finally:
        ray.shutdown()


class Cluster:
    """Sends agents to Ray, and keeps a run here for each."""

    def __init__(self, ray: Any, compiled: Compiled, jobs: int) -> None:
        self.ray, self.compiled, self.jobs = ray, compiled, jobs
        self.attempts: list[Attempt] = []
        self.ready: set[Any] = set()
        self._task = ray.remote(num_cpus=1, max_retries=_LOST_NODES)(tasks.run_agent)
        self._sent: dict[str, dict[str, Any]] = {}  # by workspace, and then by what it holds
        self._to_come = Counter(compiled.jobs[n].places.workspace for n in compiled.graph.agents)
        bare = layers.Request(project_profile=False, ask=False)
        self._users_own = profiles.load(bare, compiled.places, compiled.state, personal=False).files

    def start(self, name: str, inputs: Mapping[str, str]) -> "Attempt":
        agent = self.compiled.graph.agents[name]
        run = self.compiled.run_for_launch(name)
        plans = {name: run.plan}
        if agent.setup:
            plans[agent.setup_name] = self.compiled.run_for_launch(agent.setup_name).plan
        attempt = Attempt(self, name, run)
        try:
            # The layer notes the files first. If one then changes, that shows as a conflict.
            attempt.begin()
            attempt.task = self._submit(name, plans, inputs)
        except (StockadeError, OSError, self.ray.exceptions.RayError) as error:
            attempt.abandon(error)
        self.attempts.append(attempt)
        return attempt

    def _submit(self, name: str, plans: dict[str, Plan], inputs: Mapping[str, str]) -> Any:
        compiled, workspace = self.compiled, plans[name].workspace
        agent, outer = compiled.graph.agents[name], compiled.places
        read = {path for plan in plans.values() for path in plan.policy.files}
        named = (p for p in read if not (is_builtin(p) or p in self._users_own))
        travelling = sorted(path for path in named if not within(path, outer.config))
        folders = [*dict.fromkeys((outer.workspace, workspace))]
        snapshot = Snapshot(list(plans.values()), [*folders, outer.start], travelling)
        order = Order(
            compiled.graph.path,
            compiled.graph.public,
            agent._replace(needs={}, output=None, each=None),
            (agent.output.path, agent.output.data) if agent.output else None,
            outer,
            [each for each in folders if f"{each}/{layers.PROJECT_PROFILE}" in read],
            inputs,
            {job: Limits.of(plan.policy) for job, plan in plans.items()},
            {job: frozenset(bounds.grants(plan, str)) for job, plan in plans.items()},
            sorted(snapshot.hidden),
            [node["NodeManagerAddress"] for node in self.ray.nodes()],
            author(plans[name]),
        )
        # Ray sends an object to a node once, and frees it when no task and no name is left.
        sent = self._sent.setdefault(workspace, {})
        if (key := snapshot.key) not in sent:
            sent[key] = self.ray.put(snapshot.packed())
        self._to_come[workspace] -= 1
        if self._to_come[workspace] <= 0:
            del self._sent[workspace]
        task = self._task.options(name=agent.entry)
        return task.remote(__version__, pickle.dumps(order), sent[key])

    def wait(self, seconds: float) -> None:
        here = [d for each in self.attempts if each.worker for d in each.worker.descriptors]
        away = [each.task for each in self.attempts if each.task]
        if any(each.ended for each in self.attempts):
            seconds = 0
        if here:
            wait_readable(here, min(seconds, 0.02))
        elif away:
            self.ray.wait(away, timeout=seconds)
        self.ready = set(self.ray.wait(away, num_returns=len(away), timeout=0)[0] if away else ())


class Attempt:
    """A task, and then a worker here that takes its reply in."""

    def __init__(self, cluster: Cluster, name: str, run: session.Run) -> None:
        self._cluster, self._state = cluster, cluster.compiled.state
        self._agent, self._run = cluster.compiled.graph.agents[name], run
        self.record, self.ended = run.record, False
        self.task: Any = None
        self.worker: worker.Worker | None = None
        self._failure: StockadeError | None = None
        self._stack, self._stopping = ExitStack(), False
        self._lines: list[str] = []
        self._folder = os.path.join(self.record.folder, HAND_OFF)

    def begin(self) -> None:
        record, plan, argv = self.record, self._run.plan, self._run.request.argv
        os.makedirs(self._folder, 0o700)
        record.hold(self._stack)
        mode, label = plan.policy.workspace.value, labels.of(argv, plan.start)
        info = runs.Info(plan.workspace, argv[0], time.time(), mode, command=label)
        host = self._cluster.compiled.host
        copies = session.audit_copies(record, [plan.policy], host, self._stack)
        self._log = self._stack.enter_context(session.recorded(record, info, copies))
        if mode == "review":
            self._state.writable.add(m.target for m in plan.mounts if m.type is Type.OVERLAY)
            context = Context(self._state, record.folder, self._log, self._say, False)
            launch.empty_layers(plan, context)

    def _say(self, text: str) -> None:
        self._lines.append(f"stockade: {text}")

    def abandon(self, error: Exception) -> None:
        if not isinstance(error, StockadeError):
            error = StockadeError(str(error) if isinstance(error, OSError) else _last_line(error))
        self._failure, self.task, self.ended = error, None, True

    def poll(self) -> list[str]:
        if self.task and self.task in self._cluster.ready:
            try:
                self._receive()
            except (StockadeError, OSError, self._cluster.ray.exceptions.RayError) as error:
                self.abandon(error)
        elif self.worker:
            self.ended = self.worker.child.ended()
            self._lines += self.worker.lines(last=self.ended)
        lines, self._lines = self._lines, []
        return lines

    def _receive(self) -> None:
        reply, self.task = self._cluster.ray.get(self.task), None
        if not isinstance(reply, bytes):
            raise StockadeError(reply[:2000] if isinstance(reply, str) else "the reply is damaged")
        if self._stopping:
            raise StockadeError("it was interrupted")
        self.worker = worker.Worker(self._agent.name, lambda: self._take_in(reply), self._folder)

    def _take_in(self, reply: bytes) -> str:
        report, files = replies.read(reply)
        for line in report.lines:
            os.write(1, f"{line}\n".encode(errors="replace"))
        with ExitStack() as stack:
            log, end = self.record.reopen_log(stack), None
            for entry, event in replies.log_entries(report, self.record.id):
                for descriptor in log.descriptors:
                    os.write(descriptor, entry)
                end = event if isinstance(event, events.End) else end
        if end:
            replies.fill_layers(files, self.record.folder)
            replies.hold_configs(report, self._run.plan, self.record.folder)
            if held.exists(self.record.folder):
                held_changes.at_the_end(self.record.folder, self._state, lambda: True)
            self.record.end(end.status)
        if failure := report.failure():
            raise failure
        if not end or len(text := report.result.encode(errors="replace")) > results.MAX_BYTES * 2:
            raise StockadeError("the node's reply has no audit log, or too large a result")
        worker.limit_validation()
        return results.validated(text, self._agent.output)

    def stop(self, *, at_once: bool) -> None:
        if self.task and (at_once or not self._stopping):
            self._cluster.ray.cancel(self.task, force=at_once)
        self._stopping = True
        if at_once and self.worker:
            self.worker.send(signal.SIGKILL)
        elif at_once:
            self.abandon(StockadeError("it was interrupted"))

    def result(self) -> str:
        if self._failure:
            raise self._failure
        assert self.worker
        try:
            return self.worker.result()
        except StockadeError as error:
            self._failure = error
            raise

    def close(self) -> None:
        self._cluster.attempts.remove(self)
        if self.worker:
            self.worker.close()
        with self._stack, suppress(FileNotFoundError):
            tree.remove(self._folder)
            if runs.read(self.record.folder).info.status is None:
                held.discard(self.record.folder)  # nothing arrived, or only a part of it
                why = str(self._failure or "it was interrupted")
                session.end(self.record, self._log, EXIT_REFUSED, why)
