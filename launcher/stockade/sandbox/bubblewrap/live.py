"""The launcher's hold on a sandbox that is built: the release, signals, and further commands."""

import marshal
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType

from stockade.errors import StockadeError
from stockade.fs.paths import search_folders
from stockade.linux import kernel
from stockade.linux.children import Child, wait_readable
from stockade.sandbox.bubblewrap.keeper import Keeper
from stockade.sandbox.interface import GRACE_SECONDS, Command, Running

ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def compiled(module: ModuleType, *arguments: object) -> bytes:
    """Its code and the arguments, for the same Python inside, which then need not compile it."""
    code = module.__spec__.loader.get_code(module.__name__)  # type: ignore[union-attr]
    return marshal.dumps((code, *arguments))  # type: ignore[arg-type]


def fork_init(control: socket.socket, program: bytes, *descriptors: int) -> None:
    """The fork calls that compiled module's `serve`, with the descriptors and its arguments."""
    with open(kernel.memfd_create("stockade"), "wb", 0) as file:
        os.pwrite(file.fileno(), program, 0)
        socket.send_fds(control, [b"!"], [file.fileno(), *descriptors])


class Gate:
    """Checked once `check` has handed it out, and Running once it is released."""

    init: int
    network: int  # the namespace

    def __init__(
        self, pid: int, channel: socket.socket, control: int, keeper: Keeper, stack: ExitStack
    ) -> None:
        self._control = stack.enter_context(socket.socket(fileno=control))
        self._control.shutdown(socket.SHUT_RD)  # init is told things, and never listened to
        self._control.setblocking(False)
        self.forks = [control]
        self.pid, self.pidfd, self.released = pid, kernel.pidfd_open(pid), False
        stack.callback(os.close, self.pidfd)
        self.ended = keeper.channel.fileno()
        self._channel, self._keeper = channel, keeper
        self.helpers: list[Child] = []
        self.killed_for_memory: Callable[[], int] = lambda: 0

    def bring_to_foreground(self) -> None:
        self._keeper.bring_to_foreground(self.pid)

    def release(self, command: Command) -> Running:
        """Only now does the sandbox get the real streams. bubblewrap has never had them."""
        argv, environment, start, streams = command
        self._idle, name = not argv, argv[0] if argv else ""
        self._environment = {os.fsencode(n): os.fsencode(v) for n, v in environment.items()}
        self._start = os.fsencode(start)
        with open(f"/proc/{self.pid}/oom_score_adj", "rb", buffering=0) as file:
            self._oom_score = file.read()
        folders = [""] if "/" in name else search_folders(environment)
        programs = [os.fsencode(os.path.join(folder, name)) for folder in folders if name]
        if self._idle:
            self._control.send(b"stay")
        socket.send_fds(self._channel, [b"!"], streams)
        for descriptor in streams:
            os.close(descriptor)
        token = (list(map(os.fsencode, argv)), programs, self._environment, self._start)
        self._channel.sendall(marshal.dumps(token))
        self._channel.shutdown(socket.SHUT_WR)
        self.released = True
        return self

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        if self._idle and number in ENDING:
            with suppress(OSError):
                self._control.send(b"end")
            self.kill_within(GRACE_SECONDS)
        elif not to_group:
            kernel.pidfd_send_signal(self.pidfd, number)
        elif not wait_readable([self.pidfd], 0):  # its number is still its own
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def stopped_by(self) -> int | None:
        with (
            suppress(FileNotFoundError, ProcessLookupError),
            open(f"/proc/{self.pid}/stat", "rb", buffering=0) as file,
        ):
            fields = file.read().rpartition(b")")[2].split()
            if fields[0] == b"T" and not wait_readable([self.pidfd], 0):
                return int(fields[49])
        return None

    def kill_within(self, seconds: float) -> None:
        self._keeper.hasten(seconds)

    def status(self) -> int:
        status = self._keeper.status()
        if status is None or status < 0:
            raise StockadeError("bubblewrap was killed, so the run was stopped")
        return status

    def exec_error(self) -> int:
        with suppress(BlockingIOError, ConnectionResetError):
            return int.from_bytes(self._channel.recv(1, socket.MSG_DONTWAIT))
        return 0

    def new_starter(self, stack: ExitStack) -> list[int]:
        from stockade.sandbox.inside import starter

        return self.fork(stack, starter, self._environment, self._start, self._oom_score)

    def fork(self, stack: ExitStack, module: ModuleType, *arguments: object) -> list[int]:
        """Has a fork of init call that module's `serve`. Returns its socket and its pipe."""
        (answers, answering), (requests, requested) = os.pipe(), self._socket_pair()
        for descriptor in (answers, answering, requests, requested):
            stack.callback(os.close, descriptor)
        fork_init(self._control, compiled(module, *arguments), requested, answering)
        return [requests, answers]

    def _socket_pair(self) -> list[int]:
        """One made out here would let the sandbox list the host's network links."""
        near, far = socket.socketpair()

        def make() -> None:
            kernel.enter(self.network)
            ours, theirs = socket.socketpair()
            ours.shutdown(socket.SHUT_RD)
            socket.send_fds(far, [b"!"], [ours.fileno(), theirs.fileno()])

        with near, far:
            if failure := Child("making sockets", make, [self.network, far.fileno()]).failure():
                raise OSError(failure)
            return socket.recv_fds(near, 1, 2)[1]

    def new_terminal(self, stack: ExitStack) -> list[int]:
        # The mount at /dev/pts was checked, and nothing inside can replace it.
        master = os.open(f"/proc/{self.init}/root/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
        stack.callback(os.close, master)
        stack.callback(os.close, slave := kernel.open_pty_peer(master))
        return [master, slave]
