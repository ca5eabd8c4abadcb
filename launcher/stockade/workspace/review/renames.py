"""Pairs deleted files with added ones that have the same content, or mostly the same lines."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress

from stockade.fs import tree
from stockade.typed import NamedTuple
from stockade.workspace import originals
from stockade.workspace.review import changes
from stockade.workspace.review.changes import Change

_MAX_SIZE = 16 * 1024 * 1024
_MAX_COMPARED_SIZE = 1024 * 1024
_MAX_PAIRS = 10_000
_ALIKE = 0.5  # as in git


class _File(NamedTuple):
    change: Change
    name: str  # without its folder
    size: int
    digest: bytes


def _content(change: Change) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError):  # a live run has just removed it
        return tree.read(change.kept) if change.new else originals.read(change.layer, change.name)
    return None


def _files(found: list[Change]) -> Iterator[_File]:
    for change in found:
        before = change.layer.before.get(change.name)
        size = before[1] if before else changes.size(change.kept, change.new)
        if size <= _MAX_SIZE and (content := _content(change)) is not None:
            digest = hashlib.sha256(content).digest()
            yield _File(change, os.path.basename(change.name), len(content), digest)


def find(shown: list[Change]) -> dict[str, Change]:
    """By the path of each new name, the deletion that it goes with."""
    deleted = [c for c in shown if stat.S_ISREG(c.original) and not c.new]
    added = [c for c in shown if stat.S_ISREG(c.new) and not c.original]
    if not (deleted and added):
        return {}
    old, new = ({f.change.path: f for f in _files(side)} for side in (deleted, added))
    pairs: dict[str, Change] = {}

    def pair(one: _File, other: _File) -> None:
        pairs[new.pop(other.change.path).change.path] = old.pop(one.change.path).change

    def groups(key: Callable[[_File], Hashable]) -> list[tuple[list[_File], list[_File]]]:
        found: dict[Hashable, tuple[list[_File], list[_File]]] = {}
        for number, side in enumerate((old, new)):
            for file in side.values():
                found.setdefault(key(file), ([], []))[number].append(file)
        return list(found.values())

    # All empty files are alike, so those need the same name.
    for key in (lambda f: (f.digest, f.name), lambda f: f.digest if f.size else f.change.path):
        for olds, news in groups(key):
            for one, other in zip(olds, news, strict=False):
                pair(one, other)
    for key in (lambda f: f.name, lambda _: None):
        for olds, news in groups(key):
            for one, other in _alike(olds, news) if 0 < len(olds) * len(news) <= _MAX_PAIRS else ():
                if one.change.path in old and other.change.path in new:
                    pair(one, other)
    return pairs


def _alike(olds: list[_File], news: list[_File]) -> list[tuple[_File, _File]]:
    """The best first."""

    def with_lines(files: list[_File]) -> list[tuple[_File, Counter[bytes]]]:
        small = (file for file in files if 0 < file.size <= _MAX_COMPARED_SIZE)
        return [(file, Counter((_content(file.change) or b"").splitlines())) for file in small]

    scored, others = [], with_lines(news)
    for one, left in with_lines(olds):
        for other, right in others:
            if min(one.size, other.size) >= _ALIKE * (size := max(one.size, other.size)):
                both = left.keys() & right.keys()
                shared = sum((len(line) + 1) * min(left[line], right[line]) for line in both)
                scored.append((shared / size, one, other))
    scored.sort(key=lambda each: -each[0])
    return [(one, other) for score, one, other in scored if score >= _ALIKE]
