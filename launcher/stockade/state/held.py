"""What a run holds back from the host: a review run's changes, and quarantined files.

A layer is a folder laid over one of the host's, with a record of how the host's files stood.
"""

import json
import os
from contextlib import suppress

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.state.baseline import Baseline, Refs
from stockade.state.folder import digest
from stockade.state.stamps import Stamp as Stamp
from stockade.state.stamps import Stamps
from stockade.state.stamps import stamp as stamp
from stockade.typed import Any, NamedTuple

OVERLAY, COPY, QUARANTINE = "overlay", "copy", "quarantine"
OPAQUE = "user.overlay.opaque"  # on an overlay's folder that hides the host's of that name


class Layer(NamedTuple):
    """A folder of held files, and how the host's stood below its target."""

    folder: str
    kind: str
    target: str
    made: int  # when it was ready, in nanoseconds
    before: Stamps
    excluded: list[str]  # hidden or read-only inside, so never changed by an apply
    applying: list[str]  # paths that an apply without a journal may have half replaced

    @property
    def files(self) -> str:
        return f"{self.folder}/files"

    @property
    def run_folder(self) -> str:
        return os.path.dirname(os.path.dirname(self.folder))

    def save(self) -> None:
        data: dict[str, Any] = self._asdict() | {"before": self.before.changed}
        del data["folder"]
        write_atomically(f"{self.folder}/layer.json", json.dumps(data).encode())


class Reviewed(NamedTuple):
    """What a review run's changes are judged against."""

    baseline: Baseline
    refs: dict[str, Refs]  # by git directory

    def save(self, run_folder: str) -> None:
        data = {"baseline": self.baseline.to_json(), "refs": self.refs}
        write_atomically(f"{root(run_folder)}/review.json", json.dumps(data).encode())


class Counts(NamedTuple):
    """How much a run holds back."""

    changes: int  # without the ignored ones
    commits: int
    ignored: int
    leftovers: int  # what no apply can bring over


def note_counts(run_folder: str, counts: Counts | None) -> None:
    """Counting can take seconds. None is for whoever is about to change the layers."""
    if counts:
        write_atomically(f"{root(run_folder)}/counts.json", json.dumps(counts._asdict()).encode())
    else:
        with suppress(FileNotFoundError):
            os.unlink(f"{root(run_folder)}/counts.json")


def noted_counts(run_folder: str) -> Counts | None:
    with suppress(FileNotFoundError), open(f"{root(run_folder)}/counts.json") as file:
        return Counts(**json.load(file))
    return None


def reviewed(run_folder: str) -> Reviewed | None:
    """None unless the run holds a review."""
    if not tree.exists(path := f"{root(run_folder)}/review.json"):
        return None
    with open(path) as file:
        data = json.load(file)
    return Reviewed(Baseline.from_json(data["baseline"]), data["refs"])


def root(run_folder: str) -> str:
    return os.path.join(run_folder, "held")


def index_copy(run_folder: str, gitdir: str, *, applied: bool = False) -> str:
    """The folder with a repository's index as the run found it, or as it was last applied."""
    return f"{root(run_folder)}/indexes/{digest(gitdir)}{'.applied' * applied}"


def new_layer(run_folder: str, kind: str, target: str) -> Layer:
    """It counts once it is saved."""
    folder = f"{root(run_folder)}/{os.urandom(4).hex()}"
    layer = Layer(folder, kind, target, 0, Stamps(folder, {}), [], [])
    os.makedirs(layer.files, 0o700)
    return layer


def layers(run_folder: str) -> list[Layer]:
    found = []
    for name in os.listdir(root(run_folder)) if exists(run_folder) else ():
        folder = f"{root(run_folder)}/{name}"
        if tree.exists(f"{folder}/layer.json"):
            with open(f"{folder}/layer.json") as file:
                data = json.load(file)
            found.append(Layer(folder, **data | {"before": Stamps(folder, data["before"])}))
    return sorted(found, key=lambda layer: layer.target)


def exists(run_folder: str) -> bool:
    return tree.exists(root(run_folder))


def discard(run_folder: str) -> None:
    # Renamed first: half an opaque layer would look like a request to delete the other half.
    doomed = f"{run_folder}/discarded"
    tree.remove(doomed)
    if exists(run_folder):
        os.rename(root(run_folder), doomed)
        tree.remove(doomed)
