"""Files that Stockade writes for its caller, often in a folder that a sandbox can write."""

import os
import re
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.host import facts, locations
from stockade.host.untrusted import Untrusted

_STREAMS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


def is_stream(path: str) -> bool:
    """Does it name one of the launcher's own descriptors?"""
    return bool(re.fullmatch(r"/dev/fd/[0-9]{1,6}", _STREAMS.get(path, path)))


def create(path: str, workspace: str | None, where: str) -> int:
    """An empty file at an absolute path. It needs no policy, so it can tell of a faulty one."""
    try:
        if is_stream(path):
            return os.dup(int(os.path.basename(_STREAMS.get(path, path))))
        untrusted = _untrusted(workspace)
        folder = untrusted.follow(os.path.dirname(path), where).path
        real = os.path.join(folder, os.path.basename(path))
        # O_NONBLOCK: a pipe with no reader must fail, not wait.
        flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
        if untrusted.holds(folder):
            with suppress(FileNotFoundError):
                os.unlink(real)  # it may be a link, a pipe, or a second name of another file
            flags |= os.O_EXCL
        else:
            untrusted.follow(real, where)
        descriptor = os.open(real, flags | os.O_TRUNC, 0o666)
    except OSError as error:
        hint = "name a file in a folder that exists"
        raise StockadeError(
            f"cannot write {path}: {error.strerror}", where=where, hint=hint
        ) from None
    os.set_blocking(descriptor, True)
    return descriptor


def finish(descriptor: int, path: str, text: str, *, whole: bool) -> None:
    """`whole` empties the file again, since another sandbox in its folder may have written it."""
    try:
        with open(descriptor, "w") as file:
            if whole:
                file.truncate(0)
            file.write(text)
    except OSError as error:
        raise StockadeError(f"cannot write {path}: {error.strerror}") from None


def _untrusted(workspace: str | None) -> Untrusted:
    try:
        found = set(facts.open_state().writable.load())
    except (StockadeError, OSError):
        # With no list of them, it could be any place but those of the system.
        tops = (name for name in os.listdir("/") if name not in ("dev", "proc"))
        return Untrusted(f"/{name}" for name in tops)
    with suppress(StockadeError):  # then there is no such workspace, and the run says so
        places = locations.locate(workspace)
        found |= set() if within(places.home, places.workspace) else {places.workspace}
    return Untrusted(found)
