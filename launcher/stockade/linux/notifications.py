"""Lets a process outside hear of each rename inside before it happens (seccomp_unotify(2))."""

import fcntl
import os
import struct
from contextlib import suppress

from stockade.typed import NamedTuple

# The numbers of seccomp, of rename if there is one, and of renameat and renameat2.
_CALLS = {"x86_64": (317, (82,), (264, 316)), "aarch64": (277, (), (38, 276))}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SAME_PROCESSOR = 1
_AT_FDCWD, _PATH_MAX = -100, 4096


def trap() -> tuple[int, bytes]:
    """The number of seccomp(2), and the filter to give it."""
    seccomp, plain, relative = _CALLS[os.uname().machine]
    calls = (*plain, *relative)
    steps = [(_LOAD, 0, 0, 0)]
    steps += ((_JUMP_IF_EQUAL, len(calls) - n, 0, call) for n, call in enumerate(calls))
    steps += ((_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY))
    return seccomp, b"".join(struct.pack("HBBI", *step) for step in steps)


class Rename(NamedTuple):
    """A call that waits. The caller can still change its path, so it is only a hint."""

    id: int
    source: str  # absolute, as the caller sees it; empty if it could not be read


class Listener:
    """The descriptor that installing the filter gave."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._plain = _CALLS[os.uname().machine][1]
        with suppress(OSError):  # before Linux 6.6 it is only slower
            fcntl.ioctl(descriptor, _SET_FLAGS, _SAME_PROCESSOR)

    def receive(self) -> Rename | None:
        """None if the caller has given up."""
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, found := bytearray(80))
        except FileNotFoundError:
            return None
        number, pid, _, call, _, _, first, second = struct.unpack_from("QIIiIQQQ", found)
        folder, address = (_AT_FDCWD, first) if call in self._plain else (first, second)
        folder = struct.unpack("i", struct.pack("I", folder & 0xFFFFFFFF))[0]
        with suppress(OSError, OverflowError), open(f"/proc/{pid}/mem", "rb", 0) as memory:
            path = os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
            link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
            start = "/" if path.startswith("/") else os.readlink(f"/proc/{pid}/{link}")
            return Rename(number, os.path.normpath(os.path.join(start, path)))
        return Rename(number, "")

    def go_on(self, rename: Rename) -> None:
        """The kernel then carries out the call, with the caller's own rights."""
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", rename.id, 0, 0, _CONTINUE))
