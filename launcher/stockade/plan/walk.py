"""One walk for all patterns. It reads each folder once and follows no link."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.paths import lineage
from stockade.policy.model import ANY_DEPTH, WILDCARD, Kind, PathRule

# A pattern in progress: its number, and how many of its names have matched.
States = frozenset[tuple[int, int]]

_BUILTIN = (Kind.SECRET, Kind.GUARD)
_MAX_PATH = 3500  # leaves room for the prefixes that bubblewrap and /proc put before a path


class Found(NamedTuple):
    matches: list[tuple[PathRule, str]]
    special: list[str]  # sockets, pipes and devices
    closed: list[str]  # folders whose content is unknown
    folders: list[str]


def _expression(name: str) -> str:
    """Each literal run is matched once, at its first place, so no name can cause backtracking."""
    first, *rest = map(re.escape, name.split(WILDCARD))
    if not rest:
        return first
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + f".*{rest[-1]}"


@cache
def matcher(*names: str) -> Callable[[str], object]:
    """Tells whether a name matches any of these."""
    if not any(WILDCARD in name for name in names):
        return frozenset(names).__contains__
    return re.compile("|".join(map(_expression, names)), re.DOTALL).fullmatch


class Patterns:
    """All patterns as one automaton over the names of a path."""

    def __init__(self, rules: Iterable[PathRule], skipped: Iterable[str]) -> None:
        self.rules = [rule for rule in rules if rule.pattern]
        self._skipped = frozenset(skipped)
        self._starts: dict[str, set[tuple[int, int]]] = {}
        for number, rule in enumerate(self.rules):
            self._starts.setdefault(rule.base, set()).update(self._reach(number, 0))
        self.everywhere: States = frozenset(self._starts.pop("", ()))
        self._views: dict[States, tuple[Callable[[str], object], States]] = {}

    @property
    def bases(self) -> Iterable[str]:
        return self._starts

    def starting_at(self, path: str) -> States:
        return frozenset(self._starts.get(path, ()))

    def _name(self, state: tuple[int, int]) -> str:
        return self.rules[state[0]].pattern[state[1]]

    def _reach(self, number: int, position: int) -> Iterator[tuple[int, int]]:
        yield number, position
        if self._name((number, position)) == ANY_DEPTH:
            yield from self._reach(number, position + 1)

    def view(self, states: States) -> tuple[Callable[[str], object], States]:
        """A test for the few names that change anything, and the states below all others."""
        if states not in self._views:
            names = {self._name(state) for state in states} - {ANY_DEPTH}
            deep = [state for state in states if self._name(state) == ANY_DEPTH]
            below = frozenset(reached for state in deep for reached in self._reach(*state))
            self._views[states] = matcher(*sorted(names | self._skipped)), below
        return self._views[states]

    def step(self, states: States, name: str) -> tuple[list[PathRule], States]:
        """The rules that end at this name, and the states below it."""
        ended, below = [], set(self.view(states)[1])
        for number, position in states:
            rule = self.rules[number]
            if rule.pattern[position] != ANY_DEPTH and matcher(rule.pattern[position])(name):
                if position + 1 == len(rule.pattern):
                    ended.append(rule)
                else:
                    below.update(self._reach(number, position + 1))
        if name in self._skipped:
            below = {state for state in below if self.rules[state[0]].kind not in _BUILTIN}
        return ended, frozenset(below)


def walk(patterns: Patterns, granted: Iterable[str], reachable: Callable[[str], bool]) -> Found:
    """Search the granted folders and the patterns' bases.

    `reachable` says whether anything at or below a folder can be seen from inside.
    """
    found = Found([], [], [], [])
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
                states |= patterns.everywhere
        may_grant = granting and any(number in granting for number, _ in states)
        if not states or not (opened or may_grant or reachable(folder)):
            continue
        notable, plain = patterns.view(states)
        for entry in _entries(folder, found):
            if not notable(entry.name):
                if entry.is_file(follow_symlinks=False):
                    continue
                below, inside = plain, opened
            else:
                ended, below = patterns.step(states, entry.name)
                found.matches.extend((rule, entry.path) for rule in ended)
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


def _entries(folder: str, found: Found) -> list[os.DirEntry[str]]:
    if len(folder) > _MAX_PATH // 4 and len(os.fsencode(folder)) > _MAX_PATH:
        raise StockadeError(
            f"{folder[:200]}... is nested too deeply to be searched for secrets",
            hint="remove it, or deny one of its parents",
        )
    try:
        entries = list(os.scandir(folder))
    except PermissionError:
        found.closed.append(folder)
        return []
    except (FileNotFoundError, NotADirectoryError):
        return []
    found.folders.append(folder)
    return entries
