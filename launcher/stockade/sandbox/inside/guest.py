"""The init of a guest. It gives up its privileges, and then forks a process for each connection.

Everything in the guest descends from it, and so has the user's id and the policy's filters.
"""

import ctypes
import errno
import json
import os
import resource
import signal
import socket
from contextlib import suppress
from typing import Any

from . import FOR_PORTS, FOR_SERVER, FOR_STARTER, READY, SETTINGS, bridge

_SET_DUMPABLE, _SET_NAME, _SET_SECCOMP, _CAPBSET_DROP, _SET_NO_NEW_PRIVS = 4, 15, 22, 24, 38
_CLONE_NEWUSER, _CAPABILITY_VERSION, _FILTER = 0x10000000, 0x20080522, 2
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, *arguments: Any) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (*arguments, 0, 0, 0)[:4])
    return int(_libc.prctl(option, *words))


def _confine(settings: dict[str, Any]) -> None:
    uid, gid = settings["user"]
    if settings["owner_is_root"]:  # of the user's files, so that id must come to stand for the user
        _checked(_libc.unshare(_CLONE_NEWUSER))
        for name, number in (("uid_map", uid), ("gid_map", gid)):
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(b"%d 0 1" % number)
    for capability in range(64):
        if failed := _prctl(_CAPBSET_DROP, capability):
            past_the_last = capability and ctypes.get_errno() == errno.EINVAL
            _checked(0 if past_the_last else failed)
    if not settings["owner_is_root"]:
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()))
    _checked(_prctl(_SET_DUMPABLE, 1))  # or its forks could not read their own /proc
    _checked(_prctl(_SET_NO_NEW_PRIVS, 1))
    for program in map(bytes.fromhex, settings["filters"]):
        steps = ctypes.create_string_buffer(program)
        header = (ctypes.c_uint64 * 2)(len(program) // 8, ctypes.addressof(steps))
        _checked(_prctl(_SET_SECCOMP, _FILTER, header))


def _answer(peer: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if (wanted := peer.recv(1)) == FOR_STARTER:
        bridge.serve(peer)
    elif wanted in (FOR_PORTS, FOR_SERVER):
        from . import ports

        (ports.inside if wanted == FOR_PORTS else ports.to_server)(peer)


def main() -> None:
    with open(SETTINGS) as file:
        settings = json.load(file)
    os.umask(settings["umask"])
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, settings["open_files"])
    listener = socket.create_server(tuple(settings["door"]), backlog=1024)
    _confine(settings)
    _prctl(_SET_NAME, b"stockade-init")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so orphans leave no zombies
    with open("/proc/sys/kernel/random/boot_id") as file:
        os.write(1, b"\n%s%s\n" % (READY, file.read().strip().encode()))
    for stream in range(3):
        os.dup2(null := os.open(os.devnull, os.O_RDWR), stream)
        os.close(null)
    while True:
        with suppress(OSError, MemoryError), listener.accept()[0] as peer:
            if not os.fork():
                try:
                    listener.close()
                    _answer(peer)
                finally:
                    os._exit(0)


main()
