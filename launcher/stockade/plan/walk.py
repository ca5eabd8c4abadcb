"""One walk for all patterns. It reads each folder once and follows no link."""

import os
import time
from collections.abc import Callable, Iterable

from stockade.errors import StockadeError
from stockade.fs.paths import lineage
from stockade.policy.model import Kind, PathRule
from stockade.policy.patterns import Patterns, States
from stockade.typed import NamedTuple

_MAX_PATH = 3500  # leaves room for the prefixes that bubblewrap and /proc put before a path


class Found(NamedTuple):
    """What a walk came across."""

    matches: list[tuple[PathRule, str]]
    special: list[str]  # sockets, pipes and devices
    closed: list[str]  # folders whose content is unknown
    folders: list[str]  # in or below which a protected name could appear
    began: int


def walk(patterns: Patterns, granted: Iterable[str], reachable: Callable[[str], bool]) -> Found:
    """Search the granted folders and the patterns' bases.

    `reachable` says whether anything at or below a folder can be seen from inside.
    """
    found = Found([], [], [], [], time.time_ns())
    granted = set(granted)
    starts = granted | set(patterns.bases)
    waypoints = {folder for start in starts for folder in lineage(start)}
    granting = {n for n, rule in enumerate(patterns.rules) if rule.kind in (Kind.READ, Kind.WRITE)}
    visited: set[str] = set()
    # Shallow starts come first, so that their walks take in the deeper ones.
    pending: list[tuple[str, States, bool]] = [
        (start, frozenset(), False) for start in sorted(starts, key=len, reverse=True)
    ]
    while pending:
        folder, states, opened = pending.pop()
        if folder in waypoints:
            if folder in visited:
                continue
            visited.add(folder)
            states |= patterns.starting_at(folder)
            if folder in granted:
                states |= patterns.entering(folder)[1]
        may_grant = granting and any(number in granting for number, _ in states)
        if not states or not (opened or may_grant or folder in waypoints or reachable(folder)):
            continue
        notable, plain = patterns.view(states)
        if patterns.protecting(states):
            found.folders.append(folder)
        for entry in entries(folder, found):
            if not notable(entry.name):
                if entry.is_file(follow_symlinks=False):
                    continue
                below, inside = plain, opened
            else:
                ended, below = patterns.step(states, folder, entry.name)
                found.matches.extend((rule, entry.path) for rule in ended)
                if entry.is_symlink():  # `.vscode` may be a link to the folder that holds the tasks
                    rests = patterns.unfinished(states, entry.name)
                    found.matches.extend((rule, f"{entry.path}/{rest}") for rule, rest in rests)
                kinds = {rule.kind for rule in ended}
                inside = opened or bool(kinds & {Kind.READ, Kind.WRITE})
                if inside and not opened:
                    below |= patterns.everywhere
                if Kind.DENY in kinds and not may_grant and entry.path not in waypoints:
                    continue  # one mask covers the whole folder
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, below, inside))
            elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
                found.special.append(entry.path)
    return found


def entries(folder: str, found: Found) -> list[os.DirEntry[str]]:
    if len(folder) > _MAX_PATH // 4 and len(os.fsencode(folder)) > _MAX_PATH:
        raise StockadeError(
            f"{folder[:200]}... is nested too deeply to be searched for secrets",
            hint="remove it, or deny one of its parents",
        )
    try:
        return list(os.scandir(folder))
    except PermissionError:
        found.closed.append(folder)
        return []
    except (FileNotFoundError, NotADirectoryError):
        return []
