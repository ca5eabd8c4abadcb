"""Makes the host's folders renamable on a review's overlay, where the kernel answers EXDEV.

Just before such a rename, the folder is made again in the layer, with all that it holds. That is
done in the sandbox's mounts and with no capability, so it is nothing that the sandbox could not do.
"""

import errno
import os
import select
import signal
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import prctl

from stockade.fs.paths import enclosing, lineage, within
from stockade.linux import kernel, notifications
from stockade.linux.children import Child, die_with
from stockade.plan.model import Mount, Type
from stockade.state.held import OPAQUE


def serve(
    descriptor: int, mounts: Sequence[Mount], namespace: int, launcher: int, prefix: str
) -> None:
    """`descriptor` is the gate's listener. Callers see the sandbox's root at `prefix`."""
    die_with(launcher)
    shown = {mount.target: mount for mount in mounts if not mount.buried}
    listener, poller = notifications.Listener(descriptor), select.poll()
    poller.register(descriptor, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        if rename := listener.receive():
            source = rename.source.removeprefix(prefix)
            if source.startswith("/") and _is_the_hosts(source, shown):
                # If it fails, the rename does too, as it would have.
                Child("renaming", partial(_remake, source, namespace), [namespace]).failure()
            listener.go_on(rename)
    signal.pause()  # to the supervisor, an exit is a death


def _is_the_hosts(path: str, shown: dict[str, Mount]) -> bool:
    mount = shown.get(enclosing(path, shown) or "")
    if not mount or mount.type is not Type.OVERLAY or not os.path.isdir(path):
        return False
    for name in lineage(path.removeprefix(mount.target) or "/"):
        with suppress(OSError):
            if os.getxattr(f"{mount.layer}/files{name}", OPAQUE, follow_symlinks=False) == b"y":
                return False
    return not any(within(target, path) for target in shown)


def _remake(path: str, namespace: int) -> None:
    helper = os.getppid()
    kernel.enter(namespace)
    prctl.cap_effective.limit()
    prctl.cap_permitted.limit()
    die_with(helper)
    if stat.S_ISDIR(os.lstat(path).st_mode):
        _move(path, draft := f"{os.path.dirname(path)}/.stockade-{os.urandom(4).hex()}")
        os.rename(draft, path)


def _move(old: str, new: str) -> None:
    try:
        os.rename(old, new)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    found, moved = os.lstat(old), []
    os.mkdir(new, 0o700)
    try:
        os.chmod(old, found.st_mode | stat.S_IRWXU)
        for name in os.listdir(old):
            _move(f"{old}/{name}", f"{new}/{name}")
            moved.append(name)
        os.rmdir(old)
    except (OSError, RecursionError):
        for name in moved:
            os.rename(f"{new}/{name}", f"{old}/{name}")
        os.rmdir(new)
        os.chmod(old, found.st_mode)
        raise
    os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
    os.chmod(new, found.st_mode)
