"""Gets past the modes of the user's own files without changing them.

In a user namespace that maps the user's ids, a process has CAP_DAC_OVERRIDE over the user's files.
It can never leave, and there other users' files all seem to be nobody's. So a process joins one
only when it meets a closed file, and only if it has no sandbox left to start.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from stockade.errors import StockadeError
from stockade.linux import kernel


class ClosedError(StockadeError):
    """Only a change of mode would open it, and a command may be using it."""

    def __init__(self, path: str, mode: int, why: str) -> None:
        super().__init__(
            f"cannot use {path} without changing its mode ({mode & 0o7777:03o}): {why}",
            hint="open it to its owner with chmod, or wait until no run is live there",
        )
        self.path = path
        self.mode = mode


class _Means:
    def __init__(self, join: Callable[[], None] | None, idle: Callable[[str], bool]) -> None:
        self.join = join
        self.idle = idle
        self.why = "its group is not your main one" if join else "a run is live there"


_means = [_Means(None, lambda _: True)]


@contextmanager
def opened_by(join: Callable[[], None] | None, idle: Callable[[str], bool]) -> Iterator[None]:
    """`join` enters the namespace. Where that is not enough, as for a file of another group,
    a path for which `idle` is true has its mode changed for a moment."""
    _means.append(_Means(join, idle))
    try:
        yield
    finally:
        _means.pop()


def open_up(descriptor: int, needed: int, stack: ExitStack) -> None:
    """Have these permissions of the owner's until the stack closes."""
    status = os.fstat(descriptor)
    if status.st_mode & needed == needed or status.st_uid != os.getuid():
        return
    name, means = f"/proc/self/fd/{descriptor}", _means[-1]
    if means.join and kernel.denied(name, needed >> 6):
        join, means.join = means.join, None
        try:
            join()
        except (OSError, StockadeError) as error:
            means.why = f"no user namespace could be joined ({error})"
    if not kernel.denied(name, needed >> 6):
        return
    if not means.idle(path := os.readlink(name)):
        raise ClosedError(path, status.st_mode, means.why)
    os.chmod(name, status.st_mode | needed)
    stack.callback(os.chmod, name, status.st_mode)
