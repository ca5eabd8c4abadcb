"""Changes to a config, by key: finding and merging them, and which of them the host can take."""

import os
import re
from collections.abc import Iterable

from stockade.git.command import Git
from stockade.git.config import Entry, without_credentials

Values = list[str | None]
Changes = dict[str, Values]  # each key's new values; none if it was removed

WORKTREE_CONFIG = "extensions.worktreeconfig"
_BOOLEAN = "true|false"
_REF = r"[^\x00-\x20\x7f:*^~?\[\\-][^\x00-\x20\x7f:*^~?\[\\]*"
# The keys that run nothing and redirect nothing, and the values with which that is so.
_INERT = {
    r"branch\..+\.merge": f"refs/(heads|pull|merge-requests)/{_REF}",
    r"branch\..+\.(vscode-merge-base|gh-merge-base)": _REF,
    r"branch\..+\.description": r"[^\x00-\x08\x0b-\x1f\x7f]*",
    r"(branch\..+|pull)\.rebase": f"{_BOOLEAN}|merges",
    r"pull\.ff": f"{_BOOLEAN}|only",
    r"core\.sparsecheckout(cone)?|index\.sparse|lfs\..+\.locksverify": _BOOLEAN,
    r"lfs\.repositoryformatversion": "0",
}
# Without these the host's git would read the repository in another way, so they can only be set.
_UPGRADES: Changes = {WORKTREE_CONFIG: ["true"], "core.repositoryformatversion": ["1"]}


def by_key(entries: Iterable[Entry]) -> Changes:
    found: Changes = {}
    for key, value in entries:
        found.setdefault(key, []).append(value)
    return found


def between(old: Iterable[Entry], new: Iterable[Entry]) -> Changes:
    before, after = by_key(old), by_key(new)
    return {key: after.get(key, []) for key in before | after if before.get(key) != after.get(key)}


def merge(base: list[Entry], ours: list[Entry], theirs: list[Entry]) -> list[Entry]:
    """`ours` with their changes. If both changed a key, they win, unless it has several values."""
    before, mine = by_key(base), by_key(ours)
    changes = between(base, theirs)
    for key, new in changes.items():
        old, own = before.get(key, []), mine.get(key, [])
        if new and max(len(old), len(own), len(new)) > 1:
            known = {*old, *new}
            changes[key] = [*new, *(value for value in own if value not in known)]
    merged: list[Entry] = []
    pending = dict(changes)
    for key, value in ours:  # in place, as an include overrides only what comes before it
        values = pending.pop(key, []) if key in changes else [value]
        merged += ((key, each) for each in values)
    return [*merged, *((key, value) for key, values in pending.items() for value in values)]


def inert(changes: Changes, host: list[Entry]) -> Changes:
    """Those that the host can take unasked. A branch's settings go together or not at all."""
    remotes = {key[7:-4] for key, _ in host if re.fullmatch(r"remote\..+\.url", key)}
    allowed = _INERT | {r"branch\..+\.(push)?remote": "|".join(map(re.escape, {".", *remotes}))}

    def fine(key: str, values: Values) -> bool:
        wanted = next((v for pattern, v in allowed.items() if re.fullmatch(pattern, key)), None)
        if wanted is None or not key.isprintable():
            return _UPGRADES.get(key) == values
        return all(value is not None and re.fullmatch(wanted, value) for value in values)

    def group(key: str) -> str:
        return key.rpartition(".")[0] if key.startswith("branch.") else key

    spoilt = {group(key) for key, values in changes.items() if not fine(key, values)}
    return {key: values for key, values in changes.items() if group(key) not in spoilt}


def edited(git: Git, content: bytes, entries: list[Entry], changes: Changes, draft: str) -> bytes:
    """A config with changes that were made to its copy without credentials.

    Git does the editing, in the file `draft`, so comments, order and untouched credentials stay.
    """
    written: dict[str, list[tuple[Entry, str | None]]] = {}
    for entry in entries:
        for key, seen in without_credentials([entry]):
            written.setdefault(key, []).append((entry, seen))

    def config(*arguments: str) -> None:
        git.run("config", "--file", draft, *arguments)

    try:
        with open(draft, "wb") as file:
            file.write(content)
        for key, values in changes.items():
            old = written.get(key, [])
            if len(old) == len(values) == 1 and old[0][0][0] == key:
                config("--", key, "true" if values[0] is None else values[0])
                continue
            kept = [seen for _, seen in old if seen in values]
            for name, text in dict.fromkeys(entry for entry, seen in old if seen not in values):
                only = [text] if kept and text is not None else []
                config(*["--fixed-value"] * len(only), "--unset-all", "--", name, *only)
            for value in (value for value in values if value not in kept):
                config("--add", "--", key, "true" if value is None else value)
        with open(draft, "rb") as result:
            return result.read()
    finally:
        os.unlink(draft)
