"""Events in folders with no inotify instance, of which a user has few (see F_NOTIFY in fcntl(2)).

The kernel only signals that something has changed, so the events come from comparing listings. A
name that comes and goes between two of them shows as a change of its folder.
"""

import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.linux import inotify
from stockade.linux.inotify import Event

# Not queued ones, as a sandbox could fill the queue. SIGIO and SIGURG have other uses.
_FREE_SIGNALS = [signal.SIGPWR, signal.SIGVTALRM]
_CHANGES = fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_MODIFY | fcntl.DN_MULTISHOT
_RESERVE = 64  # descriptors, for the watcher's other work

# An inode's number is soon given out again, so a link, or a name that is new, has its ctime too.
_Entry = tuple[int, bool, int]


def _settled(stamp: int, looked: int) -> bool:
    """Would a change after that look have given another stamp? Some filesystems keep seconds."""
    return stamp < looked - (20_000_000 if stamp % 10**9 else 2 * 10**9)


class _Folder:
    def __init__(self, descriptor: int, path: str, number: int) -> None:
        self.descriptor, self.path, self.mask = descriptor, path, 0
        self.files: dict[str, tuple[int, ...]] = {}  # watched for writes
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, number)
        fcntl.fcntl(descriptor, fcntl.F_NOTIFY, _CHANGES)
        self._looked, self._stamp = time.time_ns(), os.fstat(descriptor).st_ctime_ns
        self._entries: dict[str, _Entry] | None = None
        self._entries = self._list()

    def _list(self) -> dict[str, _Entry]:
        found = {}
        with ExitStack() as stack:
            # Not by the descriptor itself: closing a duplicate of it would end the notices.
            stack.callback(os.close, own := os.open(".", os.O_DIRECTORY, dir_fd=self.descriptor))
            entries = stack.enter_context(os.scandir(own))
            for entry in entries:
                plain = (entry.inode(), entry.is_dir(follow_symlinks=False), 0)
                known = self._entries is None or self._entries.get(entry.name) == plain
                with suppress(FileNotFoundError):
                    stamped = entry.is_symlink() or not (known or plain[1])
                    stamp = stamped and entry.stat(follow_symlinks=False).st_ctime_ns
                    found[entry.name] = (*plain[:2], stamp)
        return found

    def stamp_of(self, name: str) -> tuple[int, ...]:
        with suppress(OSError):
            found = os.stat(name, dir_fd=self.descriptor, follow_symlinks=False)
            return found.st_ino, found.st_size, found.st_ctime_ns
        return ()

    def changes(self, stamp: int) -> Iterator[Event]:
        looked, self._looked = self._looked, time.time_ns()
        for name, before in list(self.files.items()):
            if (now := self.stamp_of(name)) != before or not (now and _settled(now[2], looked)):
                yield Event(f"{self.path}/{name}", inotify.MODIFY)
            self.files[name] = now
            if not now:
                del self.files[name]
        if stamp == self._stamp and _settled(stamp, looked):
            return
        changed, old = stamp != self._stamp, self._entries or {}
        self._entries = new = self._list()
        self._stamp = stamp
        yield from [Event(self.path, inotify.ATTRIB | inotify.IS_FOLDER)] * changed
        for name in old.keys() - new.keys() if self.mask & inotify.REMOVED else ():
            yield Event(f"{self.path}/{name}", inotify.DELETE)
        for name, entry in new.items():
            if entry != old.get(name) or not _settled(entry[2], looked):
                yield Event(f"{self.path}/{name}", inotify.MOVED_TO | inotify.IS_FOLDER * entry[1])


class Dnotify:
    """It has Inotify's methods, and takes a descriptor for each folder. A process can have two."""

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._folders: dict[tuple[int, int], _Folder] = {}
        self._room = os.sysconf("SC_OPEN_MAX") - _RESERVE
        self._signal = _FREE_SIGNALS.pop()
        signal.signal(self._signal, lambda *_: os.eventfd_write(self.descriptor, 1))

    def watch(self, path: str, mask: int, *, by: str = "") -> None:
        try:
            found = os.stat(by) if by else os.lstat(path)
            if stat.S_ISDIR(found.st_mode):
                self._folder(path, by).mask |= mask
            else:
                folder, name = self._folder(os.path.dirname(path), ""), os.path.basename(path)
                folder.files.setdefault(name, folder.stamp_of(name))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.EINVAL):  # the kernel may lack dnotify
                raise _exhausted() from None
            raise

    def _folder(self, path: str, by: str) -> _Folder:
        descriptor = os.open(by or path, os.O_DIRECTORY | (0 if by else os.O_NOFOLLOW))
        try:
            found = os.fstat(descriptor)
            if folder := self._folders.get(key := (found.st_dev, found.st_ino)):
                folder.path = path
                return folder
            if descriptor > self._room:
                raise _exhausted()
            self._folders[key] = _Folder(descriptor, path, self._signal)
            descriptor = -1
            return self._folders[key]
        finally:
            if descriptor >= 0:
                os.close(descriptor)

    def read(self) -> Iterator[Event]:
        try:
            os.eventfd_read(self.descriptor)
        except BlockingIOError:
            return
        for key, folder in list(self._folders.items()):
            try:
                if (found := os.fstat(folder.descriptor)).st_nlink:
                    yield from folder.changes(found.st_ctime_ns)
                    continue
            except PermissionError:  # the sandbox has closed it. The caller knows how to look in.
                yield Event(folder.path, inotify.MOVED_TO | inotify.IS_FOLDER)
                continue
            except FileNotFoundError:
                pass
            os.close(self._folders.pop(key).descriptor)

    def close(self) -> None:
        signal.signal(self._signal, signal.SIG_IGN)
        _FREE_SIGNALS.append(self._signal)
        for folder in self._folders.values():
            os.close(folder.descriptor)
        os.close(self.descriptor)


def _exhausted() -> StockadeError:
    return StockadeError(
        "no more folders can be watched for protected files",
        hint="end other runs, or raise fs.inotify.max_user_instances with sysctl, "
        "or the hard limit on open files (ulimit -Hn)",
    )
