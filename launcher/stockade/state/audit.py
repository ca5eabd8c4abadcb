"""The audit log: one JSON object a line, appended by the launcher and the gateway."""

import errno
import json
import os
import stat
import time
from collections.abc import Callable, Iterator

from stockade import lazy
from stockade.state import events
from stockade.typed import Any

FORMAT = 1
FILE_NAME = "audit.jsonl"
REGISTRY_ROUTE = "registry"  # the launcher's own requests, whose refusal is not the command's
# Text in a value cannot look like any of these, since its quotes are escaped.
_LINE_START = b'{"v": '
_ROUTINE = lazy.expression(rb'"decision": "allow"|"event": "(?:close|exec|exit)"')
_QUARANTINE = b'"event": "quarantine"'


def new_run_id() -> str:
    """Sorts by time, in UTC."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def open_log(path: str) -> int:
    # O_NONBLOCK: a pipe planted under the name must fail, not wait for a reader.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    descriptor = os.open(path, flags, 0o600)
    os.set_blocking(descriptor, True)
    return descriptor


def open_copy(folder: str, run: str) -> int:
    """A run's file in a folder that many users may write, and perhaps none may list."""
    # A set-group-ID folder is how an administrator names the group that may read the logs.
    mode = 0o640 if os.stat(folder).st_mode & stat.S_ISGID else 0o600
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    descriptor = os.open(path := f"{folder}/{run}.jsonl", flags, mode)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            raise OSError(errno.EEXIST, "something else has its name", path)
        if status.st_mode & mode != mode:
            os.fchmod(descriptor, mode)  # whatever the user's umask is
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class AuditLog:
    """Appends one run's events to its log, and to any copies."""

    def __init__(self, run: str, descriptors: list[int]) -> None:
        self._run = run
        self.descriptors = descriptors
        self.written = 0  # bytes, by this process

    def record(self, event: events.Event) -> None:
        """Each line is one write, so those of several processes never mix."""
        now = time.time()
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}Z"
        record = {"v": FORMAT, "time": stamp, "run": self._run, **events.to_json(event)}
        line = json.dumps(record).encode() + b"\n"
        for descriptor in self.descriptors:
            if os.write(descriptor, line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.written += len(line)

    def free_space(self) -> float:
        """On the fullest disk that it is written to."""
        files = (each for each in self.descriptors if stat.S_ISREG(os.fstat(each).st_mode))
        disks = [disk for disk in map(os.fstatvfs, files) if disk.f_blocks]  # some have no size
        return min((disk.f_bavail * disk.f_frsize for disk in disks), default=float("inf"))


def _parse(line: bytes, path: str, warn: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """A line that a full disk cut short is passed over, but not the one that was appended to it."""
    try:
        event = json.loads(line[max(0, start := line.rfind(_LINE_START)) :])
    except ValueError:
        start = line.endswith(b"\n")  # otherwise it may still be being written
    else:
        yield event
    if start:
        warn(f"a line of {path} is damaged, so an event is missing from this report")


def incidents(path: str, warn: Callable[[str], None], start: int = 0) -> Iterator[events.Event]:
    """The events from an offset on, without the routine ones that make up a long log."""
    with open(path, "rb") as file:
        file.seek(start)
        for line in file:
            if line.rfind(_LINE_START) or not _ROUTINE.search(line):
                stored = (e for e in _parse(line, path, warn) if e.get("route") != REGISTRY_ROUTE)
                yield from filter(None, map(events.from_json, stored))


def quarantines(path: str, start: int) -> tuple[list[events.Quarantine], int]:
    """Those from an offset on, and the offset to go on from. No other line is parsed."""
    found: list[events.Quarantine] = []
    with open(path, "rb") as file:
        file.seek(start)
        while lines := file.readlines(1 << 20):
            for line in lines:
                if not line.endswith(b"\n"):
                    return found, start
                start += len(line)
                for stored in _parse(line, path, lambda _: None) if _QUARANTINE in line else ():
                    found.append(events.Quarantine(stored["path"], stored["rule"]))
    return found, start


def follow(
    path: str, live: Callable[[], bool], warn: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Every event so far as it is stored, then each new one until the run has ended."""
    with open(path, "rb") as file:
        line, going = b"", True
        while True:
            line += file.readline()
            if line.endswith(b"\n"):
                yield from _parse(line, path, warn)
                line = b""
            elif not going:
                return
            elif going := live():  # once it has ended, one more pass finds its last lines
                time.sleep(0.1)
