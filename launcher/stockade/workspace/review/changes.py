"""Compares a held layer with the host's tree: what would change, and what is in the way."""

import errno
import os
import stat
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property
from operator import methodcaller

from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage
from stockade.git.repos import MAX_FILE
from stockade.state import held
from stockade.state.held import Layer
from stockade.typed import NamedTuple
from stockade.workspace import originals


class Change(NamedTuple):
    """One name at which a layer differs from the host."""

    layer: Layer
    name: str  # below the layer's target
    seen: held.Stamp  # of what is on the host now; empty if nothing is there
    new: int  # 0 for a deletion
    conflict: bool  # the host's has changed since the run began
    merged: str = ""  # a file with a merge's result, which takes the place of the run's own

    @property
    def old(self) -> int:
        """The mode on the host now, or 0."""
        return self.seen[0] if self.seen else 0

    @property
    def replaces_folder(self) -> bool:
        return stat.S_ISDIR(self.old) and bool(self.new) and not stat.S_ISDIR(self.new)

    @property
    def original(self) -> int:
        """The mode when the run began, or 0."""
        return self.layer.before.get(self.name, [0])[0]

    @property
    def path(self) -> str:
        return f"{self.layer.target}/{self.name}"

    @property
    def kept(self) -> str:
        return self.merged or f"{self.layer.files}/{self.name}"


def size(path: str, mode: int) -> int:
    found = tree.status(path) if stat.S_ISREG(mode) else None
    return found.st_size if found else 0


def _same_content(one: str, other: str, mode: int) -> bool:
    if not stat.S_ISREG(mode):
        return tree.content(one, mode) == tree.content(other, mode)
    with (
        open(tree.open_file(one), "rb", buffering=0) as left,
        open(tree.open_file(other), "rb", buffering=0) as right,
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

    def __init__(self, layer: Layer, *, live: bool = False) -> None:
        self.layer, self.live = layer, live
        self.upper: dict[str, os.stat_result] = {}
        self._opaque = {"/"} if layer.kind == held.COPY else set()
        self._sorted: dict[str, list[str]] = {}
        pending = [""]
        while pending:
            prefix = pending.pop()
            for name, status in self._listing(prefix).items():
                self.upper[prefix + name] = status
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{prefix}{name}/")
                if not stat.S_ISDIR(status.st_mode) or self._is_opaque(prefix + name):
                    self._opaque.add(f"/{prefix}{name}")

    def _listing(self, prefix: str) -> dict[str, os.stat_result]:
        try:
            return tree.listing(f"{self.layer.files}/{prefix}".rstrip("/"))[0]
        except (FileNotFoundError, NotADirectoryError):
            if not prefix:
                raise
            return {}  # a live run has just removed it

    def _is_opaque(self, name: str) -> bool:
        if self.layer.kind != held.OVERLAY:
            return False
        try:
            with tree.readable(f"{self.layer.files}/{name}") as folder:
                return os.getxattr(folder, held.OPAQUE) == b"y"
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOENT, errno.ENOTDIR):
                raise
            return False

    def before_with(self, prefix: str) -> list[str]:
        """The names that the run found, of those that start so."""
        top = "".join(prefix.partition("/")[:2])
        if top not in self._sorted:  # in a large tree, to sort them all would take long
            self._sorted[top] = sorted(filter(methodcaller("startswith", top), self.layer.before))
        names = self._sorted[top]
        return names[bisect_left(names, prefix) : bisect_left(names, prefix + "\U0010ffff")]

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

    def _gone(self) -> set[str]:
        if self.layer.kind == held.COPY:
            return set(self.layer.before).difference(self.upper)
        folders = (
            n[1:] for n in self._opaque if stat.S_ISDIR(self.layer.before.get(n[1:], [0])[0])
        )
        return {n for folder in folders for n in self.before_with(f"{folder}/")} - self.upper.keys()

    @cached_property
    def touched(self) -> list[str]:
        """The names that the run may have changed, parents first, whatever the host has done."""
        layer, excluded = self.layer, set(self.layer.excluded)
        written = (
            name
            for name, mine in self.upper.items()
            if mine.st_ctime_ns > layer.made or not _plain(mine.st_mode) or not self.untouched(name)
        )
        names = sorted({*written, *self._gone()}, key=lambda name: name.split("/"))
        starts = tuple(path.removeprefix(f"{layer.target}/") for path in excluded)
        return [
            n
            for n in names
            if not (n.startswith(starts) and enclosing(f"{layer.target}/{n}", excluded))
        ]

    def changes(self, wanted: Callable[[str], bool]) -> Iterator[Change]:
        for name in self.touched:
            with suppress(FileNotFoundError, NotADirectoryError) if self.live else nullcontext():
                if wanted(f"{self.layer.target}/{name}") and (change := self._change(name)):
                    yield change

    def _change(self, name: str) -> Change | None:
        layer, mine = self.layer, self.upper.get(name)
        new = _plain(mine.st_mode) if mine else 0
        before, host = layer.before.get(name), tree.status(f"{layer.target}/{name}")
        old, seen = (host.st_mode, held.stamp(host)) if host else (0, [])
        if host and before and stat.S_ISDIR(old):
            meanwhile = old != before[0]
        else:
            meanwhile = seen != (before or [])
        if not host and name in layer.applying:
            meanwhile = False
        change = Change(layer, name, seen, new, meanwhile)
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
        alike = mine and _plain(old) == new and seen[1] == mine.st_size
        if alike and _same_content(change.path, change.kept, new):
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

    def touched(self, path: str) -> bool:
        """Has the run written it, or anything in it?"""
        view, top = self._find(path)
        return any(name == top or name.startswith(f"{top}/") for name in view.touched)

    def as_found(self, path: str) -> bool:
        """Is the layer's file still the copy that was made at the start?"""
        view, name = self._find(path)
        return name in view.upper and view.untouched(name)

    def content(self, path: str) -> bytes | None:
        """As git would store it. None for a folder, a huge file, or nothing."""
        source, mode = View.locate(*self._find(path)) if self.mode(path) else ("", 0)
        plain = mode and not stat.S_ISDIR(mode) and size(source, mode) <= MAX_FILE
        return tree.content(source, mode) if plain else None

    def has_content(self, path: str) -> bool:
        return self.covers(os.path.dirname(path)) and bool(size(*View.locate(*self._find(path))))

    def files(self, folder: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
        """The regular files at and below these names, as the sandbox left them, and where.

        A name that ends with a dot stands for all that start with it.
        """
        view = self.by_target[enclosing(folder, self.by_target) or ""]
        start = f"{folder}/".removeprefix(f"{view.layer.target}/")
        exact = {start + name for name in names}
        prefixes = tuple(name if name.endswith(".") else f"{name}/" for name in exact)
        known = {*exact, *(name for name in view.upper if name.startswith(prefixes))}
        if view.layer.kind == held.OVERLAY:
            known.update(name for prefix in prefixes for name in view.before_with(prefix))
        for name in sorted(known):
            source, mode = view.locate(name)
            if stat.S_ISREG(mode):
                yield name.removeprefix(start), source


def listed(changes: list[Change]) -> list[Change]:
    """Without the folders that merely come or go with their files."""
    direct = {change.path.rpartition("/")[0] or "/" for change in changes}
    parents = {folder for each in direct for folder in lineage(each)}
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


def host_has_original(change: Change) -> bool:
    """Was the host's file only touched, linked to, or changed and changed back?"""
    layer, name = change.layer, change.name
    before = layer.before.get(name, [])
    if not originals.has_content(layer, name) or change.seen[:2] != before[:2]:
        return False
    if (original := originals.read(layer, name)) is not None:
        return original == tree.content(change.path, change.old)
    # A package manager's store links to the same file from each new project.
    found = tree.status(change.path)
    return found is not None and found.st_nlink > 1 and change.seen[:4] == before[:4]


def blocked(changes: list[Change]) -> Iterator[str]:
    """The paths at which the host's own changes are in the way."""
    by_path = {change.path: change for change in changes}
    checked: set[str] = set()
    for change in changes:
        if change.conflict:
            yield change.path
        elif change.replaces_folder:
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
