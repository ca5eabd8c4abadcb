"""Trust records: the content of a workspace's profile, and of what it extends, as accepted."""

import json
import shlex
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.fs.links import present
from stockade.fs.paths import lineage
from stockade.state.folder import State, digest


def _record_path(state: State, workspace: str) -> str:
    return state.join("trust", f"{digest(workspace)}.json")


def record(state: State, workspace: str, digests: dict[str, str]) -> None:
    data = {"workspace": workspace, "files": digests}
    write_atomically(_record_path(state, workspace), json.dumps(data, indent=2).encode())


def refuse_shadowing(state: State, workspace: str) -> None:
    """A `.git` planted in a subfolder must not free runs there from the project's denials."""
    for folder in list(lineage(workspace))[1:]:
        if present(_record_path(state, folder)) and present(f"{folder}/stockade.yaml"):
            raise StockadeError(
                f"the workspace would be {workspace}, so {folder}/stockade.yaml would not apply",
                hint=f"choose with -C {shlex.quote(folder)} or -C {shlex.quote(workspace)}",
            )


def require(state: State, workspace: str, digests: dict[str, str]) -> None:
    trusted: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError), open(_record_path(state, workspace)) as file:
        trusted = json.load(file)["files"]
    for path, content in digests.items():
        if trusted.get(path) != content:
            raise StockadeError(
                f"{path} " + ("has changed since it was trusted" if trusted else "is not trusted"),
                hint=f"read it, then run: stockade trust -C {shlex.quote(workspace)}\n"
                "or leave it out with --no-project-profile",
            )
