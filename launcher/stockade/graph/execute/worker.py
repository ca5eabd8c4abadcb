"""One piece of an agent's work, in a child of its own: a launch takes over its process."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from stockade.errors import StockadeError, explained
from stockade.fs.files import write_atomically
from stockade.graph.execute.site import Refused
from stockade.linux import kernel
from stockade.linux.children import Child, die_with
from stockade.messages import say
from stockade.run.session import Run

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_VALIDATE_SECONDS = 30  # a result can be made to keep a careless pattern busy for ever
_LONGEST_LINE = 8192


def execute(run: Run) -> None:
    """In a worker. Raises unless the command ends with 0."""
    program, known = run.request.argv[0], run.plan.warnings  # the check gave them
    outcome = run.execute(lambda text: None if text in known else say(text))
    if outcome.exec_error:
        raise StockadeError(f"{program}: {os.strerror(outcome.exec_error)}, inside the sandbox")
    if outcome.stopped:
        raise Refused("stockade stop ended it")
    if outcome.timed_out:
        raise StockadeError("its time limit ended it")
    if outcome.status:
        raise StockadeError(f"it exited with status {outcome.status}")


def limit_validation() -> None:
    """In a worker, before the last thing that it does."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_VALIDATE_SECONDS)


class Worker:
    """The handle on that child: its output, and what its job returned."""

    def __init__(self, name: str, job: Callable[[], str], folder: str) -> None:
        self._report = f"{folder}/report"
        self._rest = b""
        self._output, writing = os.pipe()
        self._talking = True
        parent = os.getpid()
        self.child = Child(name, lambda: self._work(job, parent, writing), [writing])
        os.close(writing)
        os.set_blocking(self._output, False)

    @property
    def descriptors(self) -> list[int]:
        return [self.child.pidfd, *[self._output] * self._talking]

    def _work(self, job: Callable[[], str], parent: int, output: int) -> None:
        die_with(parent)
        for number in STOPPING:
            signal.signal(number, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(output, stream)
        report: dict[str, object]
        try:
            report = {"result": job()}
        except (StockadeError, OSError) as error:
            report = {"error": str(failure := explained(error)), "hint": failure.hint}
            report["refused"] = isinstance(error, Refused)
        write_atomically(self._report, json.dumps(report).encode())

    def lines(self, *, last: bool = False) -> list[str]:
        """What it has printed since the last call. One read takes all that a pipe can hold."""
        with suppress(BlockingIOError):
            data = os.read(self._output, 1024 * 1024)
            self._talking = bool(data)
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
        with open(self._report) as file:
            report: dict[str, str] = json.load(file)
        if "error" in report:
            kind = Refused if report["refused"] else StockadeError
            raise kind(report["error"], hint=report["hint"])
        return report["result"]

    def close(self) -> None:
        self.child.stop()
        os.close(self._output)
