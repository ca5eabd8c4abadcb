"""Refuses a project's profile that the user has not accepted, or a run that would skip one."""

from stockade.errors import StockadeError
from stockade.fs.links import present
from stockade.fs.paths import lineage
from stockade.state import trust
from stockade.state.folder import State


def refuse_shadowing(state: State, workspace: str) -> None:
    """A `.git` planted in a subfolder must not free runs there from the project's denials."""
    for folder in list(lineage(workspace))[1:]:
        if present(trust.path(state, folder)) and present(f"{folder}/stockade.yaml"):
            import shlex

            raise StockadeError(
                f"the workspace would be {workspace}, so {folder}/stockade.yaml would not apply",
                hint=f"choose with -C {shlex.quote(folder)} or -C {shlex.quote(workspace)}",
            )


def require(state: State, workspace: str, digests: dict[str, str]) -> None:
    trusted = trust.load(state, workspace).files
    for path, content in digests.items():
        if trusted.get(path) != content:
            import shlex

            raise StockadeError(
                f"{path} " + ("has changed since it was trusted" if trusted else "is not trusted"),
                hint=f"read it, then run: stockade trust -C {shlex.quote(workspace)}\n"
                f"with --show, that only prints what {'has changed' if trusted else 'it grants'}\n"
                "or leave it out with --no-project-profile",
            )
