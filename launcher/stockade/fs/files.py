"""Reading files that a sandbox may have prepared, and writing ones that runs share."""

import errno
import os
import stat
from contextlib import suppress


def read_start(path: str, size: int) -> bytes:
    """A file's first bytes. A planted pipe or device raises OSError and never blocks."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        return file.read(size)


def read_regular(path: str, limit: int) -> bytes:
    """All of its bytes. A huge file raises OSError too."""
    data = read_start(path, limit + 1)
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"larger than {limit // 1024} KiB", path)
    return data


def read_in_place(path: str, limit: int) -> bytes:
    """The same for a resolved path, in which a live sandbox could since have put a link."""
    descriptor = os.open(path, os.O_PATH)
    try:
        if os.readlink(held := f"/proc/self/fd/{descriptor}") != path:
            raise OSError(errno.ELOOP, "it was replaced while it was read", path)
        return read_regular(held, limit)
    finally:
        os.close(descriptor)


def write_atomically(path: str, data: bytes) -> None:
    """Write a file so that a parallel run, or a crash, sees all of it or none."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
