"""Trust records: the content of a workspace's profile, and of what it extends, as accepted."""

import json
from contextlib import suppress

from stockade.fs.files import write_atomically
from stockade.state.folder import State, digest
from stockade.typed import NamedTuple


class Trust(NamedTuple):
    """What `stockade trust` accepted for one workspace."""

    workspace: str
    files: dict[str, str]  # each path, and the digest of its content
    # Only for showing what has changed. An older record has neither.
    texts: dict[str, str] = {}  # noqa: RUF012
    rules: list[list[str]] = []  # noqa: RUF012  # each a key and a value

    def save(self, state: State) -> None:
        write_atomically(path(state, self.workspace), json.dumps(self._asdict(), indent=2).encode())


def path(state: State, workspace: str) -> str:
    return state.join("trust", f"{digest(workspace)}.json")


def load(state: State, workspace: str) -> Trust:
    """With no record, or a damaged one, no file is trusted."""
    with suppress(FileNotFoundError, ValueError), open(path(state, workspace)) as file:
        stored = json.load(file)
        return Trust(workspace, stored["files"], stored.get("texts", {}), stored.get("rules", []))
    return Trust(workspace, {})
