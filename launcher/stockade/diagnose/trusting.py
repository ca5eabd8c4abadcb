"""A workspace's profile as `trust` would accept it, beside what was accepted last."""

import difflib
from typing import NamedTuple

from stockade.diagnose import explain
from stockade.policy import layers
from stockade.policy.model import Places, Policy
from stockade.policy.sources import BASE
from stockade.state import trust
from stockade.state.folder import State, digest
from stockade.state.trust import Trust


class Changes(NamedTuple):
    """The rules say what a change means. Only the text shows all of it, such as a new value."""

    files: list[str]
    added: list[dict[str, str]]
    removed: list[dict[str, str]]
    diff: list[str]


class Examined(NamedTuple):
    """One reading of the files, so that what is shown is what is accepted."""

    policy: Policy
    rules: list[tuple[str, str, str]]  # a key, its value, and where that was written
    record: Trust
    changes: Changes | None  # None if there is no earlier text to compare with

    def accept(self, state: State) -> None:
        self.record.save(state)


def examine(places: Places, state: State) -> Examined:
    policy, contents = layers.project_alone(places, state)
    rules = [row for row in explain.rows(policy) if not row[2].startswith(f"{BASE}:")]
    now = Trust(
        places.workspace,
        {path: digest(content) for path, content in contents.items()},
        {path: content.decode(errors="backslashreplace") for path, content in contents.items()},
        [[key, value] for key, value, _ in rules],
    )
    before = trust.load(state, places.workspace)
    return Examined(policy, rules, now, _changes(before, now) if before.texts else None)


def _changes(before: Trust, now: Trust) -> Changes:
    def only_in(one: Trust, other: Trust) -> list[dict[str, str]]:
        known = set(map(tuple, other.rules))
        rules = (rule for rule in dict.fromkeys(map(tuple, one.rules)) if rule not in known)
        return [{"key": key, "value": value} for key, value in rules]

    files = [p for p in now.files | before.files if now.files.get(p) != before.files.get(p)]
    diff = []
    for path in files:
        old, new = (each.texts.get(path, "").splitlines() for each in (before, now))
        lines = list(difflib.unified_diff(old, new, path, path, n=2, lineterm=""))
        diff += lines[1:] or [f"+++ {path}", "(only the ends of its lines differ)"]
    return Changes(files, only_in(now, before), only_in(before, now), diff)
