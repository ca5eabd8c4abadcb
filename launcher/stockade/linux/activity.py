"""What the processes of a pid namespace have done lately, by counters that only the kernel sets."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import prctl

from stockade.errors import StockadeError
from stockade.linux import forks, kernel

_SAMPLE_SECONDS = 0.5
_KEPT = 8


class _Sample(NamedTuple):
    time: int  # when it was complete, by the clock that stamps files
    last_pid: int
    scheduled: dict[int, bytes]  # by thread
    stored: dict[int, int]  # by process: write_bytes, which counts each page that it made dirty


class Activity:
    """Samples of one namespace. Where one is missing or unreadable, nothing is ruled out."""

    def __init__(self, init: int) -> None:
        self._init = init
        self._proc = f"/proc/{init}/root/proc"
        self._samples: deque[_Sample] = deque(maxlen=_KEPT)
        self._probes: deque[int] = deque(maxlen=1000)
        self._due = time.monotonic() + _SAMPLE_SECONDS / 2

    def processes(self) -> list[str]:
        with suppress(FileNotFoundError, ProcessLookupError):  # the namespace has ended
            return [f"{self._proc}/{name}" for name in os.listdir(self._proc) if name.isdigit()]
        return []

    def tick(self) -> bool:
        """Take a sample if one is due."""
        if (began := time.monotonic()) < self._due:
            return False
        with suppress(OSError):
            scheduled = self._scheduled()
            if self._samples and scheduled == self._samples[-1].scheduled:
                self._samples.append(self._samples[-1]._replace(time=time.time_ns()))
            else:
                last_pid, stored = self._last_pid(), self._stored()
                self._samples.append(_Sample(time.time_ns(), last_pid, scheduled, stored))
        self._due = began + max(_SAMPLE_SECONDS, min(25 * (time.monotonic() - began), 2))
        return True

    def _before(self, moment: int) -> _Sample | None:
        return next((each for each in reversed(self._samples) if each.time < moment), None)

    def slept_since(self, moment: int) -> bool:
        """Has no thread run at all?"""
        if before := self._before(moment):
            with suppress(OSError):
                return before.scheduled == self._scheduled()
        return False

    def stored_nothing_since(self, moment: int) -> bool:
        """Has no process put data into a clean page of a file on a disk?"""
        if not (before := self._before(moment)) or not before.stored:
            return False
        try:
            threads, stored = self._scheduled(), self._stored()
        except OSError:
            return False
        if stored != dict.fromkeys(stored, 0) | before.stored:
            return False
        # A process that has ended may have taken its counters with it.
        last_pid, known = self._last_pid(), {*threads, *self._probes}
        return 0 < before.last_pid < last_pid and all(
            pid in known for pid in range(before.last_pid, last_pid)
        )

    def _scheduled(self) -> dict[int, bytes]:
        found = {
            int(task): _read(f"{process}/task/{task}/schedstat")
            for process in self.processes()
            for task in os.listdir(f"{process}/task")
        }
        if found.get(1, b"0 0 0\n") == b"0 0 0\n":
            raise OSError("the kernel keeps no such counts")
        return found

    def _stored(self) -> dict[int, int]:
        with suppress(OSError):
            return {
                int(os.path.basename(p)): int(_read(f"{p}/io").split(b"write_bytes:")[1].split()[0])
                for p in self.processes()
            }
        return {}

    def _last_pid(self) -> int:
        """Only a member can read it, so a process is made there that ends at once. 0 if not."""
        with suppress(StockadeError):
            self._probes.append(forks.call("counting processes", self._probe))
            return self._probes[-1]
        return 0

    def _probe(self) -> int:
        namespace = os.open(f"/proc/{self._init}/ns/pid", os.O_RDONLY)
        depth = len(_pids(self._init))
        kernel.enter(namespace)
        prctl.set_dumpable(0)  # nothing inside may trace it, or reach its files through /proc
        if not (pid := os.fork()):
            os._exit(0)
        try:
            return _pids(pid)[depth - 1]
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


def _pids(pid: int) -> list[int]:
    """Its number in each namespace, from this one inwards."""
    line = _read(f"/proc/{pid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0]
    return list(map(int, line.split()))
