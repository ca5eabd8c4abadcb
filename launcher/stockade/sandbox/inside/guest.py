"""The init of a guest. It gives up its privileges, and then forks a process for each connection.

Everything in the guest descends from it, and so has the user's id and the policy's filters.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import posix
import sys

from . import FOR_PORTS, FOR_SERVER, FOR_STARTER, READY, bridge, link, ports
from .starter import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SET_DUMPABLE, _SET_NAME, _SET_SECCOMP, _CAPBSET_DROP, _SET_NO_NEW_PRIVS = 4, 15, 22, 24, 38
_CLONE_NEWUSER, _CAPABILITY_VERSION, _FILTER = 0x10000000, 0x20080522, 2
_ADD_ENTROPY, _RESEED = 0x40085203, 0x5207


def _words(*numbers: int) -> bytes:
    return b"".join((number % 2**64).to_bytes(8, sys.byteorder) for number in numbers)


def _reseed(seed: bytes) -> None:
    """Each machine that wakes from one snapshot has the same state for its random numbers."""
    sizes = b"".join(size.to_bytes(4, sys.byteorder) for size in (len(seed) * 8, len(seed)))
    with open("/dev/urandom", "wb", buffering=0) as device:
        libc("ioctl", device.fileno(), _ADD_ENTROPY, sizes + seed)
        libc("ioctl", device.fileno(), _RESEED)


def _confine(settings: "dict[str, Any]") -> None:
    import _ctypes

    pointer = type("Pointer", (_ctypes._SimpleCData,), {"_type_": "z"})
    uid, gid = settings["user"]
    if settings["gvisor"]:
        posix.setresuid(1, 0, 1)  # it would let any process of the same user kill its init
        # It shows the user's files as root's, so that id must come to stand for the user.
        libc("unshare", _CLONE_NEWUSER)
        libc("prctl", _SET_DUMPABLE, 1)
        for name, number in (("uid_map", uid), ("gid_map", gid)):
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(b"%d 0 1" % number)
    for capability in range(64):
        try:
            libc("prctl", _CAPBSET_DROP, capability)
        except OSError as error:
            if not capability or error.errno != errno.EINVAL:
                raise
            break  # past the last one
    if not settings["gvisor"]:
        posix.setresgid(gid, gid, gid)
        posix.setresuid(uid, uid, uid)
    libc("capset", _CAPABILITY_VERSION.to_bytes(4, sys.byteorder) + bytes(4), bytes(24))
    libc("prctl", _SET_DUMPABLE, 1)  # or its forks could not read their own /proc
    libc("prctl", _SET_NO_NEW_PRIVS, 1)
    for program in settings["filters"]:
        libc("prctl", _SET_SECCOMP, _FILTER, _words(len(program) // 8) + bytes(pointer(program)))


def _answer(peer: _socket.socket, gvisor: bool) -> None:
    if gvisor:
        posix.setresuid(*[posix.geteuid()] * 3)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    if (wanted := peer.recv(1)) == FOR_STARTER:
        bridge.serve(peer, gvisor)
    elif wanted in (FOR_PORTS, FOR_SERVER):
        (ports.inside if wanted == FOR_PORTS else ports.to_server)(peer)


def main(settings: "dict[str, Any]") -> None:
    if settings["seed"]:
        _reseed(settings["seed"])
    posix.umask(settings["umask"])
    for kind, limits in settings["limits"].items():
        with link.Ignoring():  # the guest's kernel allows less
            libc("setrlimit", kind, _words(*limits))
    listener = link.listen(*settings["door"])
    _confine(settings)
    libc("prctl", _SET_NAME, b"stockade-init")
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # so orphans leave no zombies
    with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
        posix.write(1, b"\n%s%s\n" % (READY, file.read().strip()))
    for stream in range(3):
        posix.dup2(null := posix.open("/dev/null", posix.O_RDWR), stream)
        posix.close(null)
    while True:
        with link.Ignoring(MemoryError):
            peer = link.accept(listener)
            try:
                if not posix.fork():
                    try:
                        listener.close()
                        _answer(peer, settings["gvisor"])
                    finally:
                        posix._exit(0)
            finally:
                peer.close()
