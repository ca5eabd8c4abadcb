"""A run that outlives its terminal. The launcher runs on the pty of a holder, as on any other."""

import fcntl
import mmap
import os
import signal
import socket
import stat
import sys
import termios
from contextlib import suppress

from stockade.errors import EXIT_REFUSED
from stockade.linux import kernel
from stockade.linux.children import die_with, wait_readable
from stockade.run.holder import Holder

_PIPE_SECONDS = 0.2


class Detaching:
    """`fork` returns twice: in the process that was started, and in the launcher."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._attached = mmap.mmap(-1, 1)

    def watched(self) -> bool:
        return bool(self._attached[0])

    def fork(self) -> int | None:
        """None in the launcher. Otherwise 0 once the boundary is checked, or else the status."""
        near, far = socket.socketpair()
        if not os.fork():
            near.close()
            self._fork_launcher(far)
            return None
        far.close()
        with near:
            return report[0] if (report := near.recv(1)) else EXIT_REFUSED

    def _fork_launcher(self, caller: socket.socket) -> None:
        os.setsid()
        master, slave = os.openpty()
        sizes = (termios.tcgetwinsize(stream) for stream in range(3) if os.isatty(stream))
        termios.tcsetwinsize(master, next(filter(all, sizes), (24, 80)))
        checked, self._checked = os.pipe()
        holder = os.getpid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if launcher := os.fork():
            try:
                kernel.keep_only([master, checked, caller.fileno()])
                os.chdir("/")
                kernel.set_name("stockade-hold")
                Holder(self._folder, launcher, master, self._attached).serve(checked, caller)
            finally:
                os._exit(0)
        die_with(holder)
        os.setsid()
        fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
        # Until the check has passed, warnings and refusals are for whoever started the run.
        self._own = sys.stdout, sys.stderr
        self._callers = [open(os.dup(n), "w", errors="backslashreplace") for n in (1, 2)]  # noqa: SIM115
        sys.stdout, sys.stderr = self._callers
        for stream in range(_has_input(), 3):
            os.dup2(slave, stream)
        for descriptor in (master, slave, checked, caller.detach()):
            os.close(descriptor)

    def checked(self) -> None:
        sys.stdout, sys.stderr = self._own
        for stream in self._callers:
            with suppress(OSError):
                stream.close()
        os.write(self._checked, b"!")
        os.close(self._checked)


def _has_input() -> bool:
    """A file, or a pipe with something in it. An idle pipe is only what a script has inherited."""
    if stat.S_ISFIFO(mode := os.fstat(0).st_mode) and wait_readable([0], _PIPE_SECONDS):
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return stat.S_ISREG(mode)
