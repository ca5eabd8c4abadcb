"""The watcher's loop: it follows the host's folders from the release to the last sweep."""

import os
import select
import signal
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.fs import modes, tree
from stockade.linux import inotify, kernel, watches
from stockade.linux.children import wait_readable
from stockade.plan.model import GIT_UNHINDERED, Plan
from stockade.run.beside import Beside
from stockade.run.context import Context
from stockade.run.person import Person
from stockade.sandbox.interface import Waiting
from stockade.state.events import Remount
from stockade.typed import TYPE_CHECKING
from stockade.workspace.protect.cleanup import Cleanup
from stockade.workspace.protect.sweep import DEEP, Sweeper
from stockade.workspace.protect.touched import Touched

if TYPE_CHECKING:
    from stockade.run.inside_git import InsideGit

# Git writes a file in pieces of this size. One that ends there may not be finished.
_PIECE = 16384
_EMPTY_SECONDS, _PIECE_SECONDS = 0.5, 0.1
_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 0.2


class Loop:
    """Finds what has appeared or been replaced. `Beside` decides what becomes of it."""

    def __init__(self, plan: Plan, run: Context, cleanup: Cleanup, launcher: socket.socket) -> None:
        self._plan, self._run = plan, run
        self._cleanup = cleanup
        self._sweeper: Sweeper = cleanup.sweeper
        self._launcher = launcher
        self._events = watches.open_events(len(plan.watch.folders))
        self._unfinished: dict[str, float] = {}
        self._git: InsideGit | None = None
        self._git_waits = any(mount.target == GIT_UNHINDERED for mount in plan.mounts)
        if self._git_waits:  # now, while the sandbox is built
            from stockade.run import inside_git  # noqa: F401
        folders = filter(self._sweeper.writable, plan.watch.folders)
        self._touched = Touched(folders, plan.watch.since, plan.watch.markers)
        self._ended = self._unread = False
        self._closed: set[str] = set()
        self._dropped: set[str] = set()
        self._quiet = 0  # when nothing was last left to examine

    def run(self, sandbox: Waiting, ready: bytes) -> None:
        """`ready` is the message that the launcher waits for."""
        with ExitStack() as stack:  # each step of the end comes whatever went wrong before it
            stack.callback(self._events.close)
            means = stack.enter_context(ExitStack())
            stack.callback(lambda: self._cleanup.end(None if self._unread else self._touched))
            refused = self._watch_folders()
            pid, descriptors, _, _ = socket.recv_fds(self._launcher, 16, 1)
            if descriptors:
                [self._init] = descriptors
                zones = self._sweeper.baseline.zones
                self._mounts = sandbox.mount_guard(int(pid), zones)
                stack.callback(self._mounts.close)
                means.enter_context(modes.opened_by(self._mounts.join, lambda _: self._ended))
                person = Person(self._run.folder, int(pid), self._init)
                self._person = stack.enter_context(closing(person))
                self._beside = Beside(
                    self._plan, self._run, self._sweeper, self._mounts, person, self._events
                )
                stack.callback(self._beside.close)
                stack.callback(self._end_sandbox)
                for folder, mask in refused:
                    # If it is another user's, the sandbox cannot list or open it up either.
                    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                        self._enter(folder, mask)
                if self._git_waits:
                    from stockade.run.inside_git import InsideGit

                    places = self._plan, int(pid), self._run.folder
                    self._git = InsideGit(*places, self._cleanup.pins, self._mounts.activity)
                    stack.callback(self._git.close)
                    self._git.attend()
                self._unread = True
                if self._released(ready):
                    self._restore_mounts(None)
                    self._watch()
        if self._sweeper.faults:
            raise StockadeError(f"{self._sweeper.faults[0]}, so the run was stopped")

    def _watch_folders(self) -> list[tuple[str, int]]:
        """Returns those that are closed, which must wait for the sandbox's user namespace."""
        wanted = [(folder, inotify.APPEARED) for folder in self._touched.unchanged]
        wanted += ((os.path.dirname(p), inotify.REMOVED) for p in self._sweeper.baseline.links)
        for top in filter(self._sweeper.writable, self._plan.watch.matches):
            self._touched.note(top)
            for path, status in [(top, tree.status(top)), *self._sweeper.scan(top)]:
                if status and stat.S_ISREG(status.st_mode) and self._sweeper.suspect(path, status):
                    with suppress(PermissionError):  # then the last sweep is the only look
                        self._events.watch(path, inotify.MODIFY | inotify.CLOSE_WRITE)
        refused = []
        for folder, mask in wanted:
            try:
                self._events.watch(folder, mask)
            except PermissionError:
                self._touched.unknown = True
                refused.append((folder, mask))
        return refused

    def _released(self, message: bytes) -> bool:
        """Until the checks have passed, a missing mount is theirs to find, not ours to mend."""
        self._launcher.send(message)
        ready = wait_readable([self._launcher.fileno(), self._init], None)
        if self._init in ready:
            return False
        word, forks, _, _ = socket.recv_fds(self._launcher, 1, 1, socket.MSG_CMSG_CLOEXEC)
        for descriptor in forks:
            if self._git:
                self._git.vetting.begin(descriptor, self._launcher.fileno())
            else:
                os.close(descriptor)
        return bool(word)

    def _end_sandbox(self) -> None:
        kernel.pidfd_send_signal(self._init, signal.SIGKILL)
        wait_readable([self._init], None)
        self._ended = True
        while events := list(self._events.read()):
            self._note(events)
        self._unread = False
        self._mounts.follow_renames()

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._init, select.POLLIN)
        for descriptor in self._git.descriptors if self._git else ():
            poller.register(descriptor, select.POLLIN)
        ready: dict[int, int] = {}
        events: list[inotify.Event] = []
        while self._init not in ready and not self._sweeper.faults:
            # A build makes files by the thousand. Waking for each would take a core from it.
            resting = {self._events.descriptor: 0 if events else select.POLLIN}
            resting[self._person.descriptor] = select.POLLIN
            for descriptor, mask in (self._mounts.interest() | resting).items():
                poller.register(descriptor, mask)
            busy = self._busy(events) or self._beside.busy or (self._git and self._git.busy)
            ready = dict(poller.poll((_BUSY_SECONDS if busy else _IDLE_SECONDS) * 1000))
            self._person.accept()
            self._restore_mounts(ready)
            began = time.time_ns()
            self._handle(events := list(self._events.read()))
            if not self._busy(events):
                self._quiet = began
            self._cleanup.sync()
            if self._git:
                self._git.attend()
            if not self._sweeper.faults:
                self._beside.attend()

    def _busy(self, events: list[inotify.Event]) -> bool:
        return any((events, self._unfinished, self._closed, self._mounts.waiting, self._dropped))

    def _restore_mounts(self, ready: dict[int, int] | None) -> None:
        restored = self._mounts.restore(ready)
        self._dropped.update(restored.dropped)
        for path in restored.dropped:
            self._touched.note(path)
            self._quiet = 0  # their events were passed over while they counted as covered
        for path in restored.doubtful:
            self._beside.may_have_used(path)
        for path in restored.covered:
            self._run.log.record(Remount(path))
            self._beside.covered(path)

    def _note(self, events: list[inotify.Event]) -> None:
        for path, mask in events:
            self._touched.note(path)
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
        moved = any(mask & inotify.MOVED_TO and mask & inotify.IS_FOLDER for _, mask in events)
        if moved or (folders and self._beside.has_covered):
            self._mounts.follow_renames()
        again, self._closed = self._closed, set()
        dropped, self._dropped = self._dropped, set()
        for path in {*(event.path for event in events), *self._unfinished, *again, *dropped}:
            if path and self._sweeper.guards.rule_for(path, link=True):
                with self._once_open(path):
                    self._examine(path, tree.status(path))
        for folder in (*folders, *again):
            with self._once_open(folder):
                for path, status in self._sweeper.scan(folder, self._enter):
                    self._examine(path, status)
        self._beside.notice(events)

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
        # A configure script makes such a chain for a moment. What stays is for the last sweep.
        if folder.count("/") > DEEP:
            raise NotADirectoryError(folder)
        with self._once_open(folder), tree.readable(folder) as name:
            self._events.watch(folder, mask, by=name)
            self._beside.entered(folder)
            return
        raise NotADirectoryError(folder)  # so that a scan goes on with the others

    def _stays_empty(self, path: str) -> bool:
        """An agent's own sandbox mounts on empty files. Taking one would lift that mount."""
        if self._plan.policy.seccomp.value.user_namespaces:
            with suppress(OSError, modes.ClosedError), tree.readable(path) as name:
                self._events.watch(path, inotify.MODIFY | inotify.CLOSE_WRITE, by=name)
                return not os.stat(name).st_size
        return False

    def _examine(self, path: str, status: os.stat_result | None) -> None:
        deadline = self._unfinished.pop(path, None)
        if not status or not (rule := self._sweeper.suspect(path, status)):
            return
        if stat.S_ISREG(status.st_mode) and path not in self._sweeper.baseline.redirects:
            if not status.st_size and self._stays_empty(path):
                return
            if status.st_size % _PIECE == 0:
                patience = _PIECE_SECONDS if status.st_size else _EMPTY_SECONDS
                deadline = min(deadline or float("inf"), time.monotonic() + patience)
                if time.monotonic() < deadline:
                    self._unfinished[path] = deadline
                    return
            if self._beside.keep(path, status, self._quiet):
                return
            # What cannot be watched for later changes is not spared.
            with suppress(OSError, modes.ClosedError), tree.readable(path) as name:
                self._events.watch(path, inotify.MODIFY | inotify.CLOSE_WRITE, by=name)
                if self._sweeper.committed(path, status):
                    return
        self._sweeper.take(path, rule)
        self._beside.taken(path)
