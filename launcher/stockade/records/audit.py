"""The audit log: one JSON object a line, appended by the launcher and the gateway."""

import errno
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

FORMAT = 1
FILE_NAME = "audit.jsonl"


def new_run_id() -> str:
    """Sorts by time, in UTC."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def open_log(path: str) -> int:
    # O_NONBLOCK: a pipe planted under the name must fail, not wait for a reader.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    descriptor = os.open(path, flags, 0o600)
    os.set_blocking(descriptor, True)
    return descriptor


class AuditLog:
    def __init__(self, run: str, descriptors: list[int]) -> None:
        self._run = run
        self.descriptors = descriptors

    def write(self, event: str, **fields: object) -> None:
        """Each line is one write, so those of several processes and threads never mix."""
        now = time.time()
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}Z"
        record = {"v": FORMAT, "time": stamp, "run": self._run, "event": event, **fields}
        line = json.dumps(record).encode() + b"\n"
        for descriptor in self.descriptors:
            if os.write(descriptor, line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def events(path: str) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as file:
        for line in file:
            try:
                yield json.loads(line)
            except ValueError:
                continue  # cut short by a full disk


def follow(path: str, live: Callable[[], bool]) -> Iterator[dict[str, Any]]:
    """Every event so far, then each new one until the run has ended."""
    with open(path, "rb") as file:
        line, going = b"", True
        while True:
            line += file.readline()
            if line.endswith(b"\n"):
                with suppress(ValueError):
                    yield json.loads(line)
                line = b""
            elif not going:
                return
            elif going := live():  # once it has ended, one more pass finds its last lines
                time.sleep(0.1)
