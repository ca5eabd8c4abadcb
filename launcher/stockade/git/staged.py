"""Brings what a review run did to its index into the host's, and keeps what the user staged."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property

from stockade.fs.paths import lineage
from stockade.git import entries, index
from stockade.git.entries import Entries, is_unmerged
from stockade.git.store import Store
from stockade.typed import NamedTuple


class IndexChanges(NamedTuple):
    """What to write to the host's index. With any name in `refused`, nothing may be."""

    entries: dict[str, str | None]
    conflicts: list[str]  # that a merge has just made
    refused: list[str]


class Staged:
    """Three indexes of one repository: as the run found it, as it left it, and the host's now."""

    def __init__(
        self,
        both: Store,
        folders: tuple[str, str] | None,
        heads: tuple[str | None, str | None],
        has_content: Callable[[str], bool],
    ) -> None:
        """`folders` hold the first two. Without them, the run's first and last commit stand in."""
        self._both, self._folders, self._heads = both, folders, heads
        self._has_content = has_content

    def _index(self, folder: str) -> Entries:
        return entries.of_index(self._both.with_env({"GIT_INDEX_FILE": f"{folder}/index"}))

    @cached_property
    def _committed(self) -> Entries:
        return entries.of_tree(self._both, self._heads[1])

    @cached_property
    def _base(self) -> Entries:
        if self._folders:
            return self._index(self._folders[0])
        return entries.of_tree(self._both, self._heads[0])

    @cached_property
    def _ours(self) -> Entries:
        return entries.of_index(self._both)

    @cached_property
    def changed(self) -> dict[str, str | None]:
        """The run's entries, where they are not the ones that it found."""
        first, last = self._folders or self._heads
        if first == last:
            return {}
        theirs = self._index(self._folders[1]) if self._folders else self._committed
        empty, found = self._both.object_id(b"blob", b""), {}
        for name in entries.differing(self._base, theirs):
            entry = theirs.get(name)
            # `git add -N` leaves an empty entry, which a commit would take for the content.
            meant = entry and entry.endswith(empty) and self._has_content(name)
            if index.safe_path(os.fsencode(name)):
                found[name] = self._committed.get(name) if meant else entry
        return {name: entry for name, entry in found.items() if entry != self._base.get(name)}

    @cached_property
    def uncommitted(self) -> dict[str, str | None]:
        """Of those, the ones that its last commit does not have."""
        return {n: e for n, e in self.changed.items() if e != self._committed.get(n)}

    @cached_property
    def newly_committed(self) -> Entries:
        """What its last commit has, and its first did not."""
        first = entries.of_tree(self._both, self._heads[0]) if len(set(self._heads)) > 1 else None
        return {} if first is None else dict(self._committed.items() - first.items())

    @property
    def pending(self) -> bool:
        return any(entry != self._ours.get(name) for name, entry in self.changed.items())

    def objects(self) -> Iterator[str]:
        for entry in filter(None, self.uncommitted.values()):
            versions = (each for each in entry.splitlines() if not each.startswith(entries.GITLINK))
            yield from map(entries.object_of, versions)

    def changes(
        self,
        host_heads: tuple[str | None, str | None],
        withheld: Callable[[str], bool],
        merge: Callable[[Entries, Entries, Entries], tuple[Entries, entries.Merged]] | None,
    ) -> IndexChanges:
        """`host_heads` are the commit that the host has checked out, and the one that it will."""
        theirs = self.changed | {n: self._committed.get(n) for n in self.uncommitted if withheld(n)}
        theirs = {name: entry for name, entry in theirs.items() if entry != self._base.get(name)}
        wanted = dict(self._follow_head(*host_heads)) | theirs
        if not wanted:
            return IndexChanges({}, [], [])
        base, ours = self._base, self._ours
        users = {n for n in entries.differing(base, ours) if ours.get(n) != wanted.get(n, "")}
        if unmerged := [name for name in users if is_unmerged(ours.get(name))]:
            return IndexChanges({}, [], unmerged)
        if not (clashes := _clashes(users, ours, theirs)):
            return IndexChanges({n: e for n, e in wanted.items() if e != ours.get(n)}, [], [])
        names = users | theirs.keys()
        if not merge or any(is_unmerged(side.get(n)) for side in (base, theirs) for n in names):
            return IndexChanges({}, [], clashes)
        sides = ({n: e for n in names if (e := s.get(n))} for s in (base, ours, base | theirs))
        result, merged = merge(*sides)
        wanted |= {name: result.get(name) for name in names if name in theirs or name not in wanted}
        wanted |= {name: entry for name, entry in result.items() if name not in names}
        changed = {n: e for n, e in (wanted | merged.conflicts).items() if e != ours.get(n)}
        return IndexChanges(changed, list(merged.conflicts), [])

    def _follow_head(self, old: str | None, new: str | None) -> Iterator[tuple[str, str | None]]:
        """What the user committed meanwhile must not look staged on a branch that lacks it."""
        if old and new and old not in (self._heads[0], new):
            first, users, last = (
                entries.of_tree(self._both, c) for c in (self._heads[0], old, new)
            )
            for name in entries.differing(first, users):
                if self._ours.get(name) == users.get(name):
                    yield name, last.get(name)


def _clashes(users: set[str], ours: Entries, theirs: dict[str, str | None]) -> list[str]:
    """The names that both have changed, or that one needs for a file and the other for a folder."""

    def folders(names: set[str]) -> set[str]:
        return {folder[1:] for name in names for folder in lineage(os.path.dirname(f"/{name}"))}

    mine, others = users & ours.keys(), {name for name in theirs if theirs[name]}
    nested = (mine & folders(others)) | (others & folders(mine)) if mine else set()
    return sorted((users & theirs.keys()) | nested)
