"""Starts bubblewrap, and checks what it built."""

import json
import os
import resource
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial

from stockade.errors import StockadeError
from stockade.host.untrusted import Untrusted
from stockade.linux import kernel
from stockade.linux.children import START_SECONDS, Child, reap_strays, wait_readable
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox.bubblewrap import binary, faults, gate
from stockade.sandbox.bubblewrap.keeper import Keeper
from stockade.sandbox.bubblewrap.live import Gate, compiled
from stockade.sandbox.bubblewrap.sources import Sources
from stockade.sandbox.interface import Checked, Launch, MountGuard, Waiting
from stockade.state.folder import State

_P_PIDFD = 3
_LOAD = "import marshal, posix; exec(marshal.loads(posix.read({}, 1 << 16))[0])"


class Bubblewrap:
    """The Backend. Making one refuses a kernel or a bubblewrap that cannot do the job."""

    def __init__(self, untrusted: Untrusted, state: State) -> None:
        if fault := faults.kernel_fault(os.uname().release):
            raise fault
        self._binary = binary.inspect(untrusted, state)
        self._state = state
        # The launcher needs a descriptor for each mount. The command gets the usual limit back.
        self.open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self.open_files[1],) * 2)

    def overlay_fault(self, target: str, layer: str) -> str | None:
        return binary.overlay_fault(self._binary, target, layer)

    def own_mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]:
        return []

    def start(self, launch: Launch, stack: ExitStack) -> Waiting:
        return _Waiting(launch, self._binary, self._state, self.open_files, stack)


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
        code = _memory_file(compiled(gate), stack)
        first = [launch.plan.interpreter, "-IS", "-c", _LOAD.format(code), str(far.fileno())]
        if any(mount.type is Type.OVERLAY for mount in self._mounts):
            from stockade.linux import notifications

            seccomp, program = notifications.trap()
            first += (str(seccomp), program.hex())
        # bubblewrap names its child in a file, and takes a byte once that has made the mounts.
        self._info, (self._mounted, byte) = _memory_file(b"", stack), socket.socketpair()
        stack.enter_context(self._mounted).send(b"!")
        progress = ("--info-fd", str(self._info), "--block-fd", str(byte.fileno()))
        words = _memory_file(
            b"".join(os.fsencode(w) + b"\0" for s in (progress, *steps) for w in s), stack
        )
        inherited = [far.fileno(), byte.fileno(), self._info, code, words, *self._filters]
        inherited += self._sources.descriptors
        argv = [bwrap.path, "--args", str(words), *first]
        self._keeper = Keeper(argv, inherited, launch.terminal, stack)
        stack.callback(self._reap)
        far.close()
        byte.close()
        # They load while bubblewrap works, and before the watcher forks.
        from stockade.sandbox.bubblewrap import checks, remount, sealer  # noqa: F401

    def mount_guard(self, init: int, zones: dict[str, bool]) -> MountGuard:
        from stockade.sandbox.bubblewrap.remount import Remounter

        return Remounter(self._mounts, self._sources, init, zones, self._launch.plan.gvisor)

    @contextmanager
    def built(self) -> Iterator[tuple[int, int]]:
        from stockade.sandbox.bubblewrap import checks

        try:
            self._init = self._named_init() or checks.parent(self._gate.pid)
            self._namespaces = checks.namespaces(self._init)
            self._init_pidfd = kernel.pidfd_open(self._init)
            self._keeper.guard(self._init_pidfd)
            self._network = self._namespace("net")
            yield self._init, self._network
        except OSError:
            # If the gate is killed, whichever step comes next fails in a way of its own.
            if not self._gate.released and wait_readable([self._gate.pidfd], 0.1):
                raise StockadeError("the sandbox was killed as it started") from None
            raise

    def _named_init(self) -> int | None:
        """Known while Python still starts inside. It is bubblewrap's word until `check`."""
        self._deadline = time.monotonic() + START_SECONDS
        wait_readable([self._mounted.fileno(), self._channel.fileno()], START_SECONDS)
        with suppress(OSError, ValueError, KeyError):  # a reset, if it ended with the byte unread
            self._mounted.recv(1, socket.MSG_DONTWAIT)
            return int(json.loads(os.pread(self._info, 4096, 0))["child-pid"])
        return None

    @cached_property
    def _gate(self) -> Gate:
        """Waits for it."""
        if not wait_readable([self._channel.fileno()], max(0, self._deadline - time.monotonic())):
            raise StockadeError(f"bubblewrap built no sandbox in {START_SECONDS} seconds")
        ready, ancillary, _, _ = self._channel.recvmsg(1, 64, socket.MSG_CMSG_CLOEXEC)
        if not ready:
            wait_readable([self._keeper.channel.fileno()], 2)
            raise faults.explain(self._keeper.child.last_words(), self._bwrap.path)
        parts = {kind: memoryview(data).cast("i") for _, kind, data in ancillary}
        control, *self._renames = parts[socket.SCM_RIGHTS]
        for listener in self._renames:
            self._stack.callback(os.close, listener)
        # The pid is the kernel's word, not the gate's.
        return Gate(
            parts[socket.SCM_CREDENTIALS][0], self._channel, control, self._keeper, self._stack
        )

    def _namespace(self, name: str) -> int:
        descriptor = os.open(f"/proc/{self._init}/ns/{name}", os.O_RDONLY)
        self._stack.callback(os.close, descriptor)
        return descriptor

    def check(self) -> Checked:
        from stockade.sandbox.bubblewrap import checks
        from stockade.sandbox.bubblewrap.sealer import Sealer

        plan, terminal, mounts = self._launch.plan, self._launch.terminal, self._mounts
        sealer = Sealer(mounts, self._parts, self._sources, self._init, self._namespace("mnt"))
        with closing(sealer):
            checks.membership(gate := self._gate.pid, self._init, self._namespaces)
            sealer.begin()
            checks.privileges(gate, self._init, self._filters, self._renames)
            checks.network(gate)
            sealer.wait()
            checks.mounts(gate, mounts, self._sources, terminal.slave if terminal else None)
        self._gate.init, self._gate.network = self._init, self._network
        if plan.gvisor:
            self._share_mounts()
        if plan.cgroup_limits:
            from stockade.sandbox import cgroup

            group = cgroup.Group(plan, [self._init, gate], self._afterwards)
            group.enforce()
            group.spare_init(gate)
            self._gate.killed_for_memory = group.killed_for_memory
        # A guest's files are all open in the one program that runs it.
        for process in () if plan.tier else (gate, self._init):
            resource.prlimit(process, resource.RLIMIT_NOFILE, self._open_files)
        for listener in self._renames:
            self._help_with_renames(listener)
        return self._gate

    def _share_mounts(self) -> None:
        """Later covers then reach runsc's namespace. All were private, so none is the host's."""
        namespace = self._namespace("mnt")

        def share() -> None:
            kernel.enter(namespace)
            kernel.mount("", "/", kernel.MS_REC | kernel.MS_SHARED)

        if failure := Child("sharing the mounts", share, [namespace]).failure():
            raise StockadeError(f"cannot prepare the sandbox's mounts for gVisor: {failure}")

    def _help_with_renames(self, listener: int) -> None:
        from stockade.sandbox.bubblewrap import renames

        namespace = self._namespace("mnt")
        prefix = "/root" * self._launch.plan.gvisor  # where runsc mounts a bundle's root
        job = partial(renames.serve, listener, self._mounts, namespace, os.getpid(), prefix)
        helper = Child("the helper for renames", job, [listener, namespace])
        self._afterwards.callback(helper.stop)
        self._gate.helpers.append(helper)

    def stop(self) -> None:
        if (init := self._init_pidfd) is not None:
            kernel.pidfd_send_signal(init, signal.SIGKILL)
        self._keeper.dismiss()
        if init is None:
            wait_readable([self._keeper.child.pidfd], None)
        while init is not None and not wait_readable([init], 0.2):
            reap_strays(self._init)

    def _reap(self) -> None:
        """Last, so that the keeper ends beside the other helpers."""
        self.stop()
        self._keeper.child.status()
        self._keeper.child.stop()
        if (init := self._init_pidfd) is not None:
            with suppress(ChildProcessError):
                os.waitid(_P_PIDFD, init, os.WEXITED)
            os.close(init)


def _memory_file(data: bytes, stack: ExitStack) -> int:
    file = stack.enter_context(open(kernel.memfd_create("stockade"), "w+b", 0))  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file.fileno()
