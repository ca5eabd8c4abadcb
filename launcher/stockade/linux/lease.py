"""Write leases: whoever opens a leased file waits until the holder lets go."""

import errno
import fcntl
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

_ATTEMPTS, _PAUSE_SECONDS = 20, 0.0002
_UNASKED_SECONDS, _JAMMED_SECONDS = 0.2, 5
_NO_DESCRIPTOR = 2**31 - 1


def unavailable() -> str:
    """Why this process can take none, if that is so."""
    try:
        fcntl.fcntl(_NO_DESCRIPTOR, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        if error.errno != errno.EBADF:  # a filter has answered before the kernel
            return "the sandbox around this one refuses file leases"
    with open("/proc/sys/fs/leases-enable", "rb", buffering=0) as file:
        return "" if int(file.read()) else "fs.leases-enable is 0"


class _Door:
    def __init__(self, path: str) -> None:
        self.file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o444)
        self.shut = False
        self.opened = time.monotonic()

    def close(self) -> None:
        """It fails while another process has the file open."""
        for _ in range(0 if self.shut else _ATTEMPTS):
            with suppress(BlockingIOError):
                # Not the usual SIGIO, which the watcher has another use for.
                fcntl.fcntl(self.file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                self.shut = True
                return
            time.sleep(_PAUSE_SECONDS)

    def open(self) -> None:
        if self.shut:
            with suppress(BlockingIOError):  # the kernel ends a lease that is kept for too long
                fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self.shut, self.opened = False, time.monotonic()
            time.sleep(_PAUSE_SECONDS)

    def is_wanted(self) -> bool:
        return self.shut and fcntl.fcntl(self.file, fcntl.F_GETLEASE) != fcntl.F_WRLCK

    def is_safe(self) -> bool:
        """A process that keeps this one open must not shut the others out of the second."""
        return self.shut or time.monotonic() > self.opened + _JAMMED_SECONDS


class Airlock:
    """Two new files that are read in turn. One is always leased, so nobody passes both unseen.

    `descriptor` becomes readable when someone waits. A process can have one.
    """

    def __init__(self, outer: str, inner: str) -> None:
        self._doors = _Door(outer), _Door(inner)
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self.ajar = False  # then `admit` is due again soon
        signal.signal(signal.SIGURG, lambda *_: os.eventfd_write(self.descriptor, 1))

    def admit(self, prepare: Callable[[], bool], *, expected: bool) -> None:
        """Let those who wait go one step. None leaves before `prepare` has said that they may.

        Before Linux 6.1, one who was too slow for an open door waits on without a sign. So while
        anyone is `expected`, the doors are also opened now and then unasked.
        """
        with suppress(BlockingIOError):
            os.eventfd_read(self.descriptor)
        unasked = expected and time.monotonic() > self._doors[1].opened + _UNASKED_SECONDS
        outer, inner = self._doors
        inner.close()
        if inner.is_safe() and (unasked or outer.is_wanted()):
            outer.open()
        outer.close()
        if outer.is_safe() and (unasked or inner.is_wanted()) and prepare():
            inner.open()
            inner.close()
        # A wish that came while the other door was open has had its only signal.
        self.ajar = any(not door.shut or door.is_wanted() for door in self._doors)

    def close(self) -> None:
        signal.signal(signal.SIGURG, signal.SIG_DFL)
        for descriptor in (self.descriptor, *(door.file for door in self._doors)):
            os.close(descriptor)
