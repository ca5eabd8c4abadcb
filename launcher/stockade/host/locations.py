"""Finds the workspace and its repository without running git."""

import os

from stockade.errors import StockadeError
from stockade.fs.paths import lineage, within, xdg_folder
from stockade.git import repos
from stockade.host.state import real_home
from stockade.policy.model import Places


def locate(chosen: str | None) -> Places:
    """A chosen folder is the workspace as it stands; otherwise its repository's top level is."""
    home = real_home()
    config = xdg_folder("XDG_CONFIG_HOME", ".config", home)
    if chosen is not None:
        if not os.path.isdir(chosen):
            raise StockadeError(f"the workspace {chosen} is not a folder", hint="check -C")
        start = os.path.realpath(chosen)
        return Places(start, start, home, config, os.path.join(_current(chosen), chosen))
    start = _current(".")
    for folder in lineage(start):
        # Dotfiles kept in git must not make the home directory every project's top level.
        if within(home, folder):
            break
        marker = os.path.join(folder, ".git")
        if os.path.lexists(marker) and os.lstat(marker).st_uid == os.stat(start).st_uid:
            return Places(folder, start, home, config, "")
    return Places(start, start, home, config, "")


def refuse_home(places: Places) -> None:
    if within(places.home, places.workspace):
        raise StockadeError(
            f"{places.workspace} cannot be the workspace: it holds the home directory",
            hint="change to a project's folder, name one with -C, or use 'workspace: none'",
        )


def _current(path: str) -> str:
    try:
        return "/" if os.path.isabs(path) else os.getcwd()
    except FileNotFoundError:
        raise StockadeError("the current folder was deleted", hint="change to another") from None


def project_key(workspace: str) -> str:
    """What names a project's home: a linked worktree goes by its main clone.

    A `.git` file counts only if the repository that it names points back, or a planted one could
    claim another project's home and the log-in there.
    """
    repo = repos.at_top(workspace)
    return (
        repo.common.removesuffix("/.git") if repo and repos.is_linked_worktree(repo) else workspace
    )
