"""Questions about absolute, normalised paths that need no look at the disk."""

import os
from collections.abc import Container, Iterator, Mapping

PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def within(path: str, folder: str) -> bool:
    """Is the path the folder itself, or below it?"""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> Iterator[str]:
    """The path, then each of its ancestors up to the root."""
    while path != "/":
        yield path
        path = path[: path.rindex("/")] or "/"
    yield "/"


def enclosing(path: str, folders: Container[str]) -> str | None:
    """The deepest of the folders that holds the path."""
    while path not in folders:
        if path == "/":
            return None
        path = path[: path.rindex("/")] or "/"
    return path


def search_folders(environ: Mapping[str, str]) -> list[str]:
    """As `os.get_exec_path`, which imports `warnings`."""
    return environ.get("PATH", os.defpath).split(":")


def xdg_folder(variable: str, default: str, home: str) -> str:
    """Stockade's folder under an XDG base. The specification says to ignore a relative base."""
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.join(home, default), "stockade")
