"""Finds the workspace and its repository without running git."""

import os

from stockade.errors import StockadeError
from stockade.files import read_regular
from stockade.paths import lineage, within, xdg_folder
from stockade.policy.model import Places


def real_home() -> str:
    home = os.path.expanduser("~")
    if not os.path.isabs(home) or os.path.realpath(home) == "/":
        raise StockadeError(f"'{home}' cannot be the home directory", hint="set HOME to a folder")
    return os.path.realpath(home)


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
            return Places(folder, start, home, config, folder)
    return Places(start, start, home, config, start)


def _current(path: str) -> str:
    try:
        return "/" if os.path.isabs(path) else os.getcwd()
    except FileNotFoundError:
        raise StockadeError("the current folder was deleted", hint="change to another") from None


def _pointer(file: str, prefix: str = "") -> str | None:
    try:
        text = os.fsdecode(read_regular(file, 4096)).rstrip("\r\n")
    except OSError:
        return None
    if not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix)))


def project_key(workspace: str) -> str:
    """What names a project's home: a linked worktree goes by its main clone.

    A `.git` file counts only if the repository that it names points back, or a planted one could
    claim another project's home and the log-in there.
    """
    marker = os.path.join(workspace, ".git")
    private = _pointer(marker, "gitdir: ")
    if private and not within(private, workspace):
        worktrees = os.path.dirname(private)
        if os.path.basename(worktrees) == "worktrees" and _pointer(f"{private}/gitdir") == marker:
            return os.path.dirname(worktrees).removesuffix("/.git")
    return workspace
