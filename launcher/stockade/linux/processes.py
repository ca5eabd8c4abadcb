"""Finds a sandbox's processes among the host's."""

import os
from collections.abc import Collection
from contextlib import suppress

from stockade.linux import kernel
from stockade.linux.children import pids


def fields(task: str) -> list[str]:
    """The state and the parent come first. One that has gone counts as dead."""
    with suppress(FileNotFoundError, ProcessLookupError), open(f"{task}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split() or ["X", "0"]
    return ["X", "0"]


def family(init: int) -> list[int]:
    """It, and all below it."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(PermissionError):  # another user's, under hidepid
            children.setdefault(int(fields(f"/proc/{name}")[1]), []).append(int(name))
    found = [init]
    for pid in found:
        found += children.pop(pid, ())
    return found


def error_streams(init: int, members: Collection[int]) -> dict[int, int]:
    """Duplicates, by each one's pid in init's namespace. A socket cannot be opened by /proc."""
    namespace, found = os.stat(f"/proc/{init}/ns/pid"), {}
    for pid in family(init):
        with suppress(OSError):
            pidfd = kernel.pidfd_open(pid)  # first, in case the number passes to another process
            try:
                inside = os.path.samestat(os.stat(f"/proc/{pid}/ns/pid"), namespace)
                if inside and (number := pids(pid)[-1]) in members:
                    found[number] = kernel.pidfd_getfd(pidfd, 2)
            finally:
                os.close(pidfd)
    return found
