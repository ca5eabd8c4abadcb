"""Private copies: what a sandbox gets in place of one of the host's protected files or folders."""

import json
from contextlib import suppress

from stockade.fs.files import write_atomically
from stockade.state.stamps import Stamp
from stockade.typed import NamedTuple

FOLDER, FILE, CONFIG = "folder", "file", "config"
# An empty folder in each copy, which git ignores. It keeps git clean from the mount point.
KEEP = ".stockade-keep"
MAX_FILE = 16 * 1024 * 1024  # of a single file
Versions = dict[str, tuple[Stamp, str]]  # by name: a file's version, and its stamp at the time


class Copy(NamedTuple):
    """One private copy. It lasts from run to run, and parallel runs share it."""

    kind: str
    path: str  # of the host's
    store: str  # a folder in the state folder, for the copy and for what is known of it
    # The rest are for a folder, and names are relative to it.
    points: dict[str, bool] = {}  # noqa: RUF012  # of other mounts, and whether each is a folder
    hidden: tuple[tuple[str, str, tuple[str, ...]], ...] = ()  # each rule's kind, base and pattern
    spared: tuple[str, ...] = ()  # the endings of names that no secret's pattern hides
    local: tuple[str, ...] = ()  # an agent's own settings, which are not held
    needed: tuple[str, ...] = ()  # folders of the host's that must exist during the run

    @property
    def files(self) -> str:
        """The only part of the store that a sandbox sees."""
        return f"{self.store}/files"


class FolderRecord(NamedTuple):
    """What is known of a folder's copy. A version is a file's type and the hash of its content."""

    agreed: dict[str, str]  # by name, the version that both sides last had
    held: dict[str, list[str]]  # the copy's version that a run holds, and that run's folder
    distrusted: list[str]  # versions that were once held; a later run may find them committed
    made: list[str]  # folders that were made on the host, to mount on

    def save(self, copy: Copy) -> None:
        write_atomically(f"{copy.store}/record.json", json.dumps(self._asdict()).encode())

    @classmethod
    def load(cls, copy: Copy) -> "FolderRecord":
        with suppress(FileNotFoundError), open(f"{copy.store}/record.json", "rb") as file:
            return cls(**json.load(file))
        return cls({}, {}, [], [])


def load_versions(copy: Copy) -> list[Versions]:
    """The host's and the copy's. They only spare a start the reading of each file."""
    with suppress(FileNotFoundError), open(f"{copy.store}/versions.json", "rb") as file:
        return [{name: (*known,) for name, known in side.items()} for side in json.load(file)]
    return [{}, {}]


def save_versions(copy: Copy, sides: list[Versions]) -> None:
    write_atomically(f"{copy.store}/versions.json", json.dumps(sides).encode())
