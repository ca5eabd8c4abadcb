"""Trees of files as bytes, by their whole paths on the driver. Reading one trusts nothing in it."""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from stockade.errors import StockadeError
from stockade.fs import tree

MAX_BYTES = 2 * 1024**3
MAX_NAMES = 2_000_000
_DELETED = tarfile.CHRTYPE  # as in an overlay
_TYPES = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, _DELETED)


class Writer:
    """Each folder must be added before what is in it."""

    def __init__(self, file: IO[bytes], what: str) -> None:
        self._what = what
        self._tar = tarfile.TarFile(fileobj=file, mode="w", format=tarfile.GNU_FORMAT)

    def _add(self, member: tarfile.TarInfo, content: IO[bytes] | None = None) -> None:
        if self._tar.offset + member.size > MAX_BYTES:
            message = f"{self._what} is larger than {MAX_BYTES >> 30} GiB, at /{member.name}"
            raise StockadeError(message, hint="hide large folders with filesystem.deny")
        self._tar.addfile(member, content)

    def _member(self, path: str, kind: bytes, mode: int, mtime: float = 0) -> tarfile.TarInfo:
        member = tarfile.TarInfo(path.removeprefix("/"))
        member.type, member.mode, member.mtime = kind, mode & 0o1777, max(0, int(mtime))
        return member

    def folder(self, path: str, mode: int) -> None:
        self._add(self._member(path, tarfile.DIRTYPE, mode))

    def data(self, path: str, content: bytes, mode: int = 0o644) -> None:
        member = self._member(path, tarfile.REGTYPE, mode)
        member.size = len(content)
        self._add(member, io.BytesIO(content))

    def deleted(self, path: str) -> None:
        self._add(self._member(path, _DELETED, 0))

    def copy(self, path: str, source: str, mode: int) -> None:
        if stat.S_ISDIR(mode):
            self.folder(path, mode)
        elif stat.S_ISLNK(mode):
            member = self._member(path, tarfile.SYMTYPE, mode)
            member.linkname = os.fsdecode(tree.content(source, mode))
            self._add(member)
        else:
            with open(tree.open_file(source), "rb") as file:
                status = os.fstat(file.fileno())
                member = self._member(path, tarfile.REGTYPE, mode, status.st_mtime)
                member.size = status.st_size
                self._add(member, file)

    def close(self) -> None:
        self._tar.close()


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.TarFile(fileobj=file) as tar:  # never compressed, so never larger than it is
            yield tar
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise StockadeError(f"its archive of files is damaged: {error}") from None


def unpack(
    file: IO[bytes], place: Callable[[str], str | None], whiteouts: Callable[[str], bool]
) -> None:
    """`place` says where a path goes: None to pass over it, and it raises to refuse it.

    No link is followed on the way there. A deletion leaves a whiteout where `whiteouts` says so.
    """
    folders: dict[str, int] = {}
    with _opened(file) as tar:
        for number, member in enumerate(tar):
            odd = {"", ".", ".."} & {*member.name.split("/")} or "\0" in member.name
            if odd or member.type not in _TYPES or member.sparse is not None or member.size < 0:
                raise StockadeError(f"its archive of files has the odd entry {member.name[:200]!r}")
            if number == MAX_NAMES:
                raise StockadeError(f"its archive has more than {MAX_NAMES} files")
            if (target := place(f"/{member.name}")) is not None:
                _make(tar, member, target, whiteouts(target))
                folders.pop(target, None)
                if member.isdir():
                    folders[target] = member.mode & 0o1777
    for path in sorted(folders, reverse=True):  # last, since a mode may forbid filling it
        if (found := tree.status(path)) and stat.S_ISDIR(found.st_mode):
            with tree.reach(path) as name:
                os.chmod(name, folders[path])


def _make(tar: tarfile.TarFile, member: tarfile.TarInfo, target: str, whiteout: bool) -> None:
    found = tree.status(target)
    if found and stat.S_ISDIR(found.st_mode) and member.isdir():
        return
    with tree.reach(target, stat.S_IWUSR | stat.S_IXUSR) as name:
        if found and stat.S_ISDIR(found.st_mode):
            tree.remove(target)
        elif found:
            os.unlink(name)
        if member.isdir():
            os.mkdir(name, 0o700)
        elif member.issym():
            os.symlink(member.linkname, name)
        elif content := tar.extractfile(member):
            with open(name, "xb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                os.fchmod(file.fileno(), member.mode & 0o1777)
                if member.mtime:
                    os.utime(file.fileno(), (member.mtime, member.mtime))
        elif whiteout:
            os.mknod(name, stat.S_IFCHR, 0)
