"""Merges a run's files with the user's edits to the same files, by git's own three-way merge.

A file that git cannot put markers in stays as the host has it, and the run's version stays held.
"""

import os
import stat
from collections.abc import Container, Iterator

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import entries, index, patch, preferences, repos
from stockade.git.store import Store, empty_repository
from stockade.state import held
from stockade.state.held import Layer, Stamp
from stockade.typed import NamedTuple
from stockade.workspace import originals
from stockade.workspace.review import changes
from stockade.workspace.review.changes import Change
from stockade.workspace.review.review import Review

_MAX_SIZE = 64 * 1024 * 1024
_MAX_RENAMED_SIZE = 1024 * 1024
_OURS = b"yours"

_Contents = dict[str, bytes]


class Merge(NamedTuple):
    """What to write in place of the chosen changes."""

    changes: list[Change]
    merged: list[Change]  # the run's changes that are part of those
    conflicts: list[str]  # they have markers, or were left alone
    guessed: list[str]  # merged against a commit, since their originals are not known


def files(review: Review, chosen: list[Change], ignored: Container[str]) -> Merge:
    result = Merge([], [], [], [])
    for view in review.views:
        own = [change for change in chosen if change.layer is view.layer]
        if any(change.conflict for change in own):
            _LayerMerge(review, view.layer, result).run(own, ignored)
    possible = _possible(chosen, result)
    written = {change.path for change in possible.changes}
    if all(change.path in written for change in result.changes if change.new):
        return possible
    # What cannot be written may be a renamed file. Its old name then has the user's only copy.
    removed = {change.path for change in result.changes if not change.new}
    return _possible(
        chosen,
        result._replace(
            changes=[change for change in result.changes if change.path not in removed],
            merged=[change for change in result.merged if change.path not in removed],
        ),
    )


def _possible(chosen: list[Change], result: Merge) -> Merge:
    """With the other chosen changes, and without any that the host's files are in the way of."""
    replaced = {change.path for change in result.merged}
    rest = [change for change in chosen if change.path not in replaced] + result.changes
    rest.sort(key=lambda change: change.path.split("/"))
    stuck = set(changes.blocked(rest))
    # Nothing can take the place of a folder that has to stay.
    above = {folder for path in stuck for folder in lineage(path)}
    held_back = stuck | {c.path for c in rest if c.path in above and not stat.S_ISDIR(c.new)}
    rest = [change for change in rest if not enclosing(change.path, held_back)]
    return result._replace(changes=rest, conflicts=sorted({*result.conflicts, *stuck}))


def _is_plain(name: str, *modes: int) -> bool:
    return index.safe_path(os.fsencode(name)) and all(stat.S_ISREG(m) for m in modes if m)


def _text(path: str, limit: int) -> bytes | None:
    found = tree.status(path)
    if not found or not stat.S_ISREG(found.st_mode) or found.st_size > limit:
        return None
    return None if patch.is_binary(content := tree.read(path)) else content


class _LayerMerge:
    def __init__(self, review: Review, layer: Layer, result: Merge) -> None:
        self._review, self._layer, self._result = review, layer, result
        self._label = f"run {os.path.basename(review.folder)}".encode()
        self._folder = f"{review.scratch}/merge-{os.path.basename(layer.folder)}"
        self._base: _Contents = {}
        self._ours: _Contents = {}
        self._theirs: _Contents = {}
        self._changes: dict[str, Change] = {}
        self._seen: dict[str, Stamp] = {}  # from before the host's file was read

    def run(self, own: list[Change], ignored: Container[str]) -> None:
        for change in own:
            if change.conflict:
                self._take(change)
        # A file that one side has renamed gets the other side's edit.
        if any(not change.new for change in self._changes.values()):
            for change in own:
                if not (change.conflict or change.original or change.path in ignored):
                    self._take(change, _MAX_RENAMED_SIZE)
        if any(not change.old and change.original for change in self._changes.values()):
            for name in self._new_in_the_hosts_git():
                self._take_hosts(name)
        if self._changes:
            self._merge()

    def _take(self, change: Change, limit: int = _MAX_SIZE) -> None:
        if not _is_plain(change.name, change.original, change.old, change.new):
            return
        ours, theirs = _text(change.path, limit), _text(change.kept, limit)
        base = self._original(change) if change.original else None
        if (change.old and ours is None) or (change.new and theirs is None):
            return
        if change.original and base is None and not (change.old and change.new):
            return  # with no base, a deletion would pass for no change
        if b">>>>>>> " + self._label in (ours or b""):
            return  # its markers are still there
        for side, content in ((self._base, base), (self._ours, ours), (self._theirs, theirs)):
            if content is not None:
                side[change.name] = content
        self._changes[change.name], self._seen[change.name] = change, change.seen

    def _original(self, change: Change) -> bytes | None:
        if (content := originals.read(self._layer, change.name)) is not None:
            return content
        review = self._review
        works = {work.repo.top: work for work in review.repositories if work.repo.top}
        if not (top := enclosing(os.path.dirname(change.path), works)):
            return None
        head, name = repos.head_commit(works[top].start), change.path.removeprefix(f"{top}/")
        if not head or "\n" in name or not (found := works[top].host.blobs([f"{head}:{name}"])):
            return None
        self._result.guessed.append(change.path)
        return next(iter(found.values()))

    def _new_in_the_hosts_git(self) -> Iterator[str]:
        layer, review = self._layer, self._review
        for work in (each for each in review.repositories if each.repo.top):
            for path in (f"{work.repo.top}/{name}" for name in entries.of_index(work.host)):
                name = path.removeprefix(f"{layer.target}/")
                new = within(path, layer.target) and name not in layer.before
                if new and not (name in self._changes or review.protects(path)):
                    yield name

    def _take_hosts(self, name: str) -> None:
        found = tree.status(path := f"{self._layer.target}/{name}")
        usable = _is_plain(name) and not enclosing(path, self._layer.excluded)
        if found and usable and (content := _text(path, _MAX_RENAMED_SIZE)) is not None:
            self._ours[name], self._seen[name] = content, held.stamp(found)

    def _merge(self) -> None:
        review, sides = self._review, (self._base, self._ours, self._theirs)
        tree.remove(self._folder)
        empty_repository(self._folder, "sha1")
        # The host's folder is there for its .gitattributes.
        store = Store(
            repos.Repo(self._folder, self._folder, self._layer.target), review.git, review.state
        )
        around = next((r for r in review.repos if within(self._layer.target, r.top or "\0")), None)
        store = store.with_env(
            preferences.for_commits(review.git, around) | preferences.PARTIAL_TREES
        )
        store.add_blobs(content for side in sides for content in side.values())
        tables = [
            {name: f"{entries.FILE} {store.object_id(b'blob', side[name])}" for name in side}
            for side in sides
        ]
        pair = entries.siblings(
            store, *(entries.write_tree(store, t, self._folder) for t in tables)
        )
        merged = entries.merge_commits(store, *pair)
        table = entries.of_tree(store, merged.tree)
        blobs = store.blobs(map(entries.object_of, table.values()))
        contents = {name: blobs[entries.object_of(entry)] for name, entry in table.items()}
        marked = {n for n in merged.conflicts if pair[1].encode() in contents.get(n, b"")}
        stuck = merged.conflicts.keys() - marked
        if stuck - self._base.keys():  # a renamed file may be among them, with the user's edit
            stuck |= self._ours.keys() - contents.keys()
        for name in marked:
            contents[name] = contents[name].replace(pair[0].encode(), _OURS)
            contents[name] = contents[name].replace(pair[1].encode(), self._label)
        self._result.conflicts.extend(
            f"{self._layer.target}/{name}" for name in (marked | stuck) & self._seen.keys()
        )
        for number, name in enumerate(self._seen.keys() - stuck):
            self._settle(name, contents.get(name), f"{self._folder}/result-{number}")

    def _settle(self, name: str, content: bytes | None, source: str) -> None:
        change, seen = self._changes.get(name), self._seen[name]
        if change and not change.conflict and content == self._theirs[name]:
            return  # it was no rename, and arrives as it is
        self._result.merged.extend([change] if change else [])
        mode = _merged_mode(change, seen) if content is not None else 0
        if content != self._ours.get(name) or mode != (seen[0] if seen else 0):
            write_atomically(source, content or b"")
            self._result.changes.append(Change(self._layer, name, seen, mode, False, source))


def _merged_mode(change: Change | None, seen: Stamp) -> int:
    """The host's, with each bit that only the run has changed."""
    if not (change and change.original and change.old and change.new):
        return seen[0] if seen else change.new if change else 0
    return change.old ^ ((change.original ^ change.new) & ~(change.original ^ change.old))
