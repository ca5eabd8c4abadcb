"""A started bubblewrap whose gate is waiting for the token."""

import marshal
import os
import signal
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import START_SECONDS, wait_readable
from stockade.plan.model import Plan
from stockade.run.terminal import Terminal
from stockade.sandbox.bubblewrap import binary, faults
from stockade.sandbox.bubblewrap.keeper import Keeper
from stockade.sandbox.bubblewrap.sources import Sources

_P_PIDFD = 3


class Sandbox:
    def __init__(
        self,
        plan: Plan,
        bwrap: binary.Bubblewrap,
        sources: Sources,
        terminal: Terminal | None,
        stack: ExitStack,
    ) -> None:
        self._plan = plan
        self._bwrap = bwrap
        self._stack = stack
        self._init: int | None = None
        self._channel, far = socket.socketpair()
        stack.enter_context(self._channel)
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.filters = [_memory_file(program, stack) for program in plan.filters]
        steps = binary.arguments(
            plan, bwrap, lambda mount: f"/proc/self/fd/{sources.descriptor(mount)}", self.filters
        )
        words = _memory_file(b"".join(os.fsencode(w) + b"\0" for s in steps for w in s), stack)
        with open(os.path.join(os.path.dirname(__file__), "gate.py")) as file:
            gate = [plan.interpreter, "-IS", "-c", file.read(), str(far.fileno())]
        inherited = [far.fileno(), words, *self.filters, *sources.descriptors]
        argv = [bwrap.path, "--args", str(words), *gate]
        self.keeper = Keeper(argv, inherited, terminal, stack)
        stack.callback(self.stop)
        far.close()

    def wait_for_gate(self) -> tuple[int, int]:
        """The gate's pid, as the kernel reports it, and a pidfd."""
        if not wait_readable([self._channel.fileno()], START_SECONDS):
            raise StockadeError(f"bubblewrap built no sandbox in {START_SECONDS} seconds")
        ready, ancillary, _, _ = self._channel.recvmsg(1, socket.CMSG_SPACE(12))
        if not ready:
            wait_readable([self.keeper.channel.fileno()], 2)
            raise faults.explain(self.keeper.child.last_words(), self._bwrap.path)
        pid: int = struct.unpack("3i", ancillary[0][2])[0]
        pidfd = kernel.pidfd_open(pid)
        self._stack.callback(os.close, pidfd)
        return pid, pidfd

    @contextmanager
    def while_waiting(self, gate: int) -> Iterator[None]:
        """If the gate is killed, whichever step comes next fails in a way of its own."""
        try:
            yield
        except OSError:
            if wait_readable([gate], 0.1):
                raise StockadeError("the sandbox was killed as it started") from None
            raise

    def guard(self, init: int, seconds: float | None) -> None:
        self._init = kernel.pidfd_open(init)
        self.keeper.guard(self._init, seconds)

    def release(self, argv: Sequence[str], streams: list[int]) -> None:
        """Only now does the sandbox get the real streams. bubblewrap has never had them."""
        environment = self._plan.environment.variables()
        folders = [""] if "/" in argv[0] else os.get_exec_path(environment)
        token = (
            [os.fsencode(word) for word in argv],
            [os.fsencode(os.path.join(folder, argv[0])) for folder in folders if argv[0]],
            {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            os.fsencode(self._plan.start),
        )
        socket.send_fds(self._channel, [b"!"], streams)
        for descriptor in streams:
            os.close(descriptor)
        self._channel.sendall(marshal.dumps(token))
        self._channel.shutdown(socket.SHUT_WR)

    def exec_error(self) -> int:
        """After the run: the errno with which the command failed to start, or 0."""
        with suppress(BlockingIOError, ConnectionResetError):
            return int.from_bytes(self._channel.recv(1, socket.MSG_DONTWAIT))
        return 0

    def stop(self) -> None:
        """Returns when every process inside is gone. May be called twice."""
        if self._init is not None:
            kernel.pidfd_send_signal(self._init, signal.SIGKILL)
        if self.keeper.channel.fileno() != -1:
            self.keeper.stop()
        if self._init is not None:
            wait_readable([self._init], None)
            with suppress(ChildProcessError):
                os.waitid(_P_PIDFD, self._init, os.WEXITED)
            os.close(self._init)
            self._init = None


def _memory_file(data: bytes, stack: ExitStack) -> int:
    file = stack.enter_context(open(kernel.memfd_create("stockade"), "w+b", 0))  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file.fileno()
