"""Turns a fork of the sandbox's init into runsc or QEMU."""

import _socket
import posix

from . import SNAPSHOT, starter

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000


def become(requests: int, argv: list[str], gvisor: bool, asleep: bool) -> None:
    launcher = _socket.socket(fileno=requests)
    passed = starter.receive(launcher)[1] if asleep else []
    launcher.close()
    if asleep:
        posix.dup2(passed[0], 0)
        posix.set_inheritable(posix.dup2(passed[1], SNAPSHOT), True)
    if gvisor:
        _enter_namespaces()
    posix.execve(argv[0], argv, {})


def _enter_namespaces() -> None:
    """The same that `runsc --rootless` would make, at the cost of starting itself once more."""
    uid, gid = posix.getuid(), posix.getgid()
    starter.libc("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    texts = {"setgroups": b"deny", "uid_map": b"0 %d 1" % uid, "gid_map": b"0 %d 1" % gid}
    for name, text in texts.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text)
