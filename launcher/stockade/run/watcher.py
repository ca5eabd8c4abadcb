"""The process that looks after the host's files during a run.

It works while the launcher is suspended, and if the launcher is killed it stays for the last sweep.
"""

import json
import os
import select
import signal
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import prctl

from stockade.errors import StockadeError
from stockade.fs import modes, tree
from stockade.git.command import Git
from stockade.linux import inotify, kernel
from stockade.linux.children import Child, wait_readable
from stockade.plan.model import Plan
from stockade.run.context import Context
from stockade.sandbox.interface import Waiting
from stockade.state.events import Event, Remount
from stockade.workspace.protect.cleanup import Cleanup
from stockade.workspace.protect.sweep import Sweeper

_READY = b"ready"
# Git writes a file in pieces of this size. One that ends there may not be finished.
_PIECE = 16384
_EMPTY_SECONDS, _PIECE_SECONDS = 0.5, 0.1
_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 0.2


class Watcher:
    """The launcher's handle. On any fault the watcher kills the sandbox, and `finish` says why."""

    def __init__(self, plan: Plan, sandbox: Waiting, run: Context) -> None:
        """It gets ready while the sandbox is built."""
        self._channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._begun = self._finished = False

        def watch() -> None:
            baseline, folders, tracked = plan.watch
            git, name = Git(plan.untrusted.program), os.path.basename(run.folder)
            cleanup = Cleanup.start(name, baseline, tracked, git, run.state, run.log.record)
            _Loop(cleanup, far, run.log.record).run(sandbox, folders)
            if plan.policy.workspace.value == "review":
                from stockade.workspace.review.held_changes import keep_originals

                keep_originals(run.folder, git, run.state)

        def job() -> None:
            prctl.set_name("stockade-watch")  # `killall stockade` then leaves it to sweep
            fault: list[str] = []
            try:
                watch()
            except StockadeError as error:
                fault = [str(error), error.hint]
            except OSError as error:
                fault = [f"cannot guard the workspace, so the run was stopped: {error}", ""]
            far.send(json.dumps(fault).encode())
            while far.recv(1):  # to the supervisor, an exit before the end of this is a death
                pass

        with far:
            self.child = Child("the watcher", job, [far.fileno(), *run.log.descriptors])

    def guard(self, init: int) -> None:
        """Hand over the sandbox's first process, whose death ends all the others."""
        pidfd = kernel.pidfd_open(init)
        with suppress(ConnectionError):  # `begin` says what became of it
            socket.send_fds(self._channel, [b"%d" % init], [pidfd])
        os.close(pidfd)

    def _receive(self) -> None:
        message = b""
        with suppress(ConnectionResetError):
            message = self._channel.recv(1 << 16)
        self._finished = message != _READY
        if not message:
            hint = self.child.last_words()
            raise StockadeError("the watcher died, so the run was stopped", hint=hint)
        if self._finished and (fault := json.loads(message)):
            raise StockadeError(fault[0], hint=fault[1])

    def begin(self) -> None:
        self._begun = True
        self._receive()
        try:
            self._channel.send(b"!")
        except ConnectionError:
            self._receive()

    def finish(self) -> None:
        """Once the sandbox is gone: wait for the last sweep."""
        try:
            self._channel.shutdown(socket.SHUT_WR)  # it may still wait for a sandbox
            while not self._finished:
                self._receive()
        except StockadeError:
            if self._begun:  # otherwise the start has failed for a reason of its own
                raise
        finally:
            self.child.stop()
            self._channel.close()


class _Loop:
    def __init__(
        self, cleanup: Cleanup, launcher: socket.socket, report: Callable[[Event], None]
    ) -> None:
        self._cleanup = cleanup
        self._sweeper: Sweeper = cleanup.sweeper
        self._launcher = launcher
        self._report = report
        self._events = inotify.Inotify()
        self._unfinished: dict[str, float] = {}
        self._touched = False
        self._ended = False
        self._closed: set[str] = set()

    def run(self, sandbox: Waiting, folders: list[str]) -> None:
        with ExitStack() as stack:  # each step of the end comes whatever went wrong before it
            stack.callback(self._events.close)
            means = stack.enter_context(ExitStack())
            stack.callback(lambda: self._cleanup.end(sweep=self._touched))
            refused = self._watch_folders(folders)
            pid, descriptors, _, _ = socket.recv_fds(self._launcher, 16, 1)
            if descriptors:
                [self._init] = descriptors
                zones = self._sweeper.baseline.zones
                self._mounts = sandbox.mount_guard(int(pid), zones)
                stack.callback(self._mounts.close)
                means.enter_context(modes.opened_by(self._mounts.join, lambda _: self._ended))
                stack.callback(self._end_sandbox)
                for folder, mask in refused:
                    # If it is another user's, the sandbox cannot list or open it up either.
                    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                        self._enter(folder, mask)
                if self._released():
                    self._restore_mounts(None)
                    self._watch()
        if self._sweeper.faults:
            raise StockadeError(f"{self._sweeper.faults[0]}, so the run was stopped")

    def _watch_folders(self, folders: list[str]) -> list[tuple[str, int]]:
        """Returns those that are closed, which must wait for the sandbox's user namespace."""
        wanted = [(folder, inotify.APPEARED) for folder in filter(self._sweeper.writable, folders)]
        wanted += ((os.path.dirname(p), inotify.REMOVED) for p in self._sweeper.baseline.links)
        refused = []
        for folder, mask in wanted:
            try:
                self._events.watch(folder, mask)
            except PermissionError:
                self._touched = True  # whatever comes of it, the last sweep is due
                refused.append((folder, mask))
        return refused

    def _released(self) -> bool:
        """Until the checks have passed, a missing mount is theirs to find, not ours to mend."""
        self._launcher.send(_READY)
        ready = wait_readable([self._launcher.fileno(), self._init], None)
        return self._init not in ready and bool(self._launcher.recv(1))

    def _end_sandbox(self) -> None:
        kernel.pidfd_send_signal(self._init, signal.SIGKILL)
        wait_readable([self._init], None)
        self._ended = True
        while events := list(self._events.read()):
            self._note(events)
        self._mounts.follow_renames()

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._init, select.POLLIN)
        ready: dict[int, int] = {}
        events: list[inotify.Event] = []
        while self._init not in ready and not self._sweeper.faults:
            # A build makes files by the thousand. Waking for each would take a core from it.
            resting = {self._events.descriptor: 0 if events else select.POLLIN}
            for descriptor, mask in (self._mounts.interest() | resting).items():
                poller.register(descriptor, mask)
            busy = events or self._unfinished or self._closed or self._mounts.waiting
            ready = dict(poller.poll((_BUSY_SECONDS if busy else _IDLE_SECONDS) * 1000))
            self._restore_mounts(ready)
            self._cleanup.sync()
            self._handle(events := list(self._events.read()))

    def _restore_mounts(self, ready: dict[int, int] | None) -> None:
        for path in self._mounts.restore(ready):
            self._report(Remount(path))

    def _note(self, events: list[inotify.Event]) -> None:
        self._touched |= bool(events)
        for path, mask in events:
            # Even if it has gone again: the host's git may have read it meanwhile.
            if mask & inotify.APPEARED and path in self._sweeper.baseline.redirects:
                self._sweeper.redirected(path)
                kernel.pidfd_send_signal(self._init, signal.SIGKILL)

    def _handle(self, events: list[inotify.Event]) -> None:
        self._note(events)
        folders = [
            path for path, mask in events if mask & inotify.IS_FOLDER and mask & inotify.APPEARED
        ]
        if any(mask & inotify.OVERFLOW for _, mask in events):
            folders = self._sweeper.guards.roots
        if any(mask & inotify.MOVED_TO and mask & inotify.IS_FOLDER for _, mask in events):
            self._mounts.follow_renames()
        again, self._closed = self._closed, set()
        for path in {*(event.path for event in events), *self._unfinished, *again}:
            if path and self._sweeper.guards.rule_for(path, link=True):
                with self._once_open(path):
                    self._examine(path, tree.status(path))
        for folder in (*folders, *again):
            with self._once_open(folder):
                for path, status in self._sweeper.scan(folder, self._enter):
                    self._examine(path, status)

    @contextmanager
    def _once_open(self, path: str) -> Iterator[None]:
        """A folder that nobody can search can wait: no program on the host gets into it either."""
        try:
            yield
        except modes.ClosedError as error:
            if error.mode & 0o111 or not stat.S_ISDIR(error.mode):
                raise StockadeError(f"{error}, so the run was stopped") from None
            self._closed.add(path)

    def _enter(self, folder: str, mask: int = inotify.APPEARED) -> None:
        with self._once_open(folder), tree.readable(folder) as name:
            self._events.watch(folder, mask, by=name)
            return
        raise NotADirectoryError(folder)  # so that a scan goes on with the others

    def _examine(self, path: str, status: os.stat_result | None) -> None:
        deadline = self._unfinished.pop(path, None)
        if not status or not (rule := self._sweeper.suspect(path, status)):
            return
        if stat.S_ISREG(status.st_mode) and path not in self._sweeper.baseline.redirects:
            if status.st_size % _PIECE == 0:
                patience = _PIECE_SECONDS if status.st_size else _EMPTY_SECONDS
                deadline = min(deadline or float("inf"), time.monotonic() + patience)
                if time.monotonic() < deadline:
                    self._unfinished[path] = deadline
                    return
            # What cannot be watched for later changes is not spared.
            with suppress(OSError, modes.ClosedError), tree.readable(path) as name:
                self._events.watch(path, inotify.MODIFY | inotify.CLOSE_WRITE, by=name)
                if self._sweeper.committed(path, status):
                    return
        self._sweeper.take(path, rule)
