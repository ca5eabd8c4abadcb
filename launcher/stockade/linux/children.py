"""Forked helpers. Each has its own session, only the descriptors it needs, and a pidfd."""

import gc
import os
import select
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from stockade.linux import kernel

START_SECONDS = 30


def wait_readable(descriptors: Iterable[int], seconds: float | None) -> set[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {ready for ready, _ in poller.poll(None if seconds is None else seconds * 1000)}


def exit_status(pid: int) -> int:
    """Wait for a child to exit. It stays a zombie, so its number still names its group."""
    result = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert result
    return result.si_status if result.si_code == os.CLD_EXITED else -result.si_status


def pids(process: int | str) -> list[int]:
    """Its number in each namespace, from that of /proc inwards."""
    with open(f"/proc/{process}/status", "rb") as file:
        return list(map(int, file.read().partition(b"\nNSpid:")[2].partition(b"\n")[0].split()))


def reap_strays(init: int) -> None:
    """A pid namespace cannot end while a killed helper's child in it waits for this process."""
    depth = len(pids("self"))
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):  # most are no children of ours
            if pid != init and len(pids(pid)) > depth:
                os.waitpid(pid, os.WNOHANG)


def die_with(launcher: int) -> None:
    """Call it after any change of credentials, which clears the setting."""
    kernel.set_parent_death_signal(signal.SIGKILL)
    if os.getppid() != launcher:
        os._exit(1)


class Child:
    """A forked helper that is cut off from the terminal. Its errors are kept in a pipe."""

    def __init__(self, name: str, job: Callable[[], object], keep: Iterable[int] = ()) -> None:
        self.name = name
        # Non-blocking: a helper that complains more than the pipe holds must not stall.
        self._errors, errors = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        gc.freeze()  # a collection in either process would copy every page that they share
        self.pid = os.fork()
        if self.pid == 0:
            _run(job, keep, errors)
        os.close(errors)
        self.pidfd = kernel.pidfd_open(self.pid)

    def ended(self, seconds: float = 0) -> bool:
        return bool(wait_readable([self.pidfd], seconds))

    def status(self) -> int:
        return exit_status(self.pid)

    def last_words(self) -> str:
        with suppress(BlockingIOError):
            return " ".join(os.read(self._errors, 65536)[-1000:].decode(errors="replace").split())
        return ""

    def failure(self) -> str:
        """Wait for a helper that does one job. Empty if it succeeded."""
        try:
            return (self.last_words() or "it gave no reason") if self.status() else ""
        finally:
            self.stop()

    def stop(self, patience: float = 0) -> None:
        """End it. What it started in its group gets that many seconds to finish first."""
        kernel.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        deadline = time.monotonic() + patience
        # The launcher is a subreaper, so a helper's orphans are its own children. While it has
        # one in the group, the group's number cannot have passed to anyone else.
        with suppress(ChildProcessError):
            while True:
                if not os.waitpid(-self.pid, os.WNOHANG)[0]:
                    if time.monotonic() >= deadline:
                        os.killpg(self.pid, signal.SIGKILL)
                    time.sleep(0.001)
        os.close(self.pidfd)
        os.close(self._errors)


def _run(job: Callable[[], object], keep: Iterable[int], errors: int) -> None:
    status = 1
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        kernel.keep_only(keep, errors)
        job()
        status = 0
    except BaseException as error:
        os.write(2, os.fsencode(str(error) or type(error).__name__))
    finally:
        os._exit(status)  # never unwind into the launcher's code
