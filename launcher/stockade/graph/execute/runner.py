"""Runs a checked graph: starts each agent once all that it needs has finished."""

import json
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

from stockade.errors import StockadeError
from stockade.graph.check.compiled import Compiled, require_pass
from stockade.graph.check.document import Agent
from stockade.graph.check.flow import FLOWING
from stockade.graph.check.properties import Property
from stockade.graph.execute import results
from stockade.graph.execute.site import Attempt, Refused, Site
from stockade.graph.execute.worker import STOPPING
from stockade.host.facts import HostFacts
from stockade.run import session, starting
from stockade.sandbox.interface import GRACE_SECONDS
from stockade.state import events, graphs, held, runs
from stockade.state.folder import digest
from stockade.workspace.protect import recovery

EXIT_FAILED = 1
EXIT_WAITING = 3
_LOOK_SECONDS = 0.2
KEPT_LINES, KEPT_WIDTH = 1000, 1000  # of the output of an agent with an item


class Status(NamedTuple):
    """Where one agent stands."""

    word: str  # pending, waiting, running, retrying, done, failed, skipped or interrupted
    detail: str = ""
    run: str | None = None


class Observer(Protocol):
    """Whoever shows a graph's progress, and asks about its hand-offs."""

    def changed(self, agent: str, status: Status) -> None: ...
    def printed(self, agent: str, lines: list[str]) -> None: ...
    def ended(self, agent: str, record: runs.Record) -> None: ...
    def refresh(self) -> None: ...
    def ask(self, handoff: graphs.Handoff) -> bool | None: ...


def latest(path: str, host: HostFacts) -> runs.Record:
    wanted = (os.path.realpath(path), host.places.workspace)
    for record in runs.newest_first(host.state):
        if (record.info.graph, record.workspace) == wanted:
            return record
    raise StockadeError("this graph has not run in this workspace", hint="leave out --resume")


class Runner:
    """One attempt at a graph. `earlier` is the run that it goes on with."""

    def __init__(
        self, compiled: Compiled, site: Site, observer: Observer, earlier: runs.Record | None
    ) -> None:
        self._compiled, self._site, self._observer = compiled, site, observer
        self._agents, self._entries = compiled.graph.agents, compiled.graph.by_entry()
        self.record = earlier or runs.new(compiled.state)
        self.statuses = dict.fromkeys(self._agents, Status("pending"))
        self.results: dict[str, str] = {}
        self._unopened = dict(self._entries)  # their inputs are not all there, or not approved
        self._inputs: dict[str, dict[str, str]] = {}
        self._digests: dict[str, str] = {}  # of those
        self._left = {entry: len(agents) for entry, agents in self._entries.items()}
        self._queue: deque[str] = deque()
        self._attempts: dict[str, Attempt] = {}
        self._output: dict[str, deque[str]] = {}
        self._tries: Counter[str] = Counter()
        self._held: dict[str, graphs.Handoff] = {}
        self._signal = 0

    def run(self) -> int:
        require_pass(self._compiled.analysis)
        record = self.record
        with ExitStack() as stack:
            os.makedirs(record.folder, 0o700, exist_ok=True)
            record.hold(stack)
            self._kept = self._recall()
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
            graphs.keep_items(record, self._compiled.matches)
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
                    hint="restore its run, in, setup, needs and output, or leave out --resume",
                )
        carried = ((name, Property(kind)) for name, done in kept.items() for kind in done.carries)
        self._compiled.remember(carried, self.record.id)
        return kept

    def _set(self, name: str, status: Status) -> None:
        self.statuses[name] = status
        self._left[self._agents[name].entry] -= status.word in ("done", "failed", "skipped")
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
                if not self._attempts:
                    break
                self._attend()
            for attempt in self._attempts.values():
                attempt.stop(at_once=False)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._attempts:
                for attempt in self._attempts.values() if time.monotonic() > deadline else ():
                    attempt.stop(at_once=True)
                self._attend(stopping=True)
        return not self._signal

    def _ask(self) -> bool:
        """Only while nothing runs, so that no agent's output can pass for the question."""
        for entry, handoff in self._held.items():
            if entry in self._unopened and (answer := self._observer.ask(handoff)) is not None:
                handoff.answer(answer)
                return True
        return False

    def _advance(self) -> None:
        """Entries are in order, so one pass settles all that follows from a skip or a refusal."""
        self._start_queued()
        for entry, agents in list(self._unopened.items()):
            if not self._signal and self._open(entry, agents):
                del self._unopened[entry]
                self._start_queued()

    def _open(self, entry: str, agents: list[Agent]) -> bool:
        """Queue the entry's agents, or give them up. False if that cannot be decided yet."""
        first = agents[0]
        if any(self._left[needed] for needed in first.needs):
            return False
        needed = (each.name for name in first.needs for each in self._entries[name])
        if not first.always and (lost := next((n for n in needed if n not in self.results), None)):
            for agent in agents:
                self._set(agent.name, Status("skipped", f"it needs {lost}"))
            return True
        if entry not in self._inputs:
            self._inputs[entry] = dict(self._gather(first))
            self._digests[entry] = digest(json.dumps(self._inputs[entry], sort_keys=True))
            self._reuse(agents, self._digests[entry])
        if not (names := [agent.name for agent in agents if agent.name not in self.results]):
            return True
        verdict = self._approved(first, names) if first.approve else True
        self._queue += names if verdict else ()
        return verdict is not None

    def _gather(self, agent: Agent) -> Iterator[tuple[str, str]]:
        for needed in agent.needs:
            if needed in self.results:
                yield needed, self.results[needed]
            elif needed not in self._agents:
                done = (each for each in self._entries[needed] if each.name in self.results)
                yield needed, results.gathered({a.item or "": self.results[a.name] for a in done})

    def _reuse(self, agents: list[Agent], given: str) -> None:
        """A result is outdated if an item or an agent that had failed has now given its own."""
        for agent in agents:
            if (done := self._kept.get(agent.name)) and done.inputs in (given, ""):
                self.results[agent.name] = done.result
                self._set(agent.name, Status("done", "kept from before", done.run))
            elif done:
                graphs.forget(self.record, agent.name)

    def _approved(self, agent: Agent, names: list[str]) -> bool | None:
        """The agents of an entry have the same inputs, and so one answer."""
        entry = agent.entry
        handoff = graphs.Handoff(self.record, entry, list(agent.argv), self._inputs[entry])
        verdict = handoff.verdict()
        if verdict is None and entry not in self._held:
            handoff.hold()
            self._held[entry] = handoff
            for name in names:
                self._set(name, Status("waiting", f"stockade approve {handoff.id}"))
        elif verdict is False:
            for name in names:
                self._set(name, Status("failed", "its inputs were refused"))
        return verdict

    def _start_queued(self) -> None:
        while self._queue and len(self._attempts) < self._site.jobs and not self._signal:
            self._tries[name := self._queue.popleft()] += 1
            try:
                attempt = self._site.start(name, self._inputs[self._agents[name].entry])
            except StockadeError as error:
                self._set(name, Status("failed", _told(error)))
                continue
            self._attempts[name], self._output[name] = attempt, deque(maxlen=KEPT_LINES)
            self._set(name, Status("running", run=attempt.record.id))

    def _attend(self, *, stopping: bool = False) -> None:
        self._observer.refresh()
        self._site.wait(_LOOK_SECONDS)
        for name, attempt in list(self._attempts.items()):
            if lines := attempt.poll():
                self._observer.printed(name, lines)
                self._output[name] += (line[:KEPT_WIDTH] for line in lines[-KEPT_LINES:])
            if not attempt.ended:
                continue
            if stopping:  # it may have caught the signal, and left half a result
                self._set(name, Status("interrupted", run=attempt.record.id))
            else:
                self._collect(name, attempt)
            self._attempts.pop(name).close()
            output = self._output.pop(name)
            recovery.recover(self._compiled.state)  # before another agent meets what it left
            if os.path.exists(attempt.record.log_path):
                record = runs.read(attempt.record.folder)
                if self.statuses[name].word == "retrying" and record.info.mode == "review":
                    held.discard(record.folder)
                if output and self._agents[name].item is not None:
                    graphs.keep_output(record, output)
                self._observer.ended(name, record)

    def _collect(self, name: str, attempt: Attempt) -> None:
        agent, run = self._agents[name], attempt.record.id
        try:
            result = self.results[name] = attempt.result()
        except StockadeError as error:
            again = self._tries[name] <= agent.retries and not isinstance(error, Refused)
            self._set(name, Status("retrying" if again else "failed", _told(error), run))
            self._queue += [name] * again
            return
        carries = [kind.value for kind in self._compiled.analysis.held(name) if kind in FLOWING]
        done = graphs.Finished(result, agent.task, run, carries, self._digests[agent.entry])
        graphs.finish(self.record, name, done)
        self._set(name, Status("done", run=run))


def _told(error: StockadeError) -> str:
    return "\n".join([str(error), *error.hint.splitlines()])
