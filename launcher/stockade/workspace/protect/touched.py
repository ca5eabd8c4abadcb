"""Where a run may have left something, so that its last sweep need not search everywhere."""

import os
from collections.abc import Container, Iterable, Iterator

from stockade.fs.paths import enclosing

_MAX_NAMES = 100_000


class Touched:
    """The start searched `folders` from the time `since` on, and came across `markers`."""

    def __init__(self, folders: Iterable[str], since: int, markers: list[str]) -> None:
        self.unchanged = set(folders)  # still in the place where they were searched
        self._since, self._markers = since, markers
        self._parents: set[str] = set()
        self.unknown = False  # then all of it must be searched

    def note(self, path: str) -> None:
        """Something has happened to that name. An empty one stands for lost events."""
        self.unchanged.discard(path)
        self.unknown |= not path or len(self._parents) > _MAX_NAMES
        if not self.unknown:
            self._parents.add(os.path.dirname(path))

    def markers(self, known: Container[str]) -> list[str]:
        """What was no repository at the start may have become one, even by a write in place.

        In `known` git directories that takes a new name, and others look after such writes.
        """
        if self._parents:
            return self._markers
        return [p for p in self._markers if not enclosing(p, known) and self._is_newer(p)]

    def folders(self) -> Iterator[str]:
        """Those to list again. Their times show what came before they were watched."""
        for folder in self.unchanged:
            if folder in self._parents or self._is_newer(folder):
                yield folder

    def _is_newer(self, path: str) -> bool:
        try:
            stamp = os.lstat(path).st_ctime_ns
        except OSError:
            return True
        # Stamps lag behind the clock, and some filesystems keep only seconds.
        return stamp > self._since - (20_000_000 if stamp % 10**9 else 2 * 10**9)
