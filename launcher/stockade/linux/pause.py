"""Stops every thread of a pid namespace for a while.

It is done by ptrace. A timer or another process could undo a SIGSTOP, and a shell would notice one.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import Child, wait_readable
from stockade.linux.processes import family, fields

_SECONDS = 3
# After this, a thread that still waits in the kernel counts as stopped: the parent of a vfork waits
# there for its stopped child. It stops before it runs any code of its own.
_KERNEL_SECONDS = 0.2


class PauseError(StockadeError):
    """Some thread could not be stopped, as when a debugger inside already traces it."""


@contextmanager
def paused(init: int) -> Iterator[None]:
    """`init` is the namespace's first process. SIGKILL still ends them all."""
    near, far = socket.socketpair()
    with near:
        with far:
            tracer = Child("pausing", lambda: _hold(init, far), [far.fileno()])
        try:
            if not near.recv(1):
                raise PauseError(f"the sandbox cannot be paused: {tracer.last_words()}")
            yield
        finally:
            tracer.stop()


def _threads(init: int) -> set[int]:
    threads = set[int]()
    for pid in family(init):
        with suppress(FileNotFoundError, ProcessLookupError):
            threads.update(map(int, os.listdir(f"/proc/{pid}/task")))
    return threads


def _hold(init: int, caller: socket.socket) -> None:
    began, seized, still = time.monotonic(), set[int](), None
    # Done when a whole search finds nothing new, and all were stopped before it began.
    while (threads := _threads(init)) != still:
        if (waited := time.monotonic() - began) > _SECONDS:
            raise OSError("a process inside is being traced, or does not stop")
        for thread in threads - seized:
            with suppress(ProcessLookupError, PermissionError):  # it may be ending
                kernel.seize(thread)
                seized.add(thread)
        stopped = "tZX" + "D" * (waited > _KERNEL_SECONDS)
        states = ((fields(f"/proc/{t}/task/{t}")[0], t in seized) for t in threads)
        still = threads if all(s in (stopped if ours else "ZX") for s, ours in states) else None
    caller.send(b"!")
    # Killed threads cannot finish while they have a tracer.
    while fields(f"/proc/{init}")[0] == "t" and not wait_readable([caller.fileno()], 0.05):
        pass
