"""Compares a held layer with the host's tree: what would change, and what is in the way."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage
from stockade.git.repos import MAX_FILE
from stockade.state import held
from stockade.state.held import Layer
from stockade.workspace import originals

_OPAQUE = "user.overlay.opaque"


class Change(NamedTuple):
    """One name at which a layer differs from the host."""

    layer: Layer
    name: str  # below the layer's target
    seen: held.Stamp  # of what is on the host now; empty if nothing is there
    new: int  # 0 for a deletion
    conflict: bool  # the host's has changed since the run began

    @property
    def old(self) -> int:
        """The mode on the host now, or 0."""
        return self.seen[0] if self.seen else 0

    @property
    def original(self) -> int:
        """The mode when the run began, or 0."""
        return self.layer.before.get(self.name, [0])[0]

    @property
    def path(self) -> str:
        return f"{self.layer.target}/{self.name}"

    @property
    def kept(self) -> str:
        return f"{self.layer.files}/{self.name}"


def size(path: str, mode: int) -> int:
    found = tree.status(path) if stat.S_ISREG(mode) else None
    return found.st_size if found else 0


def _same_content(one: str, other: str, mode: int) -> bool:
    if not stat.S_ISREG(mode):
        return tree.content(one, mode) == tree.content(other, mode)
    with (
        tree.readable(one) as left_name,
        tree.readable(other) as right_name,
        open(left_name, "rb") as left,
        open(right_name, "rb") as right,
    ):
        while (piece := left.read(1 << 20)) == right.read(1 << 20):
            if not piece:
                return True
    return False


def _plain(mode: int) -> int:
    """Without set-id bits, and 0 for what cannot be carried over: whiteouts, sockets and pipes."""
    kept = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
    return mode & ~(stat.S_ISUID | stat.S_ISGID) if kept else 0


class View:
    """The tree as the sandbox left it."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.upper: dict[str, os.stat_result] = {}
        self._opaque = {"/"} if layer.kind == held.COPY else set()
        pending = [""]
        while pending:
            prefix = pending.pop()
            for name, status in tree.listing(f"{layer.files}/{prefix}".rstrip("/"))[0].items():
                self.upper[prefix + name] = status
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{prefix}{name}/")
                if not stat.S_ISDIR(status.st_mode) or self._is_opaque(prefix + name):
                    self._opaque.add(f"/{prefix}{name}")

    def _is_opaque(self, name: str) -> bool:
        if self.layer.kind != held.OVERLAY:
            return False
        with tree.readable(f"{self.layer.files}/{name}") as folder:
            try:
                return os.getxattr(folder, _OPAQUE) == b"y"
            except OSError as error:
                if error.errno != errno.ENODATA:
                    raise
                return False

    def shows_host(self, name: str) -> bool:
        return name not in self.upper and not enclosing(f"/{name}", self._opaque)

    def locate(self, name: str) -> tuple[str, int]:
        """Where the name's content is, and its mode."""
        if name in self.upper:
            return f"{self.layer.files}/{name}", _plain(self.upper[name].st_mode)
        path = f"{self.layer.target}/{name}"
        found = tree.status(path) if self.shows_host(name) else None
        return path, _plain(found.st_mode) if found else 0

    def untouched(self, name: str) -> bool:
        """Is the layer's file a mere copy? Opening one for writing is enough to make that."""
        status, before = self.upper[name], self.layer.before.get(name)
        if before and stat.S_ISDIR(status.st_mode):
            return _plain(status.st_mode) == _plain(before[0])
        mine = [_plain(status.st_mode), status.st_size, status.st_mtime_ns]
        return before is not None and mine == [_plain(before[0]), *before[1:3]]

    def changes(self) -> Iterator[Change]:
        layer = self.layer
        excluded = set(layer.excluded)
        gone = (n for n in layer.before if n not in self.upper and not self.shows_host(n))
        for name in sorted({*self.upper, *gone}, key=lambda n: n.split("/")):
            if not enclosing(f"{layer.target}/{name}", excluded) and (change := self._change(name)):
                yield change

    def _change(self, name: str) -> Change | None:
        layer, mine = self.layer, self.upper.get(name)
        new = _plain(mine.st_mode) if mine else 0
        if mine and new and mine.st_ctime_ns <= layer.made and self.untouched(name):
            return None
        before, host = layer.before.get(name), tree.status(f"{layer.target}/{name}")
        old = host.st_mode if host else 0
        if host and before and stat.S_ISDIR(old):
            meanwhile = old != before[0]
        else:
            meanwhile = (held.stamp(host) if host else None) != before
        if not host and name in layer.applying:
            meanwhile = False
        change = Change(layer, name, held.stamp(host) if host else [], new, meanwhile)
        if not new:
            return change if old and before else None
        if stat.S_ISDIR(new) and stat.S_ISDIR(old):
            # A folder that both have made keeps the host's mode.
            ours = name in layer.applying or (before and not self.untouched(name))
            conflict = meanwhile and name not in layer.applying
            return change._replace(conflict=conflict) if ours and _plain(old) != new else None
        if stat.S_ISDIR(new) and self.untouched(name):
            return None  # the host removed or replaced it, and the run did not
        if meanwhile and self.untouched(name) and not stat.S_ISDIR(new):
            return None
        if _plain(old) == new and _same_content(change.path, change.kept, new):
            return None
        return change


class Views:
    """All of a run's reviewed folders as the sandbox left them, by absolute path."""

    def __init__(self, views: list[View]) -> None:
        self.by_target = {v.layer.target: v for v in views if v.layer.kind != held.QUARANTINE}

    def covers(self, path: str) -> bool:
        return bool(enclosing(path, self.by_target))

    def _find(self, path: str) -> tuple[View, str]:
        target = enclosing(os.path.dirname(path), self.by_target) or ""
        return self.by_target[target], path.removeprefix(f"{target}/")

    def mode(self, path: str) -> int:
        return View.locate(*self._find(path))[1] if self.covers(os.path.dirname(path)) else 0

    def read(self, path: str) -> bytes:
        return tree.read(View.locate(*self._find(path))[0], MAX_FILE)

    def original(self, path: str) -> bytes | None:
        view, name = self._find(path)
        return originals.read(view.layer, name)

    def files(self, folder: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
        """The regular files at and below these names, as the sandbox left them, and where."""
        view = self.by_target[enclosing(folder, self.by_target) or ""]
        target = view.layer.target
        tops = {f"{folder}/{name}" for name in names}
        known = {*(f"{target}/{name}" for name in (*view.upper, *view.layer.before)), *tops}
        for path in known:
            if path.startswith(folder) and enclosing(path, tops):
                source, mode = view.locate(path.removeprefix(f"{target}/"))
                if stat.S_ISREG(mode):
                    yield path.removeprefix(f"{folder}/"), source


def listed(changes: list[Change]) -> list[Change]:
    """Without the folders that merely come or go with their files."""
    parents = {folder for c in changes for folder in lineage(os.path.dirname(c.path))}
    return [
        change
        for change in changes
        if change.path not in parents
        or not (stat.S_ISDIR(change.original | change.new) and not (change.original and change.new))
    ]


def as_it_was(change: Change) -> bool:
    """Has the run merely written the file's own content again, so that only the host changed it?"""
    layer, name = change.layer, change.name
    if layer.kind == held.QUARANTINE or not originals.has_content(layer, name):
        return False
    if _plain(change.original) != change.new:
        return False
    if stat.S_ISREG(change.new) and size(change.kept, change.new) != layer.before[name][1]:
        return False
    return originals.read(layer, name) == tree.content(change.kept, change.new)


def blocked(changes: list[Change]) -> Iterator[str]:
    """The paths at which the host's own changes are in the way."""
    by_path = {change.path: change for change in changes}
    checked: set[str] = set()
    for change in changes:
        if change.conflict:
            yield change.path
        elif stat.S_ISDIR(change.old) and change.new and not stat.S_ISDIR(change.new):
            yield from (path for path in _below(change.path) if path not in by_path)
        for parent in lineage(os.path.dirname(change.path)) if change.new else ():
            if parent in checked or parent in by_path or parent == change.layer.target:
                break
            checked.add(parent)
            if (found := tree.status(parent)) and not stat.S_ISDIR(found.st_mode):
                yield parent


def _below(folder: str) -> Iterator[str]:
    pending = [folder]
    while pending:
        parent = pending.pop()
        names, folders = tree.listing(parent)
        yield from (f"{parent}/{name}" for name in names)
        pending += (f"{parent}/{name}" for name in folders)
