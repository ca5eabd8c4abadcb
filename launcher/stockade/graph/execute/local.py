"""Runs agents on this machine."""

import os
import signal
from collections.abc import Mapping

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.graph.check.compiled import HAND_OFF, Compiled
from stockade.graph.check.jobs import OUTPUT
from stockade.graph.execute import results, worker
from stockade.linux.children import wait_readable
from stockade.run.session import Run


class ThisMachine:
    """The default Site."""

    def __init__(self, compiled: Compiled, jobs: int) -> None:
        self.compiled, self.jobs = compiled, jobs
        self.attempts: list[Attempt] = []

    def plan(self, name: str) -> Run:
        return self.compiled.run_for_launch(name)

    def start(self, name: str, inputs: Mapping[str, str]) -> "Attempt":
        self.attempts.append(Attempt(self, name, inputs))
        return self.attempts[-1]

    def descriptors(self) -> list[int]:
        return [each for attempt in self.attempts for each in attempt.worker.descriptors]

    def wait(self, seconds: float) -> None:
        wait_readable(self.descriptors(), seconds)


class Attempt:
    """One run, with the folders through which it gets its inputs and gives its result."""

    def __init__(self, site: ThisMachine, name: str, inputs: Mapping[str, str]) -> None:
        self._site, self._agent = site, site.compiled.graph.agents[name]
        run = site.plan(name)
        self.record, self.ended = run.record, False
        self._folder = os.path.join(run.record.folder, HAND_OFF)
        for folder in (run.record.folder, f"{self._folder}/inputs", f"{self._folder}/output"):
            os.makedirs(folder, 0o700)
        for needed, text in inputs.items():
            write_atomically(f"{self._folder}/inputs/{needed}.json", text.encode())
        self.worker = worker.Worker(name, lambda: self._work(run), self._folder)

    def _work(self, run: Run) -> str:
        worker.execute(run)
        worker.limit_validation()
        path = f"{self._folder}/output/{os.path.basename(OUTPUT)}"
        return results.collect(path, self._agent.output)

    def poll(self) -> list[str]:
        self.ended = self.worker.child.ended()
        return self.worker.lines(last=self.ended)

    def stop(self, *, at_once: bool) -> None:
        self.worker.send(signal.SIGKILL if at_once else signal.SIGTERM)

    def result(self) -> str:
        return self.worker.result()

    def close(self) -> None:
        self._site.attempts.remove(self)
        self.worker.close()
        tree.remove(self._folder)
