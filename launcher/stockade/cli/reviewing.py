"""What `diff`, `apply` and `discard` share."""

import os
import re
import stat
from collections.abc import Sequence
from typing import Any

from stockade.cli import closing, options
from stockade.host import locations
from stockade.state import runs
from stockade.state.folder import State
from stockade.workspace import originals
from stockade.workspace.review.changes import Change
from stockade.workspace.review.review import Review


def choose(workspace: str | None, words: Sequence[str]) -> tuple[runs.Record, State, list[str]]:
    """The run, and the paths. The first word is a run if it looks like one and is no file."""
    state = options.open_state()
    closing.about_crashes(state)
    places = locations.locate(workspace)
    named = bool(
        words and re.fullmatch("[0-9a-f-]{6,}", words[0]) and not os.path.lexists(words[0])
    )
    record = runs.find(state, places.workspace, words[0] if named else None)
    return record, state, [os.path.normpath(os.path.join(places.start, w)) for w in words[named:]]


def describe(change: Change, pending: Review, workspace: str) -> dict[str, Any]:
    mode = change.new or change.original
    return {
        "path": change.path.removeprefix(f"{workspace}/"),
        "change": "added" if not change.original else "modified" if change.new else "deleted",
        "type": "folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(mode) else "file",
        "old_mode": f"{change.original:o}" if change.original else None,
        "new_mode": f"{change.new:o}" if change.new else None,
        "protected": pending.protected(change),
        "conflict": change.conflict,
        "original_known": not change.conflict or originals.known(change.layer, change.name),
    }
