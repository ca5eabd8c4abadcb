"""Reaches a path in a sandbox's file tree from outside."""

import os
from contextlib import ExitStack, suppress

from stockade.fs import tree


def reach(path: str, gate: int, stack: ExitStack) -> str:
    """A name for a path inside, with its folders made. No link on the way is followed."""
    *parents, name = path.split("/")[1:]
    folder = tree.hold(f"/proc/{gate}/root/", os.O_PATH, stack)
    for parent in parents:
        with suppress(FileExistsError):
            os.mkdir(parent, 0o700, dir_fd=folder)
        folder = tree.hold(tree.by_descriptor(folder, parent), tree.FOLDER, stack)
    return tree.by_descriptor(folder, name)
