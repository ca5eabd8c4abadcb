"""Events in folders (see inotify(7))."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.typed import NamedTuple, Protocol

MODIFY, ATTRIB, CLOSE_WRITE, OPEN = 0x2, 0x4, 0x8, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, IGNORED, IS_FOLDER = 0x4000, 0x8000, 0x40000000
APPEARED, REMOVED = CREATE | MOVED_TO, DELETE | MOVED_FROM
_DONT_FOLLOW, _MASK_ADD = 0x2000000, 0x20000000
_FOR_A_RUN = 4  # instances, at most


class Event(NamedTuple):
    """What happened to one path."""

    path: str
    mask: int


class Events(Protocol):
    """Inotify, or what stands in for it."""

    descriptor: int

    def watch(self, path: str, mask: int, *, by: str = "") -> None: ...

    def read(self) -> Iterator[Event]: ...

    def close(self) -> None: ...


class NoInstanceError(StockadeError):
    """The user has no inotify instance to spare."""


def share_with(runs: int) -> None:
    """For this process and its forks. Beside that many runs, a quarter must stay for editors."""
    with suppress(OSError), open("/proc/sys/fs/inotify/max_user_instances", "rb") as file:
        Inotify.scarce = runs * _FOR_A_RUN >= int(file.read()) * 3 // 4


class Inotify:
    """An inotify instance that remembers the path of each watch."""

    scarce = False

    def __init__(self, *, though_scarce: bool = False) -> None:
        self.descriptor = -1
        with suppress(OSError):
            self.descriptor = kernel.inotify_init() if though_scarce or not self.scarce else -1
        if self.descriptor < 0:
            raise NoInstanceError("no inotify instance is to spare")
        self._paths: dict[int, str] = {}

    def watch(self, path: str, mask: int, *, by: str = "") -> None:
        """Watching it again, as after a rename, brings its path up to date."""
        flags = mask | _MASK_ADD | (0 if by else _DONT_FOLLOW)
        try:
            self._paths[kernel.inotify_add_watch(self.descriptor, by or path, flags)] = path
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise StockadeError(
                "no more folders can be watched for protected files",
                hint="end other runs, or raise fs.inotify.max_user_watches with sysctl",
            ) from None

    def close(self) -> None:
        """Closing waits some 10 ms for a grace period, so the kernel's garbage collector does it.

        The last reference is left in a socket's queue, together with the last one to that socket.
        """
        sender, holder = socket.socketpair()
        with sender, holder:
            socket.send_fds(sender, [b"!"], [self.descriptor, holder.fileno()])
            os.close(self.descriptor)

    def read(self) -> Iterator[Event]:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self.descriptor, 1 << 20)
        position = 0
        while position < len(data):
            watch, mask, _, length = struct.unpack_from("iIII", data, position)
            name = os.fsdecode(data[position + 16 : position + 16 + length].rstrip(b"\0"))
            position += 16 + length
            if mask & IGNORED:
                self._paths.pop(watch, None)
            elif mask & OVERFLOW or watch in self._paths:
                path = self._paths.get(watch, "")
                yield Event(f"{path}/{name}" if name else path, mask)
