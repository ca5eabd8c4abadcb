"""Sees the user's own git change a working tree, from the host's list of processes.

A sandbox cannot start a process outside its pid namespace, so it cannot forge one.
"""

import fcntl
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.git.repos import Repo
from stockade.git.vetting.line import WITH_VALUE
from stockade.linux import inotify, kernel
from stockade.linux.children import wait_readable
from stockade.typed import NamedTuple

CHECKS_OUT = {
    *("am", "checkout", "cherry-pick", "merge", "pull"),
    *("rebase", "reset", "restore", "revert", "switch"),
}
_TAKES_VALUE = WITH_VALUE["git"].split()
_NEWEST, _MOST = 32, 1024  # processes from before the last look, and in all
_MAX_REPOS = 50
_LOOKS = 200  # in one round of the watcher, so that a flood of opens cannot hold it up
_UNSEEN_NANOSECONDS = 500_000_000
_REMEMBERED_NANOSECONDS = 10_000_000_000


def command_of(argv: list[str]) -> str:
    """Git's subcommand, or nothing for another program."""
    words = iter(argv)
    if os.path.basename(next(words, "")) == "git":
        for word in words:
            if not word.startswith("-"):
                return word
            if word in _TAKES_VALUE:
                next(words, "")
    return ""


def arguments_in(process: str) -> list[str]:
    """For a folder of /proc."""
    return _read(f"{process}/cmdline").split("\0")


class _Process(NamedTuple):
    folder: str
    began: int  # by the clock that stamps files
    seen: int  # alive, for the last time
    pidfd: int


class OutsideGit:
    """Git opens a repository's config as it starts. Inside, it opens the private copy instead."""

    def __init__(self, repos: Iterable[Repo]) -> None:
        self._repos = [repo for repo in repos if repo.top][:_MAX_REPOS]
        self._opens: inotify.Inotify | None = None
        self._ended: list[tuple[_Process, int]] = []
        self._looks, self._looking = 0, False
        self.running: dict[int, _Process] = {}
        with suppress(OSError, StockadeError):  # with no instance to spare, there is less evidence
            self._pid_max, self._newest = int(_read("/proc/sys/kernel/pid_max")), _newest_pid()
            self._opens = inotify.Inotify() if self._repos else None
        if self._opens:
            # A checkout can be over in milliseconds, so it interrupts whatever else is going on.
            signal.signal(signal.SIGIO, self._look)
            fcntl.fcntl(self._opens.descriptor, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(self._opens.descriptor, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
            self.follow()

    def close(self) -> None:
        if self._opens:
            fcntl.fcntl(self._opens.descriptor, fcntl.F_SETFL, os.O_NONBLOCK)
            signal.signal(signal.SIGIO, signal.SIG_IGN)
            self._opens.close()

    def follow(self) -> None:
        """Once in each round."""
        self._looks = _LOOKS
        self._look()
        for repo in self._repos if self._opens else ():
            with suppress(OSError, StockadeError):  # again, since it is saved by rename
                assert self._opens
                self._opens.watch(f"{repo.common}/config", inotify.OPEN)
        self._look_for_ends()
        oldest = time.time_ns() - _REMEMBERED_NANOSECONDS
        self._ended = [(process, end) for process, end in self._ended if end > oldest]

    def _look_for_ends(self) -> None:
        """A sandbox can keep the watcher busy, so a late look must not lengthen git's time."""
        for pid, process in list(self.running.items()):
            now = time.time_ns()
            if wait_readable([process.pidfd], 0):
                self._ended.append((process, min(now, process.seen + _UNSEEN_NANOSECONDS)))
                del self.running[pid]
                os.close(process.pidfd)
            else:
                self.running[pid] = process._replace(seen=now)

    def was_changing(self, path: str, moment: int) -> bool:
        """Was such a command at work in the path's repository?"""
        self._look_for_ends()
        spans = [*self._ended, *((each, moment) for each in list(self.running.values()))]
        tops = [repo.top for repo in self._repos if repo.top and within(path, repo.top)]
        return any(
            process.began <= moment <= end and within(process.folder, top)
            for process, end in spans
            for top in tops
        )

    def _look(self, *_: object) -> None:
        if self._looking or not self._looks or not self._opens:
            return
        self._looking = True
        with suppress(OSError):
            while self._looks:
                before, self._newest = self._newest, _newest_pid()
                if not list(self._opens.read()):
                    break
                self._looks -= 1
                # On a busy machine a look is late, and many others have started since git did.
                last = _newest_pid()
                for back in range(min((last - before) % self._pid_max + _NEWEST, _MOST)):
                    with suppress(OSError):
                        self._examine((last - back) % self._pid_max)
        self._looking = False

    def _examine(self, pid: int) -> None:
        proc = f"/proc/{pid}"
        if pid in self.running or command_of(arguments_in(proc)) not in CHECKS_OUT:
            return
        if os.readlink(f"{proc}/ns/pid") == os.readlink("/proc/self/ns/pid"):
            folder = os.readlink(f"{proc}/cwd")
            # Its start is given in whole ticks, and a file's stamp may lag by one.
            ticks = int(_read(f"{proc}/stat").rpartition(")")[2].split()[19]) - 1
            now = time.time_ns()
            booted = now - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
            began = booted + ticks * 1_000_000_000 // os.sysconf("SC_CLK_TCK")
            try:
                self.running[pid] = _Process(folder, began, now, kernel.pidfd_open(pid))
            except ProcessLookupError:
                self._ended.append((_Process(folder, began, now, -1), now))


def _newest_pid() -> int:
    return int(_read("/proc/loadavg").split()[-1])


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read(4096))
