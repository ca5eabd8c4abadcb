"""What the processes of a pid namespace have done lately, by counters that only the kernel sets."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.linux import forks, kernel
from stockade.linux.children import pids

_CENSUS_SECONDS = 0.5
_REAPING_SECONDS = 0.1  # a process that has ended cannot be read until its parent has waited for it
_ATTEMPTS = 3


class _Counter:
    """A reading, and since when it has stood. One that fails is left out."""

    def __init__(self, read: Callable[[], object]) -> None:
        self._read = read
        self._value: object = None
        self._since = 0  # by the clock that stamps files

    def sample(self) -> bool:
        value = None
        with suppress(OSError, StockadeError):
            value = self._read()
        if value is not None and value != self._value:
            self._value, self._since = value, time.time_ns()
        return value is not None

    def stood_since(self, moment: int) -> bool:
        return self._since < moment and self.sample() and self._since < moment


class Activity:
    """Samples of one namespace. Where one is missing or unreadable, nothing is ruled out."""

    def __init__(self, init: int) -> None:
        self._init = init
        self._proc = f"/proc/{init}/root/proc"
        self._scheduled = _Counter(self._read_scheduled)
        self._stored = _Counter(self._read_stored)
        self._ended = _Counter(self._count_ended)
        self._probes = self._counted = 0
        self._next_wait = 0.0
        self._next_sample, self._next_census = 0.0, time.monotonic() + _CENSUS_SECONDS / 2

    def processes(self) -> list[str]:
        with suppress(FileNotFoundError, ProcessLookupError):  # the namespace has ended
            return [f"{self._proc}/{name}" for name in os.listdir(self._proc) if name.isdigit()]
        return []

    def _threads(self) -> list[str]:
        return [f"{p}/task/{task}" for p in self.processes() for task in os.listdir(f"{p}/task")]

    def sample(self) -> None:
        """However often it is called, it takes a fiftieth of the time at most."""
        if (began := time.monotonic()) < self._next_sample:
            return
        used = time.process_time()
        self._scheduled.sample()
        self._stored.sample()
        self._next_sample = began + min(50 * (time.process_time() - used), 2)
        if began > self._next_census:
            if not self._scheduled.stood_since(self._counted):
                self._counted = time.time_ns()
                self._ended.sample()
            self._next_census = began + _CENSUS_SECONDS

    def slept_since(self, moment: int) -> bool:
        """Has no thread run at all?"""
        with suppress(OSError):
            # A thread's time is added up only at ticks while it stays on a processor.
            states = (_read(f"{t}/stat").rpartition(b") ")[2][:1] for t in self._threads())
            return b"R" not in states and self._scheduled.stood_since(moment)
        return False

    def stored_nothing_since(self, moment: int) -> bool:
        """Has no process put data into a clean page of a file on a disk?

        A child that nobody waits for takes its count with it. `ended_nothing_since` rules that out.
        """
        if (now := time.monotonic()) > self._next_wait:  # seldom, or a sandbox could stall us
            while not self._stored.sample() and time.monotonic() < now + _REAPING_SECONDS:
                self._next_wait = now + 20 * _REAPING_SECONDS
        return self._stored.stood_since(moment)

    def ended_nothing_since(self, moment: int) -> bool:
        return self._ended.stood_since(moment)

    def _read_scheduled(self) -> dict[str, bytes] | None:
        found = {thread: _read(f"{thread}/schedstat") for thread in self._threads()}
        counted = found.get(f"{self._proc}/1/task/1", b"0 0 0\n") != b"0 0 0\n"
        return found if counted else None

    def _read_stored(self) -> int | None:
        """A parent takes over a child's count. So children are read first, and none is missed."""
        for _ in range(_ATTEMPTS):
            with suppress(OSError):  # one is ending
                texts = [_read(f"{process}/io") for process in reversed(self.processes())]
                counts = [int(text.split(b"write_bytes:")[1].split()[0]) for text in texts]
                return sum(counts) if counts else None
            time.sleep(0.002)
        return None

    def _count_ended(self) -> int:
        """Only a member can read the last process id, so one is made there that ends at once."""
        self._probes += 1
        alive = len(self._threads())
        return int(forks.call("counting processes", self._probe)) - self._probes - alive

    def _probe(self) -> int:
        namespace = os.open(f"/proc/{self._init}/ns/pid", os.O_RDONLY)
        depth = len(pids(self._init))
        kernel.enter(namespace)
        kernel.forbid_tracing()  # nothing inside may trace it, or reach its files through /proc
        if not (pid := os.fork()):
            os._exit(0)
        try:
            return pids(pid)[depth - 1]
        finally:
            os.kill(pid, signal.SIGKILL)  # the sandbox may have stopped it
            os.waitpid(pid, 0)

    def mappings(self) -> Iterator[int]:
        """The inode of each file that a process shares memory with."""
        for process in self.processes():
            with suppress(FileNotFoundError, ProcessLookupError):
                for fields in map(bytes.split, _read(f"{process}/maps").splitlines()):
                    if fields[1].endswith(b"s"):
                        yield int(fields[4])


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
