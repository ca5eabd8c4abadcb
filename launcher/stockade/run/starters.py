"""Further commands in a live sandbox, as a process outside its launcher runs them.

Each goes to a starter inside (sandbox/inside/starter.py). The sandbox can take that over, so
its answers are small numbers of fixed size, none is used outside, and no wait for one is endless
where the caller has set a limit. It is only ever given pipes, and the sandbox's own terminals.
"""

import _thread
import errno
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from stockade.errors import StockadeError, explained
from stockade.linux import rpc
from stockade.sandbox.handle import ANSWER_SECONDS, Order, StartedJob, Starter, status_for
from stockade.sandbox.inside import starter
from stockade.state import audit, events, runs

_KILL_SECONDS = 5
_LOOK_SECONDS = 1  # so that a wait notices a kill by another thread
_MAX_IDLE = 4
_KILLED = 128 + signal.SIGKILL


class EndedError(StockadeError):
    """The run takes no more commands."""


class LiveRun:
    """A run that takes further commands. Threads may share it."""

    def __init__(self, record: runs.Record) -> None:
        self.record = record
        self._idle: list[Starter] = []
        self._process = os.getpid()
        self._logging = _thread.allocate_lock()
        self._has_agents, logs = self.call("join")
        self._log = audit.AuditLog(record.id, list(logs))

    def close(self) -> None:
        with self._logging:
            while self._log.descriptors:
                os.close(self._log.descriptors.pop())
        self._idle.clear()

    def call(self, name: str, *arguments: object) -> rpc.Reply:
        try:
            with connect(self.record) as launcher:
                return rpc.ask(launcher, name, *arguments)
        except (OSError, ValueError) as error:
            raise unanswered(self.record, error) from None

    def log(self, event: events.Event) -> None:
        try:
            with self._logging:
                self._log.record(event)
        except OSError as error:
            hint = "free some disk space"
            raise StockadeError(f"the audit log cannot be written: {error}", hint=hint) from None

    def command_line(self, argv: Sequence[str]) -> Sequence[str]:
        """An agent gets the same options as under `run`."""
        return self.call("command", list(argv)).result if self._has_agents else argv

    def take(self) -> Starter:
        if self._process != os.getpid():  # a fork must not share its parent's
            self._process, self._idle = os.getpid(), []
        with suppress(IndexError):
            while (idle := self._idle.pop()).receive(0):
                pass  # it was killed, or has spoken out of turn
            return idle
        return self.new_starter()

    def new_starter(self) -> Starter:
        new = Starter(*self.call("starter").descriptors)
        kind, new.session = new.receive(ANSWER_SECONDS) or (0, 0)
        if kind != starter.READY:
            Starter(*self.call("starter").descriptors)  # raises if the run has ended meanwhile
            raise StockadeError(
                f"no further command can be started in run {self.record.id}",
                hint="the sandbox may be at its limit of processes or memory",
            )
        return new

    def put_back(self, idle: Starter) -> None:
        if len(self._idle) < _MAX_IDLE and self._log.descriptors:
            self._idle.append(idle)


def connect(record: runs.Record) -> socket.socket:
    return rpc.connect(f"{record.folder}/{runs.LAUNCHER_SOCKET}")


def unanswered(record: runs.Record, error: Exception) -> StockadeError:
    if isinstance(error, TimeoutError):
        return StockadeError(f"run {record.id} does not answer", hint="if it is suspended: fg")
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return explained(error)
    return EndedError(f"run {record.id} has ended", hint="see: stockade runs")


class Command(StartedJob):
    """One further command. One thread may wait for it while others signal it."""

    def __init__(self, run: LiveRun) -> None:
        self.status: int | None = None
        self.exec_error = 0
        self.lost = False  # the sandbox ended first
        self._run = run
        self._starter: Starter | None = None  # for as long as there is something to kill
        self._sending, self._receiving = _thread.allocate_lock(), _thread.allocate_lock()
        self._give_up_at = float("inf")

    def start(self, order: Order) -> None:
        """Raises OSError if the folder cannot be entered."""
        self._order = order
        words = (*order.argv, order.folder, *order.variables, *order.variables.values())
        if b"\0" in b"".join(map(os.fsencode, words)):
            raise ValueError("embedded null byte")
        if not all(name and b"=" not in name for name in map(os.fsencode, order.variables)):
            raise ValueError("illegal environment variable name")
        taken, answer = self._run.take(), None
        self._run.log(events.Exec(order.job, order.argv[0]))
        with suppress(ConnectionError, TimeoutError):
            taken.start(order, self._front)
            answer = taken.receive(ANSWER_SECONDS)
        self._starter, (kind, number) = taken, answer or (0, 0)
        if kind in (starter.NO_PROGRAM, starter.NO_FOLDER) and 0 < number < 256:
            self.exec_error = number
            self._end(status_for(number), free=True)
            if kind == starter.NO_FOLDER:
                raise OSError(number, os.strerror(number), order.folder)
        elif kind != starter.STARTED:
            self._end_orphan(taken)

    @property
    def descriptor(self) -> int:
        """Until it has ended: readable when `wait` has news."""
        assert self._starter
        return self._starter.answers.fileno()

    def _tell(self, *message: object) -> None:
        with self._sending:
            if self._starter:
                self._starter.tell(*message)

    def kill(self) -> None:
        """It and all that it has started, even after its own end. Returns when they are gone."""
        self._give_up_at = min(self._give_up_at, time.monotonic() + _KILL_SECONDS)
        self._tell("kill")
        self.wait(None)
        with self._receiving:
            while self._starter and (left := self._give_up_at - time.monotonic()) > 0:
                if self._starter.receive(left) == (0, 0):
                    break
            self.let_go()

    def let_go(self) -> None:
        """What it has left behind stays in the sandbox. If it still runs, it is killed."""
        with self._sending:
            self._starter = None

    def wait(self, seconds: float | None) -> int | None:
        deadline = float("inf") if seconds is None else time.monotonic() + seconds
        while self.status is None:
            left = max(0, min(_LOOK_SECONDS, deadline - time.monotonic()))
            if self._receiving.acquire(timeout=min(left, 0.01)):
                try:
                    self._listen(left)
                finally:
                    self._receiving.release()
            if not left:
                break
        return self.status

    def _listen(self, seconds: float) -> None:
        if self.status is not None:
            return
        if not (held := self._starter) or time.monotonic() > self._give_up_at:
            self._end(_KILLED, free=False)
            return
        match held.receive(seconds):
            case (starter.STOPPED, number):
                self._stopped = number
            case (starter.EXITED | starter.EXITED_LEAVING as kind, status) if status < 256:
                self._end(status, free=kind == starter.EXITED)
            case (_, _):
                self._end_orphan(held)

    def _end_orphan(self, dead: Starter) -> None:
        """Its starter has been killed, with the whole sandbox or by `kill -9 -1`."""
        self.let_go()
        try:
            (other := self._run.new_starter()).send("kill session", dead.session)
            other.receive(_KILL_SECONDS)
        except (StockadeError, OSError) as error:
            self.lost = isinstance(error, EndedError)
        self._end(_KILLED, free=False)

    def _end(self, status: int, *, free: bool) -> None:
        with self._sending:
            spent = self._order.terminal is not None or self._give_up_at < float("inf")
            if free and self._starter and not spent:
                self._run.put_back(self._starter)
                self._starter = None
        self.status = status
        if self._order.job == "run" and not self.lost:
            self._run.log(events.Exit(self._order.argv[0], status))
