"""System calls that the standard library lacks in some supported Python.

Portable builds, such as conda's, leave out whatever an old C library did not have.
"""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE, MS_SLAVE = 0x20, 0x1000, 0x4000, 0x40000, 0x80000

MS_SHARED = 0x100000

_NS_GET_USERNS = 0xB701
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_IDMAP = 1, 4, 0x100000
# Calls this new have the same number on every architecture.
_PIDFD_SEND_SIGNAL, _OPEN_TREE, _MOVE_MOUNT, _PIDFD_OPEN, _MOUNT_SETATTR = 424, 428, 429, 434, 442
_CLOSE_RANGE, _PIDFD_GETFD, _FACCESSAT2, _AT_EACCESS = 436, 438, 439, 0x200
_MFD_CLOEXEC = 1
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_AT_SYMLINK_NOFOLLOW, _STATX_BTIME = 0x100, 0x800
_PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4206, 0x4207
_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_SPLICE_F_NONBLOCK = 2
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_NAME, _SET_CHILD_SUBREAPER = 1, 4, 15, 36
_CAPBSET_DROP, _SET_SECUREBITS, _SET_NO_NEW_PRIVS, _SECBIT_NOROOT = 24, 28, 38, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(name: str, result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def _syscall(name: str, *arguments: object) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    return _checked(name, _libc.syscall(*words))


def _prctl(option: int, value: int | bytes) -> None:
    """For what every start needs, since python-prctl takes 2 ms to import."""
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (value, 0, 0, 0))
    _checked("prctl", _libc.prctl(option, *words))


def set_name(name: str) -> None:
    _prctl(_SET_NAME, name.encode())


def set_parent_death_signal(number: int) -> None:
    _prctl(_SET_PDEATHSIG, number)


def forbid_tracing() -> None:
    """The same user's other processes can no longer read its memory or its descriptors."""
    _prctl(_SET_DUMPABLE, 0)


def adopt_orphans() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1)


def give_up_capabilities_at_exec() -> None:
    """The next program gets none, even as root, and can gain none."""
    with open("/proc/sys/kernel/cap_last_cap", "rb", buffering=0) as file:
        for capability in range(int(file.read()) + 1):
            _prctl(_CAPBSET_DROP, capability)
    _prctl(_SET_SECUREBITS, _SECBIT_NOROOT)
    _prctl(_SET_NO_NEW_PRIVS, 1)


def pidfd_open(pid: int) -> int:
    return _syscall("pidfd_open", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    with suppress(ProcessLookupError):
        _syscall("pidfd_send_signal", _PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def pidfd_getfd(pidfd: int, descriptor: int) -> int:
    return _syscall("pidfd_getfd", _PIDFD_GETFD, pidfd, descriptor, 0)


def close_range(first: int, last: int) -> None:
    _syscall("close_range", _CLOSE_RANGE, first, last, 0)


def keep_only(descriptors: Iterable[int], errors: int | None = None) -> None:
    """Close all others. The standard streams become /dev/null, unless `errors` is given."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream, descriptor in enumerate((null, null, null if errors is None else errors)):
        os.dup2(descriptor, stream)
    low = 3
    for kept in (*sorted(set(descriptors)), 2**31 - 1):
        if low < kept:
            close_range(low, kept - 1)
        low = kept + 1


def denied(path: str, mode: int) -> bool:
    """Do the permissions refuse it? Unlike access(2), this counts the process's capabilities."""
    try:
        _syscall("faccessat2", _FACCESSAT2, _AT_FDCWD, os.fsencode(path), mode, _AT_EACCESS)
    except OSError as error:
        return error.errno == errno.EACCES  # the use itself reports any other error
    return False


def memfd_create(name: str) -> int:
    return _checked("memfd_create", _libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def unshare(flags: int) -> None:
    _checked("unshare", _libc.unshare(flags))


def setns(namespace: int) -> None:
    _checked("setns", _libc.setns(namespace, 0))


def enter_owner(namespace: int) -> None:
    """Join the user namespace that owns one of a sandbox's, and so gain power over that."""
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        setns(owner)
    os.close(owner)


def enter(namespace: int) -> None:
    enter_owner(namespace)
    setns(namespace)


def inotify_init() -> int:
    return _checked("inotify_init", _libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))


def inotify_add_watch(descriptor: int, path: str, mask: int) -> int:
    return _checked(path, _libc.inotify_add_watch(descriptor, os.fsencode(path), mask))


def mount(source: str, target: str, flags: int, filesystem: str = "") -> None:
    names = map(os.fsencode, (source, target, filesystem))
    _checked(f"mount {target}", _libc.mount(*names, ctypes.c_ulong(flags), None))


def open_tree(descriptor: int) -> int:
    """A detached copy of the mounts at and below an open path."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_EMPTY_PATH | _AT_RECURSIVE
    return _syscall("open_tree", _OPEN_TREE, descriptor, b"", flags)


def mount_setattr(tree: int, *, read_only: bool, user_namespace: int = 0) -> None:
    """Restrict a detached tree, and map its owners through a user namespace if one is given."""
    wanted = MS_NOSUID | MS_NODEV | (MS_RDONLY if read_only else 0)  # numbered alike
    wanted |= _MOUNT_ATTR_IDMAP if user_namespace else 0
    attributes = (ctypes.c_uint64 * 4)(wanted, 0, MS_PRIVATE, user_namespace)
    flags = _AT_EMPTY_PATH | _AT_RECURSIVE
    _syscall("mount_setattr", _MOUNT_SETATTR, tree, b"", flags, attributes, 32)


def move_mount(tree: int, target: str) -> None:
    path = os.fsencode(target)
    _syscall("move_mount", _MOVE_MOUNT, tree, b"", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)


def unmount(target: str) -> None:
    _checked(f"umount {target}", _libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW))


def birth_time(path: str) -> int:
    """In nanoseconds, or 0 if the filesystem keeps none. No program can set it."""
    found = ctypes.create_string_buffer(256)
    name = os.fsencode(path)
    _checked(path, _libc.statx(_AT_FDCWD, name, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found))
    mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", found)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0


def open_pty_peer(master: int) -> int:
    fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
    return fcntl.ioctl(master, _TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)


def tee(source: int, sink: int, size: int) -> int:
    """Copy from one pipe to another, and leave the data in the first. It never waits."""
    return _checked("tee", _libc.tee(source, sink, ctypes.c_size_t(size), _SPLICE_F_NONBLOCK))


def seize(task: int) -> None:
    """Become a thread's tracer and stop it. It runs again when this process ends."""
    for request in (_PTRACE_SEIZE, _PTRACE_INTERRUPT):
        _checked("ptrace", _libc.ptrace(request, task, None, None))
