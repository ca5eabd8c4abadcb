"""The command of `verify`'s sandbox. It tries what it is asked to, and judges nothing.

It runs as `python -IS -c SOURCE GENERATION`, with a list of actions for itself and one for its
grandchild on standard input. No action changes a file, even where the boundary would let it.
"""

import ctypes
import errno
import hashlib
import json
import os
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from typing import Any

_SECONDS = 20
# No boundary answers with these, so they must not pass for a refusal.
_FAULTS = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.ESTALE)


def identity(status: os.stat_result) -> list[int]:
    return [status.st_dev, status.st_ino, status.st_mtime_ns]


def find(path: str) -> list[int]:
    return identity(os.stat(path))


def read(path: str) -> list[int]:
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    return find(path)


def write(path: str) -> list[int]:
    """A folder gets a file with no name. A file is opened, and nothing is written."""
    before = os.stat(path)
    try:
        unnamed = os.O_TMPFILE if stat.S_ISDIR(before.st_mode) else 0
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK | unnamed, 0o600))
    except OSError as error:
        # The kernel gives these only after it has found that writing is permitted.
        if error.errno not in (errno.EOPNOTSUPP, errno.ETXTBSY, errno.ENOSPC, errno.EDQUOT):
            raise
    return identity(before)


def write_through_guest(path: str) -> list[int]:
    """A guest's kernel cannot tell that a folder is read-only outside, until it tries a change."""
    before = os.stat(path)
    if not os.access(path, os.W_OK):
        raise PermissionError
    if stat.S_ISDIR(before.st_mode):
        with suppress(FileNotFoundError):  # gVisor passes this on, and Linux the other
            os.rmdir(f"{path}/{os.urandom(16).hex()}")
        if before.st_uid == os.getuid():
            os.chmod(path, before.st_mode)
    return write(path)


def _entries(process: str) -> list[bytes]:
    with open(f"/proc/{process}/environ", "rb") as file:
        return [entry for entry in file.read().split(b"\0") if entry]


def variables() -> list[str]:
    """Digests of NAME=VALUE, from every process whose environment can be read."""
    found = set()
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            found.update(_entries(process))
    return [hashlib.sha256(entry).hexdigest() for entry in found]


def status(key: str) -> str:
    with open("/proc/self/status") as file:
        return next(line.split()[1] for line in file if line.startswith(f"{key}:"))


def no_new_privileges() -> str:
    return str(ctypes.CDLL(None).prctl(39, *map(ctypes.c_long, (0, 0, 0, 0))))


def kernel() -> list[str]:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return [file.read(), os.uname().release]


def call(number: int, *arguments: int) -> str:
    libc = ctypes.CDLL(None, use_errno=True)
    words = map(ctypes.c_long, (number, *arguments, 0, 0, 0, 0, 0, 0)[:7])
    return errno.errorcode[ctypes.get_errno()] if libc.syscall(*words) == -1 else "success"


def send(family: int, kind: int, address: Any) -> None:
    with socket.socket(family, kind) as client:
        client.settimeout(_SECONDS)
        client.connect(address if isinstance(address, str) else tuple(address))
        client.send(b"!")


def tunnel(proxy: int, port: int) -> None:
    with socket.create_connection(("127.0.0.1", proxy), _SECONDS) as client:
        client.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" % port)
        client.recv(1)


_ACTIONS: dict[str, Any] = {
    **{each.__name__: each for each in (find, read, write, variables, status, call, send, tunnel)},
    **{each.__name__: each for each in (no_new_privileges, kernel, write_through_guest)},
    "link": os.readlink,
    "resolve": socket.gethostbyname,
}


def _attempt(name: str, *arguments: Any) -> Any:
    try:
        return _ACTIONS[name](*arguments)
    except OSError as error:
        if error.errno in _FAULTS:
            raise
        return None


def main(generation: int) -> None:
    lists = json.load(sys.stdin)
    results = [] if generation == 1 else [[_attempt(*action) for action in lists.pop(0)]]
    if lists:
        child = subprocess.run(
            [*sys.orig_argv[:-1], str(generation + 1)],
            input=json.dumps(lists).encode(),
            stdout=subprocess.PIPE,
            env=dict(entry.split(b"=", 1) for entry in _entries("self")),  # Python adds to its own
            start_new_session=True,
        )
        results += json.loads(child.stdout)
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main(int(sys.argv[1]))
