"""One agent's launch, in a child of its own: a launch takes over its process."""

import json
import os
import signal
from collections.abc import Mapping
from contextlib import suppress

from stockade.errors import StockadeError, explained
from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.graph.check.compiled import HAND_OFF, OUTPUT
from stockade.graph.check.document import Agent
from stockade.graph.execute import results
from stockade.linux import kernel
from stockade.linux.children import Child, die_with
from stockade.messages import say
from stockade.run.session import Run

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_VALIDATE_SECONDS = 30  # a result can be made to keep a careless pattern busy for ever
_LONGEST_LINE = 8192


class Worker:
    """The runner's handle on that child: its output, and its result."""

    def __init__(self, agent: Agent, inputs: Mapping[str, str], run: Run) -> None:
        self.record = record = run.record
        self._agent, self._run = agent, run
        self._folder = os.path.join(record.folder, HAND_OFF)
        for folder in (record.folder, f"{self._folder}/inputs", f"{self._folder}/output"):
            os.makedirs(folder, 0o700)
        for name, text in inputs.items():
            write_atomically(f"{self._folder}/inputs/{name}.json", text.encode())
        self._rest = b""
        self.output, writing = os.pipe()
        self.talking = True
        parent = os.getpid()
        self.child = Child(agent.name, lambda: self._work(parent, writing), [writing])
        os.close(writing)
        os.set_blocking(self.output, False)

    def _work(self, parent: int, output: int) -> None:
        die_with(parent)
        for number in STOPPING:
            signal.signal(number, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(output, stream)
        try:
            self._execute()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_VALIDATE_SECONDS)
            path = f"{self._folder}/output/{os.path.basename(OUTPUT)}"
            report = {"result": results.collect(path, self._agent.output)}
        except (StockadeError, OSError) as error:
            report = {"error": str(failure := explained(error)), "hint": failure.hint}
        write_atomically(f"{self._folder}/report", json.dumps(report).encode())

    def _execute(self) -> None:
        program, known = self._run.request.argv[0], self._run.plan.warnings  # the check gave them
        outcome = self._run.execute(lambda text: None if text in known else say(text))
        if outcome.exec_error:
            raise StockadeError(f"{program}: {os.strerror(outcome.exec_error)}, inside the sandbox")
        if outcome.timed_out:
            raise StockadeError("its time limit ended it")
        if outcome.status:
            raise StockadeError(f"it exited with status {outcome.status}")

    def lines(self, *, last: bool = False) -> list[str]:
        """What it has printed since the last call. One read takes all that a pipe can hold."""
        with suppress(BlockingIOError):
            data = os.read(self.output, 1024 * 1024)
            self.talking = bool(data)
            self._rest += data
        *lines, self._rest = self._rest.split(b"\n")
        if self._rest and (last or len(self._rest) > _LONGEST_LINE):
            lines.append(self._rest)
            self._rest = b""
        return [line.removesuffix(b"\r").decode(errors="replace") for line in lines]

    def send(self, number: int) -> None:
        kernel.pidfd_send_signal(self.child.pidfd, number)

    def result(self) -> str:
        """Once it has ended. Raises the reason if there is none."""
        if (status := self.child.status()) == -signal.SIGALRM:
            raise StockadeError(f"its result could not be validated in {_VALIDATE_SECONDS}s")
        if status:
            raise StockadeError(f"its launcher died with status {status}")
        with open(f"{self._folder}/report") as file:
            report: dict[str, str] = json.load(file)
        if "error" in report:
            raise StockadeError(report["error"], hint=report["hint"])
        return report["result"]

    def close(self) -> None:
        self.child.stop()
        os.close(self.output)
        tree.remove(self._folder)
