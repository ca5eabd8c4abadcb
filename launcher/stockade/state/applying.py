"""What an apply has on disk while it works, so that the next one can deal with a kill."""

import json

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.state import held
from stockade.state.held import Stamp
from stockade.typed import NamedTuple


class Step(NamedTuple):
    """One change to one name on the host."""

    action: str
    path: str
    layer: str  # its folder
    old: Stamp  # empty if nothing is there
    new: Stamp  # a file's draft, once it is written; for a folder, the mode alone
    spare: str  # a name on the same filesystem, in a folder that stays
    owner: list[int]  # of a folder that is removed
    merged: bool = False  # the content is a merge's, and not the run's own

    @property
    def draft(self) -> str:
        return f"{self.spare}.new"

    @property
    def backup(self) -> str:
        return f"{self.spare}.old"


def journal_paths(run_folder: str) -> tuple[str, str]:
    """Where the steps are while they can still be undone, and once they are committed."""
    return f"{held.root(run_folder)}/applying.json", f"{held.root(run_folder)}/applied.json"


def save_steps(path: str, steps: list[Step]) -> None:
    write_atomically(path, json.dumps(steps).encode())


def load_steps(path: str) -> list[Step]:
    return [Step(*fields) for fields in json.loads(tree.read(path))]


def git_mark(run_folder: str) -> str:
    """A file that is there while git takes its steps."""
    return f"{held.root(run_folder)}/indexes.json"
