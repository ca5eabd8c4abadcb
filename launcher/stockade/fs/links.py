"""Resolves paths one name at a time, to learn which links and closed folders lie on the way."""

import os
import stat

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.typed import NamedTuple

_MAX_LINKS = 40


class Link(NamedTuple):
    """A symbolic link, and its target as written."""

    path: str
    text: str


class Resolved(NamedTuple):
    """Where a path leads, and the links on the way."""

    path: str  # free of links; if closed, the folder that could not be entered
    mode: int  # 0 if nothing is there
    links: tuple[Link, ...] = ()
    closed: bool = False

    @property
    def exists(self) -> bool:
        return bool(self.mode) and not self.closed

    @property
    def folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def present(path: str) -> bool:
    """`tree.exists` for a path of the user's, who is told what to do when the lookup fails."""
    try:
        return tree.exists(path)
    except OSError as error:
        message = f"cannot tell whether {path} exists: {error.strerror}"
        raise StockadeError(message, hint="make the folders above it readable") from None


def refuse_broken_link(folder: str) -> None:
    """Behind a link to a disk that is not mounted, a folder of rules would look empty."""
    found = resolve(folder)
    for link in () if found.mode else found.links:
        if not resolve(link.path).mode:
            message = f"{folder} cannot be read, as the link {link.path} leads nowhere"
            raise StockadeError(message, hint="repair the link, or remove it")


def _closed_to_root(status: os.stat_result) -> bool:
    """The launcher as root enters any folder. Its sandbox has no such power over other users'."""
    search = stat.S_IXGRP if status.st_gid == os.getgid() else stat.S_IXOTH
    return status.st_uid != 0 and not status.st_mode & search


def resolve(path: str) -> Resolved:
    real, mode, root = "/", stat.S_IFDIR, os.getuid() == 0
    links: list[Link] = []
    pending = path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name in ("", "."):
            continue
        if name == "..":
            real, mode = os.path.dirname(real), stat.S_IFDIR
            continue
        step = f"{real.removesuffix('/')}/{name}"
        try:
            status = os.lstat(step)
            text = os.readlink(step) if stat.S_ISLNK(status.st_mode) else None
        except PermissionError:
            return Resolved(real, stat.S_IFDIR, tuple(links), closed=True)
        except (FileNotFoundError, NotADirectoryError):
            rest = pending[::-1]
            # The kernel would stop here, so `absent/..` must not lead back to something real.
            return Resolved(os.path.join(step, *(n for n in rest if n.strip("."))), 0, tuple(links))
        if text is None:
            real, mode = step, status.st_mode
            if root and any(pending) and stat.S_ISDIR(mode) and _closed_to_root(status):
                return Resolved(real, mode, tuple(links), closed=True)
            continue
        links.append(Link(step, text))
        if len(links) > _MAX_LINKS:
            return Resolved(step, 0, tuple(links))
        if text.startswith("/"):
            real = "/"
        pending += text.split("/")[::-1]
    return Resolved(real, mode, tuple(links))
