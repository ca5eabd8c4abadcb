"""A command in a started sandbox, as a `subprocess.Popen`."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from stockade.api.results import Process, of_run
from stockade.run.relays import Relays
from stockade.run.starters import Command, LiveRun
from stockade.sandbox.handle import Order

_OPTIONS = {"bufsize", "encoding", "errors", "text", "universal_newlines"}
_STREAMS = ("stdin", "stdout", "stderr")
_SHORT_SECONDS = 0.003
_FIRST_PIPE = 10  # among the arguments of `_execute_child`
# How a cancelled task finds the process that its thread has started.
ON_START: ContextVar[Callable[[Process], object]] = ContextVar("ON_START", default=id)


class InnerProcess(Process):
    """Popen makes the pipes, and talks over them. A `pid` would be only the sandbox's word."""

    def __init__(self, run: LiveRun, order: Order, options: dict[str, Any]) -> None:
        self.run_id, self._log = run.record.id, run.record.log_path
        self._log_start = os.path.getsize(self._log)
        self.command, self._order = Command(run), order
        self._wanted = [options.pop(name, None) for name in _STREAMS]
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"a command in a started sandbox does not take {min(unknown)}")
        pipes = (
            name for name, w in zip(_STREAMS, self._wanted, strict=True) if w == subprocess.PIPE
        )
        options |= dict.fromkeys(pipes, subprocess.PIPE)
        super().__init__(list(order.argv), **options)
        ON_START.get()(self)

    def _execute_child(self, *arguments: Any) -> None:
        reads, _, _, writes, _, complains = arguments[_FIRST_PIPE : _FIRST_PIPE + 6]
        pipes = (reads, writes, complains)
        self._relays = Relays([_outer(number, each) for number, each in enumerate(self._wanted)])
        streams = [
            relay if pipe < 0 else pipe
            for pipe, relay in zip(pipes, self._relays.streams, strict=True)
        ]
        if self._wanted[2] == subprocess.STDOUT:
            streams[2] = streams[1]
        try:
            self.command.start(self._order._replace(streams=streams))
        except BaseException:
            self._relays.handed_over()
            self._relays.finish()
            raise
        self._relays.handed_over()
        for pipe in pipes:
            if pipe >= 0:
                os.close(pipe)

    def relay(self, *, unless_short: bool = False) -> None:
        """The threads for that would take longer to start than a short command does."""
        if self._relays and not (unless_short and self.command.wait(_SHORT_SECONDS) is not None):
            self._relays.begin()

    def _wait(self, timeout: float | None) -> int:
        with of_run(self.run_id):
            if (status := self.command.wait(timeout)) is None:
                raise subprocess.TimeoutExpired(self.args, timeout or 0)
        self._relays.finish()
        self.returncode = status
        return status

    def wait(self, timeout: float | None = None) -> int:
        return self._wait(timeout)

    def poll(self) -> int | None:
        return None if self.command.wait(0) is None else self._wait(0)

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        with of_run(self.run_id):
            self.relay(unless_short=not self.stdin)
            return super().communicate(input, timeout)

    def send_signal(self, sig: int) -> None:
        if sig == signal.SIGKILL:
            self.command.kill()
        else:
            self.command.send_signal(signal.Signals(sig))


def _outer(number: int, wanted: Any) -> int | None:
    """The caller's descriptor that a stream is relayed from or to. Input is not inherited."""
    if wanted is None:
        return number or None
    descriptor = wanted if isinstance(wanted, int) else wanted.fileno()
    return descriptor if descriptor >= 0 else None


def words(argv: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(argv, str | bytes | os.PathLike) or not argv:
        raise TypeError("give a list of arguments")
    return list(map(os.fsdecode, argv))
