"""Processes and namespaces, as seen from outside any sandbox."""

import ctypes
import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
REPOSITORY = Path(__file__).resolve().parents[2]
# scripts/setup fills it with the real agents, peers and wheels.
TOOLS = Path(os.environ.get("STOCKADE_TEST_TOOLS", "/var/cache/stockade-tests"))
PATIENCE = 1  # an emulated machine needs more
# What root gets from /proc for a process that has ended. Its links give the last of these.
GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def isolate():
    _checked(_libc.unshare(CLONE_NEWNS | CLONE_NEWNET))
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")  # as under systemd, but shared with no namespace outside


@contextmanager
def in_network(namespace=None):
    """Run the block in another network namespace, or a new one. Yields its descriptor."""
    with open("/proc/thread-self/ns/net") as here:
        _checked(_libc.setns(namespace, 0) if namespace else _libc.unshare(CLONE_NEWNET))
        try:
            yield namespace or os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        finally:
            _checked(_libc.setns(here.fileno(), 0))


@contextmanager
def tmpfs(folder, uid, size="50m"):
    run("mount", "-t", "tmpfs", "-o", f"size={size},uid={uid},gid={uid}", "test", folder)
    try:
        yield
    finally:
        run("umount", "--lazy", folder)


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds * PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def processes():
    """Each live process's parent and name."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            head, _, tail = os.fsdecode(Path(f"/proc/{name}/stat").read_bytes()).rpartition(")")
            if tail.split()[0] != "Z":
                found[int(name)] = (int(tail.split()[1]), head.partition("(")[2])
    return found


def asleep(pid):
    """It waits for something, so it has done all that it can for now."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"S")


def kill(pids, number):
    """A helper's short-lived forks have its name, and may have ended by now."""
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def descendants(pid):
    table, found, parents = processes(), {}, {pid}
    while parents:
        parents = {child for child, (parent, _) in table.items() if parent in parents}
        found |= {child: table[child] for child in parents}
    return found
