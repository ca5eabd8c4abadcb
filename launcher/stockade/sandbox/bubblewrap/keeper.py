"""The process between the launcher and bubblewrap.

It leads the session of the private terminal, and it outlives a killed launcher just long enough to
end the sandbox: `--die-with-parent` alone misses a bubblewrap that is still starting. It also holds
the time limit while the launcher is suspended.
"""

import _signal  # type: ignore[import-not-found]  # `signal` takes 1 ms to name a mask's members
import fcntl
import os
import signal
import socket
import termios
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import Child, exit_status, wait_readable
from stockade.sandbox.interface import Pty

_DONE, _STOP = b"done", b"stop"


class Keeper:
    """The launcher's handle on that process."""

    def __init__(
        self,
        argv: Sequence[str],
        inherited: Sequence[int],
        terminal: Pty | None,
        stack: ExitStack,
    ) -> None:
        self.channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        rescue, real = terminal.rescuer(stack) if terminal else (None, [])
        slave = terminal.slave if terminal else None
        keep = [far.fileno(), *inherited, *real, *([] if slave is None else [slave])]

        def job() -> None:
            if not _keep(far, argv, inherited, slave) and rescue:
                rescue()

        with far:
            self.child = Child("bubblewrap", job, keep)

    def _ask(self, message: str, *descriptors: int) -> None:
        try:
            socket.send_fds(self.channel, [message.encode()], descriptors)
        except OSError:
            raise StockadeError("bubblewrap's keeper was killed") from None

    def guard(self, init: int) -> None:
        """Hand over the pidfd of the sandbox's first process, whose death ends all the others."""
        self._ask("guard", init)

    def hasten(self, seconds: float) -> None:
        """Kill the sandbox after that long, unless it is due sooner."""
        self._ask(f"hasten {seconds}")

    def bring_to_foreground(self, group: int) -> None:
        """Give a process group the private terminal. Only the session's members can."""
        self._ask(f"foreground {group}")
        with suppress(ConnectionResetError):
            if self.channel.recv(64, socket.MSG_PEEK) == _DONE:  # otherwise the run has ended
                self.channel.recv(64)

    def status(self) -> int | None:
        """bubblewrap's exit status, once the channel is readable. None if the keeper was killed."""
        with suppress(ConnectionResetError):
            if report := self.channel.recv(64):
                return int(report)
        return None

    def dismiss(self) -> None:
        """It kills bubblewrap, and then ends. May be called twice."""
        with suppress(OSError):
            self.channel.send(_STOP)
        self.channel.close()


def _keep(
    channel: socket.socket,
    argv: Sequence[str],
    inherited: Sequence[int],
    terminal: int | None,
) -> bool:
    """Returns whether the launcher asked for the end, and did not die."""
    kernel.set_name("stockade-keep")
    _signal.pthread_sigmask(signal.SIG_BLOCK, _signal.valid_signals())
    if terminal is not None:
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        os.dup2(terminal, 1)  # bubblewrap then binds it at /dev/console, which gives it a name
    for descriptor in inherited:
        os.set_inheritable(descriptor, True)
    os.chdir("/")
    pid = _spawn(argv)
    doomed: list[int] = []
    try:
        for descriptor in inherited:
            os.close(descriptor)
        return _serve(channel, pid, doomed)
    except ConnectionError:
        return False
    finally:
        os.killpg(pid, signal.SIGKILL)
        for init in doomed:
            kernel.pidfd_send_signal(init, signal.SIGKILL)
        os.waitpid(pid, 0)


def _spawn(argv: Sequence[str]) -> int:
    # Not posix_spawn, which leaves the C library's own signals ignored in the command.
    if not (pid := os.fork()):
        os.setpgid(0, 0)  # the sandbox's first process can signal the group that it is in
        _signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execve(argv[0], list(argv), {})
    with suppress(PermissionError):  # it has got there first
        os.setpgid(pid, pid)
    return pid


def _serve(channel: socket.socket, pid: int, doomed: list[int]) -> bool:
    watched = [channel.fileno(), kernel.pidfd_open(pid)]
    deadline = None
    while True:
        ready = wait_readable(watched, deadline and min(3600, max(0, deadline - time.monotonic())))
        if deadline and time.monotonic() >= deadline:
            kernel.pidfd_send_signal(doomed[0], signal.SIGKILL)
            deadline = None
        if channel.fileno() in ready:
            message, descriptors, _, _ = socket.recv_fds(channel, 64, 1)
            doomed += descriptors
            match message.split():
                case [b"guard"]:
                    pass  # its descriptor is all that it says
                case [b"hasten", seconds]:
                    deadline = min(deadline or float("inf"), time.monotonic() + float(seconds))
                case [b"foreground", group]:
                    with suppress(OSError):  # the command has already gone
                        os.tcsetpgrp(1, int(group))
                    channel.send(_DONE)
                case _:
                    return message == _STOP
        elif ready:
            channel.send(b"%d" % exit_status(pid))
            watched.pop()
