"""Stamps every name in a folder of the host's, short of what other mounts cover.

This is most of a review's start in a large tree. So Python does as little as it can for each file,
and a fork takes half of the folders.
"""

import os
import stat
from collections import deque
from contextlib import ExitStack
from functools import partial
from itertools import compress
from operator import attrgetter

from stockade.linux import forks
from stockade.state import stamps
from stockade.state.held import Layer
from stockade.typed import NamedTuple

_WORTH_A_FORK = 200  # folders that wait


class Survey(NamedTuple):
    """What was seen of some folders."""

    batches: list[stamps.Batch]
    unread: list[str]
    owners: set[tuple[int, int]]


def take(layer: Layer, below: set[str]) -> Survey:
    found, pending = Survey([], [], set()), deque([""])
    walk = partial(_walk, layer.target, below)
    walk(pending, found, _WORTH_A_FORK)
    if pending:
        mine, others = deque(list(pending)[::2]), deque(list(pending)[1::2])
        with ExitStack() as stack:
            job = partial(walk, others, Survey([], [], set()))
            fork = forks.Fork("listing the workspace", lambda: tuple(job()), stack)
            walk(mine, found)
            rest = Survey._make(fork.result())
        found = Survey(found[0] + rest[0], found[1] + rest[1], found[2] | rest[2])
    layer.before.fill(found.batches)
    return found


def _walk(
    target: str, below: set[str], pending: deque[str], found: Survey, until: int = 0
) -> Survey:
    while pending and not 0 < until <= len(pending):
        prefix = pending.popleft()
        try:
            names, statuses = _statuses(f"{target}/{prefix}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            found.unread.append(prefix)
            continue
        paths = [prefix + name for name in names]
        found.owners.update(map(attrgetter("st_uid", "st_gid"), statuses))
        found.batches.append(stamps.batch(paths, statuses))
        folders = compress(paths, map(stat.S_ISDIR, map(attrgetter("st_mode"), statuses)))
        pending += (f"{path}/" for path in folders if f"{target}/{path}" not in below)
    return found


def _statuses(path: str) -> tuple[list[str], list[os.stat_result]]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        names = os.listdir(folder)
        while True:
            try:
                return names, list(map(partial(os.lstat, dir_fd=folder), names))
            except FileNotFoundError as error:
                names.remove(error.filename)
    finally:
        os.close(folder)
