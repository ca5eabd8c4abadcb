"""Refuses a restriction that matches nothing while another reading of it would.

A sandbox may have chosen any file's name, so what is found here never takes a rule away. It leads
to a refusal, a warning or one more restriction.
"""

import os
import re
from collections.abc import Iterable, Iterator

from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.fs.paths import lineage, within
from stockade.plan.rules import Resolver
from stockade.policy import values
from stockade.policy.model import ANY_CASE, ANY_DEPTH, RESTRICTIONS, WILDCARD, Entry, Kind, PathRule
from stockade.typed import NamedTuple

_MAX_SPELLINGS = 8  # of one path, in folders whose names differ only by case
# The kinds of rule that leave nothing for one of each kind to do.
_DONE_BY = {
    Kind.DENY: (Kind.DENY, Kind.SECRET),
    Kind.PROTECT: (Kind.DENY, Kind.SECRET, Kind.PROTECT, Kind.GUARD),
    Kind.TRIPWIRE: (),
}


class _Guess(NamedTuple):
    """One reading of an entry: each of its paths, with the rules that find what that names."""

    paths: dict[str, list[PathRule]]
    by_spaces: bool = False
    remote: bool = False  # too far from what was typed for more than a warning


def _is_plain(text: str) -> bool:
    letters = text.translate(dict.fromkeys(map(ord, f"./~_-{WILDCARD}"), "a"))
    return letters.isascii() and letters.isalnum() and text[0] != "-" and text[-1] != "."


def _shown(text: str) -> str:
    return text.replace(WILDCARD, "*")


class Spelling:
    """Made before the walk, which looks for `lookalikes` along with the other patterns."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._places = resolver.places
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._guesses: dict[Entry, list[_Guess]] = {}
        for entry in resolver.policy.entries:
            if entry.rule.kind in RESTRICTIONS:
                _refuse_unsupported_wildcards(entry)
                self._guesses[entry] = list(self._guess(entry))

    @property
    def lookalikes(self) -> set[PathRule]:
        guesses = (guess for each in self._guesses.values() for guess in each)
        return {
            r for guess in guesses for rules in guess.paths.values() for r in rules if r.pattern
        }

    def _guess(self, entry: Entry) -> Iterator[_Guess]:
        rule, text, folder = entry
        present = not rule.pattern and rule not in self._resolver.unmatched

        def guess(*paths: str, by_spaces: bool = False, remote: bool = False) -> _Guess:
            finders = {path: self._finders(entry, path, exact=present) for path in paths}
            return _Guess(finders, by_spaces, remote)

        if not _is_plain(text):
            from stockade.policy import typos

            for reading in typos.of(text):
                if not present or reading.paths not in ((text,), (values.unescaped(text),)):
                    yield guess(*reading.paths, by_spaces=reading.by_spaces)
        elif not present:
            yield from (guess(path) for path in dict.fromkeys((text, os.path.normpath(text))))
        if present:
            if text != text.lower():
                yield guess(text.lower(), remote=True)
            return
        if not text.startswith(("/", "~", "./", "../")):
            if folder != self._places.workspace:  # a flag, in a subfolder
                yield guess(f"{self._places.workspace}/{text}")
            if WILDCARD in text and "/" not in text.rstrip("/"):  # as .gitignore reads it
                yield guess(f"{ANY_DEPTH}/{text.replace(ANY_DEPTH, WILDCARD)}", remote=True)
        elif text[0] == "/" and text[:2] != "//" and not os.path.lexists("/" + text.split("/")[1]):
            # As .gitignore reads it too. An administrator, though, writes for many machines.
            managed = rule.origin.source in self._resolver.policy.managed.files
            yield guess(f".{text}", remote=managed)

    def _finders(self, entry: Entry, text: str, *, exact: bool) -> list[PathRule]:
        origin, home = entry.rule.origin, self._places.home
        rule = values.located(text, Kind.LOOKALIKE, entry.folder, home, origin)
        pattern = tuple(name if name == ANY_DEPTH else ANY_CASE + name for name in rule.pattern)
        found = resolve(rule.base)
        bases = [found.path] if found.exists else [] if exact else self._alike(rule.base)
        return [
            rule._replace(base=base, pattern=pattern)
            for base in bases
            if pattern or not within(self._places.workspace, base)
        ]

    def _alike(self, path: str) -> list[str]:
        """The real paths whose names look like this one's."""
        from stockade.policy.typos import folded

        def names(folder: str) -> dict[str, list[str]]:
            if folder not in self._listings:
                self._listings[folder] = {}
                for name in _listing(folder):
                    self._listings[folder].setdefault(folded(name), []).append(name)
            return self._listings[folder]

        reached = ["/"]
        for name in filter(None, path.split("/")):
            steps = [resolve(f"{folder}/{name}") for folder in reached]
            if not any(step.mode for step in steps):
                alike = (
                    f"{at}/{each}" for at in reached for each in names(at).get(folded(name), ())
                )
                steps = list(map(resolve, alike))
            reached = [step.path for step in steps if step.exists][:_MAX_SPELLINGS]
        return reached

    def check(self, matches: Iterable[tuple[PathRule, str]]) -> None:
        """With what the lookalikes matched, once every restriction is among the rules."""
        seen: dict[PathRule, list[str]] = {}
        for rule, path in matches:
            seen.setdefault(rule, []).append(path)
        for entry, guesses in self._guesses.items():
            judged = [(guess, self._left_open(entry, guess, seen)) for guess in guesses]
            if judged := [(guess, found) for guess, found in judged if found]:
                self._judge(entry, *max(judged, key=lambda j: (not j[0].remote, len(j[1]))))

    def _left_open(
        self, entry: Entry, guess: _Guess, seen: dict[PathRule, list[str]]
    ) -> dict[str, list[str]]:
        """For each of the guess's paths, the files that it names and no rule restricts."""
        found: dict[str, list[str]] = {}
        for text, finders in guess.paths.items():
            for finder in finders:
                for path in seen.get(finder, ()) if finder.pattern else [finder.base]:
                    if not self._restricted(entry.rule.kind, path):
                        found.setdefault(text, []).append(path)
        return found

    def _restricted(self, kind: Kind, path: str) -> bool:
        rules = self._resolver.rules
        path = path if path in rules.at else resolve(path).path
        if any(kind in rules.at.get(step, ()) for step in lineage(path)):
            return True
        rule = rules.verdict(path).rule
        return rule is not None and rule.kind in _DONE_BY[kind]

    def _judge(self, entry: Entry, guess: _Guess, found: dict[str, list[str]]) -> None:
        rule, typed = entry.rule, _shown(entry.text)
        first = min(next(iter(found.values())))
        example = self._relative(entry, first)
        spellings = [self._spelling(entry, text, found.get(text)) for text in guess.paths]
        fix = "write " + " and ".join(f'"{each}"' for each in spellings)
        fix += ", each as an entry of its own" * (len(spellings) > 1)
        warn = self._resolver.warnings.append
        if rule in self._resolver.unmatched:
            message = f"'{typed}' matches nothing, so it does not cover {example}"
            only_later_word = len(found) == 1 and next(iter(guess.paths)) not in found
            if guess.remote or (guess.by_spaces and only_later_word):
                warn(f"{rule.origin}: {message}; if it should, {fix}")
                return
            keep = "keep this entry beside that, if it is for another file"
            if len(spellings) > 1:
                keep = "if it is one name, write * for what lies between its parts"
            raise StockadeError(message, where=rule.origin, hint=f"{fix}\n{keep}")
        # A sandbox could have made a file of the very name, to keep the refusal from coming.
        whole = len(found) == len(guess.paths)
        only_case = [each.lower() for each in guess.paths] == [values.unescaped(entry.text).lower()]
        if only_case or guess.remote:
            if typed != typed.lower() and only_case:
                warn(f"{rule.origin}: '{typed}' does not cover {example}; if it should, {fix} too")
        elif whole:
            for path in (path for paths in found.values() for path in paths):
                self._resolver.restrict(rule.kind, path, rule.origin)
            warn(f"{rule.origin}: '{typed}' has two readings, and both apply; for the other, {fix}")
        elif not guess.by_spaces:
            warn(f"{rule.origin}: '{typed}' does not cover {example}; if it should, {fix}")

    def _relative(self, entry: Entry, path: str) -> str:
        if within(path, self._places.workspace):
            return os.path.relpath(path, entry.folder)
        home = self._places.home
        return "~" + path.removeprefix(home) if within(path, home) else path

    def _spelling(self, entry: Entry, text: str, found: list[str] | None) -> str:
        """The text, with its names as the file that was found has them."""
        if not found:
            return _shown(text)
        path = self._relative(entry, min(found))
        if WILDCARD not in text:
            return values.escaped(path)

        def as_found(run: re.Match[str]) -> str:
            there = re.search(re.escape(run[0]), path, re.IGNORECASE)
            return run[0] if run[0] in path or not there else there[0]

        return _shown(re.sub(f"[^/{WILDCARD}]+", as_found, text))


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        return []  # in a grant, the walk hides all of such a folder


def _refuse_unsupported_wildcards(entry: Entry) -> None:
    """`*.{pem,key}` would hide nothing, and nobody would know."""
    rule, text, _ = entry
    if not any(sign in text for sign in "?[{"):
        return
    names = re.sub(values.ESCAPE, "", text).split("/")
    if resolve(rule.base).mode:  # these names are as they were typed
        names = names[next((n for n, name in enumerate(names) if WILDCARD in name), len(names)) :]
    if found := re.search(r"\?|\{[^/]*,[^/]*\}|\[[^/]*\]", "/".join(names)):
        raise StockadeError(
            f"'{_shown(found[0])}' in '{_shown(text)}' is no wildcard here",
            where=rule.origin,
            hint="only * and ** are; write one entry for each name\n"
            f"for the very characters, write {_shown(values.escaped(found[0]))}",
        )
