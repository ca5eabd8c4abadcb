"""A write lease: whoever opens the file waits until the holder lets go."""

import fcntl
import os
import signal
import time
from contextlib import suppress

_ATTEMPTS = 20


class Lease:
    """`descriptor` becomes readable when someone waits. A process can have one."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDONLY)
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self.held = False
        # Not the usual SIGIO, which the watcher has another use for.
        signal.signal(signal.SIGURG, lambda *_: os.eventfd_write(self.descriptor, 1))

    def take(self) -> None:
        """It fails while another process has the file open."""
        for _ in range(0 if self.held else _ATTEMPTS):
            with suppress(BlockingIOError):
                fcntl.fcntl(self._file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self._file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                self.held = True
                return
            time.sleep(0.0002)

    def is_wanted(self) -> bool:
        with suppress(BlockingIOError):
            os.eventfd_read(self.descriptor)
        return self.held and fcntl.fcntl(self._file, fcntl.F_GETLEASE) != fcntl.F_WRLCK

    def release(self) -> None:
        if self.held:
            with suppress(BlockingIOError):  # the kernel ends one that is kept for too long
                fcntl.fcntl(self._file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        self.held = False

    def close(self) -> None:
        signal.signal(signal.SIGURG, signal.SIG_DFL)
        os.close(self._file)
        os.close(self.descriptor)
