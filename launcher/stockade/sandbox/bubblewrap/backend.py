"""Starts bubblewrap, checks what it built, and releases the gate that waits inside."""

import marshal
import os
import resource
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from stockade.errors import StockadeError
from stockade.host.untrusted import Untrusted
from stockade.linux import kernel
from stockade.linux.children import START_SECONDS, Child, wait_readable
from stockade.plan.model import Type
from stockade.sandbox.bubblewrap import binary, faults
from stockade.sandbox.bubblewrap.keeper import Keeper
from stockade.sandbox.bubblewrap.sources import Sources
from stockade.sandbox.interface import Checked, Command, Launch, MountGuard, Running, Waiting
from stockade.state.folder import State

_P_PIDFD = 3


class Bubblewrap:
    """The Backend. Making one refuses a kernel or a bubblewrap that cannot do the job."""

    def __init__(self, untrusted: Untrusted, state: State) -> None:
        if fault := faults.kernel_fault(os.uname().release):
            raise fault
        self._binary = binary.inspect(untrusted, state)
        self._state = state
        # The launcher needs a descriptor for each mount. The command gets the usual limit back.
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files[1],) * 2)

    def overlay_fault(self, target: str, layer: str) -> str | None:
        return binary.overlay_fault(self._binary, target, layer)

    def start(self, launch: Launch, stack: ExitStack) -> Waiting:
        return _Waiting(launch, self._binary, self._state, self._open_files, stack)


class _Waiting:
    def __init__(
        self,
        launch: Launch,
        bwrap: binary.Binary,
        state: State,
        open_files: tuple[int, int],
        stack: ExitStack,
    ) -> None:
        self._launch, self._bwrap, self._open_files, self._stack = launch, bwrap, open_files, stack
        self._afterwards = stack.enter_context(ExitStack())  # closes when every process is gone
        self._sources, self._mounts = Sources(launch.folder, stack), launch.mounts
        if os.getuid() == 0:
            from stockade.sandbox.bubblewrap import root

            self._mounts += root.disown_system(launch.mounts, self._sources, state.join("stage"))
        for mount in self._mounts:
            if mount.type is Type.REDIRECT:
                self._sources.link(mount.source)  # now, so that every fork knows it
        early, self._parts = list(self._mounts), None
        if len(early) > binary.LARGE_PLAN:
            from stockade.sandbox.bubblewrap import bulk

            bulk.check_room(self._mounts)
            self._parts = bulk.split(self._mounts)
            early = self._parts.early
            for mount in self._parts.late:
                if mount.type is Type.FILE:
                    self._sources.stored(mount.content)  # now, so that every fork knows it
        self._init_pidfd: int | None = None
        self._channel, far = socket.socketpair()
        stack.enter_context(self._channel)
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._filters = [_memory_file(program, stack) for program in launch.plan.filters]
        steps = binary.arguments(launch.plan, early, bwrap, self._sources.name, self._filters)
        words = _memory_file(b"".join(os.fsencode(w) + b"\0" for s in steps for w in s), stack)
        with open(os.path.join(os.path.dirname(__file__), "gate.py")) as file:
            gate = [launch.plan.interpreter, "-IS", "-c", file.read(), str(far.fileno())]
        inherited = [far.fileno(), words, *self._filters, *self._sources.descriptors]
        argv = [bwrap.path, "--args", str(words), *gate]
        self._keeper = Keeper(argv, inherited, launch.terminal, stack)
        stack.callback(self.stop)
        far.close()

    def mount_guard(self, init: int, zones: dict[str, bool]) -> MountGuard:
        from stockade.sandbox.bubblewrap.remount import Remounter

        return Remounter(self._mounts, self._sources, init, zones)

    @contextmanager
    def built(self, seconds: float | None) -> Iterator[tuple[int, int]]:
        from stockade.sandbox.bubblewrap import checks  # it loads while bubblewrap works

        gate = self._gate = self._wait_for_gate()
        try:
            self._init = checks.namespaces(gate.pid)
            self._init_pidfd = kernel.pidfd_open(self._init)
            self._keeper.guard(self._init_pidfd, seconds)
            yield self._init, self._namespace("net")
        except OSError:
            # If the gate is killed, whichever step comes next fails in a way of its own.
            if not gate.released and wait_readable([gate.pidfd], 0.1):
                raise StockadeError("the sandbox was killed as it started") from None
            raise

    def _wait_for_gate(self) -> "_Gate":
        if not wait_readable([self._channel.fileno()], START_SECONDS):
            raise StockadeError(f"bubblewrap built no sandbox in {START_SECONDS} seconds")
        ready, ancillary, _, _ = self._channel.recvmsg(1, socket.CMSG_SPACE(12))
        if not ready:
            wait_readable([self._keeper.channel.fileno()], 2)
            raise faults.explain(self._keeper.child.last_words(), self._bwrap.path)
        # The pid is the kernel's word, not the gate's.
        gate = _Gate(struct.unpack("3i", ancillary[0][2])[0], self._channel, self._keeper)
        self._stack.callback(os.close, gate.pidfd)
        return gate

    def _namespace(self, name: str) -> int:
        descriptor = os.open(f"/proc/{self._gate.pid}/ns/{name}", os.O_RDONLY)
        self._stack.callback(os.close, descriptor)
        return descriptor

    def check(self) -> Checked:
        from stockade.sandbox.bubblewrap import checks

        gate, plan, terminal = self._gate.pid, self._launch.plan, self._launch.terminal
        with checks.sealing(self._mounts, self._parts, self._sources, self._namespace("mnt")):
            checks.privileges(gate, self._init, self._filters)
            checks.network(gate)
        checks.mounts(gate, self._mounts, self._sources, terminal.slave if terminal else None)
        if plan.policy.limits.keys() & {"memory", "processes", "cpus"}:
            from stockade.sandbox import cgroup

            group = cgroup.Group(plan, [self._init, gate], self._afterwards)
            group.enforce()
            self._gate.killed_for_memory = group.killed_for_memory
        resource.prlimit(gate, resource.RLIMIT_NOFILE, self._open_files)
        if any(mount.type is Type.OVERLAY for mount in self._mounts):
            self._help_with_renames()
        return self._gate

    def _help_with_renames(self) -> None:
        from stockade.linux import notifications
        from stockade.sandbox.bubblewrap import renames

        near, far = socket.socketpair()
        namespace = self._namespace("mnt")
        job = partial(renames.serve, near, self._mounts, namespace, os.getpid())
        with near:
            helper = Child("the helper for renames", job, [near.fileno(), namespace])
        self._afterwards.callback(helper.stop)
        self._gate.helpers.append(helper)
        self._gate.trap = notifications.trap(), self._stack.enter_context(far)

    def stop(self) -> None:
        init, self._init_pidfd = self._init_pidfd, None
        if init is not None:
            kernel.pidfd_send_signal(init, signal.SIGKILL)
        if self._keeper.channel.fileno() != -1:
            self._keeper.stop()
        if init is not None:
            wait_readable([init], None)
            with suppress(ChildProcessError):
                os.waitid(_P_PIDFD, init, os.WEXITED)
            os.close(init)


class _Gate:
    """Checked once `check` has handed it out, and Running once it is released."""

    def __init__(self, pid: int, channel: socket.socket, keeper: Keeper) -> None:
        self.pid, self.pidfd, self.released = pid, kernel.pidfd_open(pid), False
        self.ended = keeper.channel.fileno()
        self._channel, self._keeper = channel, keeper
        self.helpers: list[Child] = []
        self.killed_for_memory: Callable[[], int] = lambda: 0
        self.trap: tuple[tuple[int, bytes], socket.socket] | None = None

    def bring_to_foreground(self) -> None:
        self._keeper.bring_to_foreground(self.pid)

    def release(self, command: Command) -> Running:
        """Only now does the sandbox get the real streams. bubblewrap has never had them."""
        argv, environment, start, streams = command
        folders = [""] if "/" in argv[0] else os.get_exec_path(environment)
        token = (
            [os.fsencode(word) for word in argv],
            [os.fsencode(os.path.join(folder, argv[0])) for folder in folders if argv[0]],
            {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            os.fsencode(start),
            self.trap and self.trap[0],
        )
        more = [self.trap[1].fileno()] if self.trap else []
        socket.send_fds(self._channel, [b"!"], streams + more)
        for descriptor in streams:
            os.close(descriptor)
        self._channel.sendall(marshal.dumps(token))
        self._channel.shutdown(socket.SHUT_WR)
        self.released = True
        return self

    def status(self) -> int:
        status = self._keeper.status()
        if status is None or status < 0:
            raise StockadeError("bubblewrap was killed, so the run was stopped")
        return status

    def exec_error(self) -> int:
        with suppress(BlockingIOError, ConnectionResetError):
            return int.from_bytes(self._channel.recv(1, socket.MSG_DONTWAIT))
        return 0


def _memory_file(data: bytes, stack: ExitStack) -> int:
    file = stack.enter_context(open(kernel.memfd_create("stockade"), "w+b", 0))  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file.fileno()
