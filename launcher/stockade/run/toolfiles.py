"""Copies what toolchains must be able to write into the private home: shims, state and settings.

Another run may be changing that home, so a copy is made beside it and then renamed into place.
"""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.fs.paths import enclosing, lineage
from stockade.plan.model import Plan, Type
from stockade.state.folder import digest

_DEPTH = 4  # reaches the names in a venv's lib/python3.N/site-packages


def bring(plan: Plan, gate: int) -> None:
    """What the sandbox does to a copy lasts until the host's changes."""
    store = plan.home_store
    points = {step for m in plan.mounts if m.type is not Type.LINK for step in lineage(m.target)}
    wanted = {path: source for path, source in plan.tool_files if path not in points}
    with ExitStack() as stack:
        if store:
            os.makedirs(beside := f"{os.path.dirname(store)}/tools", 0o700, exist_ok=True)
            fcntl.flock(tree.hold(beside, os.O_RDONLY, stack), fcntl.LOCK_EX)
        for path, source in wanted.items():
            if enclosing(os.path.dirname(path), wanted):
                continue
            try:
                with ExitStack() as held:
                    target = _reach(store or f"/proc/{gate}/root{plan.home}", path, plan.home, held)
                    if store:
                        _renew(source, target, f"{beside}/{digest(path)}")
                    else:
                        _copy(source, target)
            except OSError as error:
                raise StockadeError(
                    f"cannot copy {path} into the private home: {error.strerror or error}",
                    hint=f"to do without it: --deny {path}",
                ) from None


def _reach(top: str, path: str, home: str, stack: ExitStack) -> str:
    *parents, name = path.removeprefix(home).split("/")[1:]
    folder = tree.hold(top, tree.FOLDER, stack)
    for parent in parents:
        step = tree.by_descriptor(folder, parent)
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR(os.lstat(step).st_mode):
                os.rename(step, f"{step[:200]}.displaced-{os.urandom(3).hex()}")
        with suppress(FileExistsError):
            os.mkdir(step, 0o700)
        folder = tree.hold(step, tree.FOLDER, stack)
        if (mode := os.fstat(folder).st_mode) & 0o700 != 0o700:
            os.chmod(tree.by_descriptor(folder), mode | 0o700)
    return tree.by_descriptor(folder, name)


def _renew(source: str | bytes, target: str, stamp: str) -> None:
    state = digest(source if isinstance(source, bytes) else repr(list(_state(source, _DEPTH))))
    with suppress(FileNotFoundError), open(stamp) as file:
        if file.read() == state and os.path.lexists(target):
            return
    tree.remove(draft := f"{stamp}.draft")
    os.mkdir(draft)
    _copy(source, f"{draft}/new")
    with suppress(FileNotFoundError):
        _take_away(target, f"{draft}/old")
    os.rename(f"{draft}/new", target)
    write_atomically(stamp, state.encode())
    tree.remove(draft)


def _take_away(target: str, place: str) -> None:
    with ExitStack() as stack:
        held = tree.by_descriptor(tree.hold(target, os.O_PATH | os.O_NOFOLLOW, stack))
        if os.path.isdir(held):
            os.chmod(held, 0o700)  # a folder must be writable to get another parent
    os.rename(target, place)


def _state(path: str, depth: int) -> Iterator[object]:
    """Not a folder's own times, which each shell's start may change."""
    with suppress(FileNotFoundError):  # a tool on the host is at work there
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode):
            yield path, status.st_size, status.st_mtime_ns
            return
        yield path
        for name in sorted(os.listdir(path)) if depth else ():
            yield from _state(f"{path}/{name}", depth - 1)


def _copy(source: str | bytes, target: str) -> None:
    if isinstance(source, bytes):
        with open(target, "xb") as file:
            file.write(source)
        return
    with suppress(FileNotFoundError):
        mode = os.lstat(source).st_mode
        if stat.S_ISDIR(mode):
            os.makedirs(target, 0o700, exist_ok=True)
            for name in os.listdir(source):
                if not name.startswith(".env"):
                    _copy(f"{source}/{name}", f"{target}/{name}")
        elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not os.path.lexists(target):
            shutil.copy2(source, target, follow_symlinks=False)
