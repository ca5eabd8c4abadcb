"""Private copies: what a sandbox gets in place of one of the host's protected files or folders."""

from typing import NamedTuple

FOLDER, FILE, CONFIG = "folder", "file", "config"


class Copy(NamedTuple):
    """One private copy. It lasts from run to run, and parallel runs share it."""

    kind: str
    path: str  # of the host's
    store: str  # a folder in the state folder, for the copy and for what is known of it

    @property
    def files(self) -> str:
        """The only part of the store that a sandbox sees."""
        return f"{self.store}/files"
