"""Runs agents on this machine."""

import os
import signal
from collections.abc import Mapping

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.graph.check.compiled import HAND_OFF, Compiled
from stockade.graph.check.jobs import OUTPUT
from stockade.graph.execute import results, worker
from stockade.graph.execute.site import Refused
from stockade.linux.children import wait_readable
from stockade.run.session import Run
from stockade.state import runs


class ThisMachine:
    """The default Site."""

    def __init__(self, compiled: Compiled, jobs: int) -> None:
        self.compiled, self.jobs = compiled, jobs
        self.attempts: list[Attempt] = []

    def plan(self, name: str, earlier: runs.Record | None = None) -> Run:
        return self.compiled.run_for_launch(name, earlier)

    def start(self, name: str, inputs: Mapping[str, str]) -> "Attempt":
        self.attempts.append(Attempt(self, name, inputs))
        return self.attempts[-1]

    def descriptors(self) -> list[int]:
        return [each for attempt in self.attempts for each in attempt.worker.descriptors]

    def wait(self, seconds: float) -> None:
        wait_readable(self.descriptors(), seconds)


class Attempt:
    """One run, with the folders through which it gets its inputs and gives its result.

    With a setup the run has two sandboxes, one after the other, on the same layer and home.
    """

    def __init__(self, site: ThisMachine, name: str, inputs: Mapping[str, str]) -> None:
        self._site, self._agent = site, site.compiled.graph.agents[name]
        self._in_setup, self._stopping = bool(self._agent.setup), False
        self._failure: StockadeError | None = None
        run = site.plan(self._agent.setup_name if self._in_setup else name)
        self.record, self.ended = run.record, False
        self._folder = os.path.join(run.record.folder, HAND_OFF)
        for folder in (run.record.folder, f"{self._folder}/inputs", f"{self._folder}/output"):
            os.makedirs(folder, 0o700)
        for needed, text in inputs.items():
            write_atomically(f"{self._folder}/inputs/{needed}.json", text.encode())
        self.worker = self._launch(run)

    def _launch(self, run: Run) -> worker.Worker:
        return worker.Worker(self._agent.name, lambda: self._work(run), self._folder)

    def _work(self, run: Run) -> str:
        worker.execute(run)
        if self._in_setup:
            return ""
        worker.limit_validation()
        path = f"{self._folder}/output/{os.path.basename(OUTPUT)}"
        return results.collect(path, self._agent.output)

    def poll(self) -> list[str]:
        self.ended = self.worker.child.ended()
        lines = self.worker.lines(last=self.ended)
        if self.ended and self._in_setup and not self._stopping:
            try:
                self._after_setup()
            except StockadeError as error:
                self._failure = error
        return lines

    def _after_setup(self) -> None:
        try:
            self.worker.result()
        except StockadeError as error:
            raise type(error)(f"in its setup: {error}", hint=error.hint) from None
        try:
            run = self._site.plan(self._agent.name, runs.read(self.record.folder))
        except StockadeError as error:
            raise Refused(str(error), hint=error.hint) from None
        self.worker.close()
        self._in_setup = self.ended = False
        self.worker = self._launch(run)

    def stop(self, *, at_once: bool) -> None:
        self._stopping = True
        self.worker.send(signal.SIGKILL if at_once else signal.SIGTERM)

    def result(self) -> str:
        if self._failure:
            raise self._failure
        return self.worker.result()

    def close(self) -> None:
        self._site.attempts.remove(self)
        self.worker.close()
        tree.remove(self._folder)
