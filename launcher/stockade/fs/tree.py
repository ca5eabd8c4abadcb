"""Changes a tree that a sandbox can write, without following a link or heeding a closed folder."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.fs.modes import open_up

FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MAX_KEPT = 64

_batches: list[dict[str, int]] = []


@contextmanager
def batch() -> Iterator[None]:
    """For work on many files in order: the last folders stay open, and are looked up once.

    Call `forget_folders` after removing or renaming a folder, or changing its mode.
    """
    _batches.append({})
    try:
        yield
    finally:
        forget_folders()
        _batches.pop()


def forget_folders() -> None:
    for kept in _batches:
        while kept:
            os.close(kept.popitem()[1])


def _kept_folder(path: str) -> int | None:
    """None outside a batch, and where a link or a mode is in the way."""
    if not _batches:
        return None
    kept = _batches[-1]
    if (folder := kept.pop(path, None)) is None:
        try:
            folder = os.open(path or "/", FOLDER)
        except PermissionError:
            return None
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
                return None
            raise
        if os.readlink(by_descriptor(folder)) != path or ~os.fstat(folder).st_mode & stat.S_IRWXU:
            os.close(folder)
            return None
        if len(kept) == _MAX_KEPT:
            os.close(kept.pop(next(iter(kept))))
    kept[path] = folder
    return folder


def by_descriptor(descriptor: int, name: str = "") -> str:
    return f"/proc/self/fd/{descriptor}/{name}".removesuffix("/")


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
    if (folder := _kept_folder(parent)) is not None:
        yield f"/proc/self/fd/{folder}/{name}"
        return
    with ExitStack() as stack:
        folder = _hold_folder(parent, stack)
        open_up(folder, needed, stack)
        yield by_descriptor(folder, name)


def status(path: str) -> os.stat_result | None:
    """None if nothing is there, or only by way of a link."""
    parent, _, name = path.rpartition("/")
    try:
        if name and (folder := _kept_folder(parent)) is not None:
            return os.lstat(name, dir_fd=folder)
        with reach(path) as name:
            return os.lstat(name)
    except (FileNotFoundError, NotADirectoryError):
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


def open_file(path: str) -> int:
    """A descriptor from which a regular file can be read, whatever its mode."""
    parent, _, name = path.rpartition("/")
    if (folder := _kept_folder(parent)) is not None:
        try:
            descriptor = os.open(name, _FILE, dir_fd=folder)
        except OSError:
            pass  # the long way gets past a mode, or names the cause
        else:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return descriptor
            os.close(descriptor)
    with readable(path) as name:
        if os.path.isdir(name):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return os.open(name, os.O_RDONLY)


class TooLargeError(OSError):
    """A file's start must not be taken for all of it: what matters could come after padding."""


def read(path: str, limit: int = -1) -> bytes:
    with open(open_file(path), "rb", buffering=0 if limit < 0 else -1) as file:
        data = file.read(limit + 1 if limit >= 0 else -1)
    if 0 <= limit < len(data):
        raise TooLargeError(errno.EFBIG, f"larger than {limit // 1024} KiB", path)
    return data


def content(path: str, mode: int) -> bytes:
    """As git would store it."""
    if stat.S_ISLNK(mode):
        with reach(path) as name:
            return os.fsencode(os.readlink(name))
    return read(path) if stat.S_ISREG(mode) else b""


def exists(path: str) -> bool:
    """Is anything there? Unlike `os.path.lexists`, it raises when it cannot tell."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def listing(
    folder: str, wanted: Callable[[str], object] = bool
) -> tuple[dict[str, os.stat_result], list[str]]:
    """The status of each wanted name, and the names of all its folders."""
    with suppress(OSError):  # one call does it where no link or closed folder is on the way
        descriptor = os.open(folder, _FILE | os.O_DIRECTORY)
        try:
            if os.readlink(by_descriptor(descriptor)) == folder:
                return _listing(descriptor, wanted)
        finally:
            os.close(descriptor)
    with readable(folder) as name:
        return _listing(name, wanted)


def _listing(
    folder: int | str, wanted: Callable[[str], object]
) -> tuple[dict[str, os.stat_result], list[str]]:
    statuses, folders = {}, []
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.name)
        if wanted(entry.name):
            with suppress(FileNotFoundError):
                statuses[entry.name] = entry.stat(follow_symlinks=False)
    return statuses, folders


def _system(*argv: str) -> None:
    import subprocess

    path = "/usr/bin:/bin:/run/current-system/sw/bin"
    done = subprocess.run(argv, env={"PATH": path}, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("\n")[0][-500:]
        raise StockadeError(f"{argv[0]} failed on {argv[-1]}: {said}")


def remove(folder: str) -> None:
    """By the system's tools, which cope with any depth of nesting."""
    if exists(folder):
        try:
            _system("rm", "-rf", "--", folder)
        except StockadeError:
            # Only now: a file there may be a hard link to one of the user's.
            _system("chmod", "-R", "u+rwX", "--", folder)
            _system("rm", "-rf", "--", folder)


def sync(folder: str) -> None:
    _system("sync", "-f", "--", folder)
