"""Changes a tree that a sandbox can write, without following a link or heeding a closed folder."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError

FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


def by_descriptor(descriptor: int, name: str = "") -> str:
    return f"/proc/self/fd/{descriptor}/{name}".removesuffix("/")


def open_up(descriptor: int, needed: int, stack: ExitStack) -> None:
    """Give the owner these permissions until the stack closes."""
    status = os.fstat(descriptor)
    if status.st_uid == os.getuid() != 0 and status.st_mode & needed != needed:
        os.chmod(by_descriptor(descriptor), status.st_mode | needed)
        stack.callback(os.chmod, by_descriptor(descriptor), status.st_mode)


def hold(path: str, flags: int, stack: ExitStack) -> int:
    descriptor = os.open(path, flags)
    stack.callback(os.close, descriptor)
    return descriptor


def _hold_folder(path: str, stack: ExitStack) -> int:
    with suppress(OSError):  # one call does it where no link or closed folder is on the way
        folder = hold(path, FOLDER, stack)
        if os.readlink(by_descriptor(folder)) == path:
            return folder
    folder = hold("/", FOLDER, stack)
    for name in path.split("/")[1:]:
        open_up(folder, stat.S_IXUSR, stack)
        folder = hold(by_descriptor(folder, name), FOLDER, stack)
    return folder


@contextmanager
def reach(path: str, needed: int = stat.S_IXUSR) -> Iterator[str]:
    """A name for the path that no change to its parents can redirect.

    Raises NotADirectoryError if one of them is a link.
    """
    parent, _, name = path.rpartition("/")
    with ExitStack() as stack:
        folder = _hold_folder(parent, stack)
        open_up(folder, needed, stack)
        yield by_descriptor(folder, name)


def status(path: str) -> os.stat_result | None:
    """None if nothing is there, or only by way of a link."""
    with suppress(FileNotFoundError, NotADirectoryError), reach(path) as name:
        return os.lstat(name)
    return None


@contextmanager
def readable(path: str) -> Iterator[str]:
    """A name by which a regular file or a folder can be read, whatever its mode."""
    with reach(path) as name, ExitStack() as stack:
        descriptor = hold(name, os.O_PATH | os.O_NOFOLLOW, stack)
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise NotADirectoryError(0, "neither a file nor a folder", path)
        open_up(descriptor, stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(mode) else 0), stack)
        yield by_descriptor(descriptor)


def read(path: str, limit: int = -1) -> bytes:
    with readable(path) as name, open(name, "rb") as file:
        return file.read(limit)


def listing(
    folder: str, wanted: Callable[[str], object] = bool
) -> tuple[dict[str, os.stat_result], list[str]]:
    """The status of each wanted name, and the names of all its folders."""
    statuses, folders = {}, []
    with readable(folder) as name:
        for entry in list(os.scandir(name)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            if wanted(entry.name):
                with suppress(FileNotFoundError):
                    statuses[entry.name] = entry.stat(follow_symlinks=False)
    return statuses, folders


def _system(*argv: str) -> None:
    import subprocess

    done = subprocess.run(argv, env={"PATH": "/usr/bin:/bin:/run/current-system/sw/bin"})
    if done.returncode:
        raise StockadeError(f"{argv[0]} failed on {argv[-1]}")


def remove(folder: str) -> None:
    """By the system's tools, which cope with any depth of nesting."""
    if os.path.lexists(folder):
        _system("chmod", "-R", "u+rwX", "--", folder)
        _system("rm", "-rf", "--", folder)


def sync(folder: str) -> None:
    _system("sync", "-f", "--", folder)
