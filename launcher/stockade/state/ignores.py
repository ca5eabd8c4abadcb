"""The rules by which git ignored files when a review run began."""

import json

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.state.baseline import Repo
from stockade.state.held import Layer
from stockade.typed import NamedTuple


class Ignores(NamedTuple):
    """Those of one layer. Each text is a file's bytes, as Latin-1."""

    files: dict[str, str]  # each .gitignore, by its path
    excludes: dict[str, str]  # by working tree, or the layer's target: the user's own patterns
    repos: list[Repo]

    def save(self, layer: Layer) -> None:
        write_atomically(_path(layer), json.dumps(self._asdict()).encode())


def _path(layer: Layer) -> str:
    return f"{layer.folder}/ignores.json"


def load(layer: Layer) -> Ignores | None:
    """None for a quarantine, and for a review that began before these were kept."""
    if not tree.exists(_path(layer)):
        return None
    found = Ignores(**json.loads(tree.read(_path(layer))))
    return found._replace(repos=[Repo(*each) for each in found.repos])
