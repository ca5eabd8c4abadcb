"""The command's standard streams.

A descriptor can be opened again through /proc, with all the rights that the host's mount gives. So
where a stream would give more than it seems to, its file is passed through the sandbox's mounts.
"""

import fcntl
import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.plan.devices import STANDARD
from stockade.plan.model import Mount, Type
from stockade.policy.model import Origin
from stockade.run.terminal import Terminal

_INPUT = "/run/stockade/stdin"


def input_mounts() -> list[Mount]:
    """`< notes.md` must not make that file writable."""
    status = os.fstat(0)
    read_only = fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    changeable = status.st_uid == os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not (stat.S_ISREG(status.st_mode) and status.st_nlink and read_only and changeable):
        return []
    path = os.readlink("/proc/self/fd/0")
    return [Mount(Type.BIND, _INPUT, Origin("standard input"), path, folder=False)]


def for_command(
    mounts: Sequence[Mount], gate: int, terminal: Terminal | None, stack: ExitStack
) -> list[int]:
    """Descriptors that the caller closes."""
    devices = {os.stat(path).st_rdev: path for path in STANDARD} if os.getuid() == 0 else {}
    streams = []
    for number in range(3):
        status = os.fstat(number)
        access = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
        if terminal and number in terminal.streams:
            streams.append(os.dup(terminal.slave))
        elif stat.S_ISCHR(status.st_mode) and status.st_rdev in devices:
            streams.append(os.open(f"/proc/{gate}/root{devices[status.st_rdev]}", access))
        elif number == 0 and any(mount.target == _INPUT for mount in mounts):
            streams.append(_reopen_input(gate, stack))
        else:
            streams.append(os.dup(number))
    return streams


def none(gate: int) -> list[int]:
    return [os.open(f"/proc/{gate}/root{os.devnull}", os.O_RDWR) for _ in range(3)]


def _reopen_input(gate: int, stack: ExitStack) -> int:
    ours, theirs = os.dup(0), os.open(f"/proc/{gate}/root{_INPUT}", os.O_RDONLY)
    if not os.path.samestat(os.fstat(ours), os.fstat(theirs)):
        raise StockadeError("the file on standard input was replaced", hint="try again")

    def share_position(source: int, sink: int) -> None:
        with suppress(OSError):
            os.lseek(sink, os.lseek(source, 0, os.SEEK_CUR), os.SEEK_SET)

    share_position(ours, theirs)
    for descriptor in (ours, theirs):
        stack.callback(os.close, descriptor)
    stack.callback(share_position, theirs, ours)  # whoever reads next goes on where it stopped
    return os.dup(theirs)
