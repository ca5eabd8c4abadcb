"""All path patterns as one automaton over the names of a path."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from stockade.fs.paths import within
from stockade.policy.model import ANY_CASE, ANY_DEPTH, WILDCARD, Kind, PathRule

# A pattern in progress: its number, and how many of its names have matched.
States = frozenset[tuple[int, int]]

_BUILTIN = (Kind.SECRET, Kind.GUARD, Kind.LOOKALIKE)
_GIT_BULK = frozenset(("objects", "refs", "logs", "lfs"))


def _expression(name: str) -> str:
    """Each literal run is matched once, at its first place, so no name can cause backtracking."""
    if name.startswith(ANY_CASE):
        return f"(?i:{_expression(name[1:])})"
    first, *rest = map(re.escape, name.split(WILDCARD))
    if not rest:
        return first
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + f".*{rest[-1]}"


@cache
def matcher(*names: str) -> Callable[[str], object]:
    """Tells whether a name matches any of these."""
    literal = frozenset(name for name in names if WILDCARD not in name and name[0] != ANY_CASE)
    given = set(names)
    wild = [name for name in names if name not in literal and ANY_CASE + name not in given]
    if not wild:
        return literal.__contains__
    match = re.compile("|".join(map(_expression, wild)), re.DOTALL).fullmatch
    return (lambda name: name in literal or match(name)) if literal else match


def covers(rule: PathRule, path: str) -> bool:
    """Does the rule name the path, or a folder above it? Links are not followed."""
    if not within(path, rule.base):
        return False
    names = path.removeprefix(rule.base).strip("/").split("/") if path != rule.base else []
    reached = {0}
    for part in rule.pattern:
        if part == ANY_DEPTH:
            reached = set(range(min(reached), len(names) + 1))
        elif not (
            reached := {n + 1 for n in reached if n < len(names) and matcher(part)(names[n])}
        ):
            return False
    return True


class Patterns:
    """Matches all the patterns at once while a tree is walked, one name at a time."""

    def __init__(self, rules: Iterable[PathRule], skipped: Iterable[str]) -> None:
        self.rules = [rule for rule in rules if rule.pattern]
        self._skipped = frozenset(skipped)
        self._starts: dict[str, set[tuple[int, int]]] = {}
        for number, rule in enumerate(self.rules):
            self._starts.setdefault(rule.base, set()).update(self._reach(number, 0))
        self.everywhere: States = frozenset(self._starts.pop("", ()))
        self._protecting: dict[States, bool] = {}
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

    def protecting(self, states: States) -> bool:
        if states not in self._protecting:
            kinds = {self.rules[number].kind for number, _ in states}
            self._protecting[states] = bool(kinds & {Kind.GUARD, Kind.PROTECT})
        return self._protecting[states]

    def view(self, states: States) -> tuple[Callable[[str], object], States]:
        """A test for the few names that change anything, and the states below all others."""
        if states not in self._views:
            names = {self._name(state) for state in states} - {ANY_DEPTH}
            deep = [state for state in states if self._name(state) == ANY_DEPTH]
            below = frozenset(reached for state in deep for reached in self._reach(*state))
            if below == states:
                below = states  # the same object, which each folder's look-ups then find at once
            self._views[states] = matcher(*sorted(names | self._skipped | _GIT_BULK)), below
        return self._views[states]

    def step(self, states: States, folder: str, name: str) -> tuple[list[PathRule], States]:
        """The rules that end at this name, and the states below it."""
        notable, plain = self.view(states)
        if not notable(name):
            return [], plain
        ended, below = [], set(plain)
        for number, position in states:
            rule = self.rules[number]
            if rule.pattern[position] != ANY_DEPTH and matcher(rule.pattern[position])(name):
                if position + 1 == len(rule.pattern):
                    ended.append(rule)
                else:
                    below.update(self._reach(number, position + 1))
        if name in self._skipped or (name in _GIT_BULK and folder.endswith("/.git")):
            below = {state for state in below if self.rules[state[0]].kind not in _BUILTIN}
        return ended, frozenset(below)

    def entering(self, path: str) -> tuple[list[tuple[PathRule, str]], States]:
        """What the built-in patterns match on the way to a grant, and their states below it."""
        matches, states, folder = [], self.everywhere, ""
        for name in path.split("/")[1:]:
            ended, states = self.step(states, folder, name)
            folder = f"{folder}/{name}"
            matches += [(rule, folder) for rule in ended]
        return matches, states | self.everywhere

    def unfinished(self, states: States, name: str) -> Iterator[tuple[PathRule, str]]:
        """The rules that spell out this name as a folder on their way, and the rest of each."""
        for number, position in states:
            rule = self.rules[number]
            rest = "/".join(rule.pattern[position + 1 :])
            if rule.pattern[position] == name and rest and WILDCARD not in rest:
                yield rule, rest
