"""Runs a checked graph: starts each agent once all that it needs has finished."""

import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

from stockade.errors import StockadeError
from stockade.graph.check import report
from stockade.graph.check.compiled import Compiled
from stockade.graph.check.flow import FLOWING, Analysis
from stockade.graph.check.properties import Property
from stockade.graph.execute.worker import STOPPING, Worker
from stockade.linux.children import wait_readable
from stockade.run import session, starting
from stockade.sandbox.interface import GRACE_SECONDS
from stockade.state import events, graphs, runs
from stockade.workspace.protect import recovery

EXIT_FAILED = 1
EXIT_WAITING = 3
_LOOK_SECONDS = 0.2


class Status(NamedTuple):
    """Where one agent stands."""

    word: str  # pending, waiting, running, done, failed, skipped or interrupted
    detail: str = ""
    run: str | None = None


class Observer(Protocol):
    """Whoever shows a graph's progress, and asks about its hand-offs."""

    def changed(self, agent: str, status: Status) -> None: ...
    def printed(self, agent: str, lines: list[str]) -> None: ...
    def ended(self, agent: str, record: runs.Record) -> None: ...
    def refresh(self, statuses: Mapping[str, Status]) -> None: ...
    def ask(self, handoff: graphs.Handoff) -> bool | None: ...


def require_pass(analysis: Analysis) -> None:
    if analysis.failing:
        hint = "\n".join(report.failure(analysis, analysis.failing[0]))
        if len(analysis.failing) > 1:
            hint += f"\nfor the other {len(analysis.failing) - 1}: stockade graph check"
        raise StockadeError("the graph breaks the Rule of Two", hint=hint)


def _latest(compiled: Compiled) -> runs.Record:
    wanted = (os.path.realpath(compiled.graph.path), compiled.places.workspace)
    for record in runs.newest_first(compiled.state):
        if (record.info.graph, record.workspace) == wanted:
            return record
    raise StockadeError("this graph has not run in this workspace", hint="leave out --resume")


class Runner:
    """One attempt at a graph."""

    def __init__(self, compiled: Compiled, observer: Observer, *, jobs: int, resume: bool) -> None:
        self._compiled, self._observer, self._jobs = compiled, observer, jobs
        self._agents = compiled.graph.agents
        self.record = _latest(compiled) if resume else runs.new(compiled.state)
        self.statuses = dict.fromkeys(self._agents, Status("pending"))
        self.results: dict[str, str] = {}
        self._workers: dict[str, Worker] = {}
        self._held: dict[str, graphs.Handoff] = {}
        self._signal = 0

    def run(self) -> int:
        require_pass(self._compiled.analysis)
        record = self.record
        with ExitStack() as stack:
            os.makedirs(record.folder, 0o700, exist_ok=True)
            record.hold(stack)
            kept = self._recall()
            require_pass(self._compiled.analysis)
            path = os.path.realpath(self._compiled.graph.path)
            info = runs.Info(
                self._compiled.places.workspace, path, time.time(), "graph", graph=path
            )
            policies = [job.policy for job in self._compiled.jobs.values()]
            copies = session.audit_copies(record, policies, self._compiled.host, stack)
            self._log = stack.enter_context(session.recorded(record, info, copies))
            self._log.record(starting.event(path, info.workspace, None))
            self._compiled.add_download_hosts(self._log)
            require_pass(self._compiled.analysis)
            for name, done in kept.items():
                self.results[name] = done.result
                self._set(name, Status("done", "kept from before", done.run))
            while self._work() and self._ask():
                pass
            words = {status.word for status in self.statuses.values()}
            status = EXIT_FAILED if "failed" in words else EXIT_WAITING * ("waiting" in words)
            status = 128 + self._signal if self._signal else status
            session.end(record, self._log, status)
            return status

    def _recall(self) -> dict[str, graphs.Finished]:
        kept = {name: done for name in self._agents if (done := graphs.finished(self.record, name))}
        for name, done in kept.items():
            if done.task != self._agents[name].task:
                raise StockadeError(
                    f"{name} has changed since it finished in run {self.record.id}",
                    where=self._agents[name].origin,
                    hint="undo the change to its run, needs or output, or leave out --resume",
                )
        carried = ((name, Property(kind)) for name, done in kept.items() for kind in done.carries)
        self._compiled.remember(carried, self.record.id)
        return kept

    def _set(self, name: str, status: Status) -> None:
        self.statuses[name] = status
        self._log.record(events.Agent(name, status.word, status.detail or None, status.run))
        self._observer.changed(name, status)

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """An exception could fall between an agent's end and the saving of its result."""

        def note(number: int, _: object) -> None:
            self._signal = number

        with ExitStack() as stack:
            for number in STOPPING:
                if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    stack.callback(signal.signal, number, signal.signal(number, note))
            yield

    def _work(self) -> bool:
        """Until nothing runs and nothing can start. False if a signal has ended it."""
        with self._noting_signals():
            while not self._signal:
                self._advance()
                if not self._workers:
                    break
                self._attend()
            for worker in self._workers.values():
                worker.send(signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._workers:
                for worker in self._workers.values() if time.monotonic() > deadline else ():
                    worker.send(signal.SIGKILL)
                self._attend(stopping=True)
        return not self._signal

    def _ask(self) -> bool:
        """Only while nothing runs, so that no agent's output can pass for the question."""
        for name, handoff in self._held.items():
            unanswered = self.statuses[name].word == "waiting"
            if unanswered and (answer := self._observer.ask(handoff)) is not None:
                handoff.answer(answer)
                return True
        return False

    def _advance(self) -> None:
        for name, agent in self._agents.items():
            if self._signal or self.statuses[name].word not in ("pending", "waiting"):
                continue
            lost = [n for n in agent.needs if self.statuses[n].word in ("failed", "skipped")]
            if lost:
                self._set(name, Status("skipped", f"it needs {lost[0]}"))
            elif all(needed in self.results for needed in agent.needs):
                inputs = {needed: self.results[needed] for needed in agent.needs}
                cleared = not agent.approve or self._approved(name, inputs)
                if cleared and len(self._workers) < self._jobs:
                    self._start(name, inputs)

    def _approved(self, name: str, inputs: dict[str, str]) -> bool:
        handoff = graphs.Handoff(self.record, name, list(self._agents[name].argv), inputs)
        verdict = handoff.verdict()
        if verdict is None and name not in self._held:
            handoff.hold()
            self._held[name] = handoff
            self._set(name, Status("waiting", f"stockade approve {handoff.id}"))
        elif verdict is False:
            self._set(name, Status("failed", "its inputs were refused"))
        return bool(verdict)

    def _start(self, name: str, inputs: dict[str, str]) -> None:
        try:
            run, analysis = self._compiled.run_for_launch(name)
            require_pass(analysis)
        except StockadeError as error:
            self._fail(name, error, None)
            return
        self._workers[name] = Worker(self._agents[name], inputs, run)
        self._set(name, Status("running", run=run.record.id))

    def _fail(self, name: str, error: StockadeError, run: str | None) -> None:
        self._set(name, Status("failed", "\n".join([str(error), *error.hint.splitlines()]), run))

    def _attend(self, *, stopping: bool = False) -> None:
        self._observer.refresh(self.statuses)
        watched = [worker.child.pidfd for worker in self._workers.values()]
        watched += (worker.output for worker in self._workers.values() if worker.talking)
        ready = wait_readable(watched, _LOOK_SECONDS)
        for name, worker in list(self._workers.items()):
            ended = worker.child.pidfd in ready
            if ended or worker.output in ready:
                self._observer.printed(name, worker.lines(last=ended))
            if not ended:
                continue
            if stopping:  # it may have caught the signal, and left half a result
                self._set(name, Status("interrupted", run=worker.record.id))
            else:
                self._collect(name, worker)
            self._workers.pop(name).close()
            recovery.recover(self._compiled.state)  # before another agent meets what it left
            if os.path.exists(worker.record.log_path):
                self._observer.ended(name, runs.read(worker.record.folder))

    def _collect(self, name: str, worker: Worker) -> None:
        run = worker.record.id
        try:
            result = self.results[name] = worker.result()
        except StockadeError as error:
            self._fail(name, error, run)
            return
        carries = [kind.value for kind in self._compiled.analysis.held(name) if kind in FLOWING]
        graphs.finish(
            self.record, name, graphs.Finished(result, self._agents[name].task, run, carries)
        )
        self._set(name, Status("done", run=run))
