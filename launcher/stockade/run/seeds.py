"""Writes the copies of an agent's settings and instructions into the private home.

What the agent saved in a copy stays. Only what the user has changed since the last run is changed.
"""

import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.files import read_regular, write_atomically
from stockade.host.setup import formats
from stockade.plan.model import Plan
from stockade.run.context import Context
from stockade.run.inside import reach
from stockade.state.folder import digest
from stockade.typed import Any


def write(plan: Plan, gate: int, run: Context) -> None:
    beside = plan.home_store and f"{os.path.dirname(plan.home_store)}/seeded"
    with ExitStack() as stack:
        if beside:
            os.makedirs(beside, 0o700, exist_ok=True)
            fcntl.flock(tree.hold(beside, os.O_RDONLY, stack), fcntl.LOCK_EX)
        for path, content in plan.agent_files:
            try:
                _renew(
                    path, reach(path, gate, stack), content, beside and f"{beside}/{digest(path)}"
                )
            except OSError as error:
                raise StockadeError(
                    f"cannot write {path} in the private home: {error.strerror}",
                    hint=f"remove what is in its way there, under {plan.home_store}",
                ) from None
        if any(agent.setup.history for agent in plan.policy.agents):
            from stockade.run import history

            history.bring(plan, gate, beside and f"{beside}/history.json", run.warn)
    _name_once(plan, run.state.join("told"), run.warn)


def _renew(path: str, target: str, content: bytes, stamp: str | None) -> None:
    before = b""
    with suppress(FileNotFoundError), open(stamp or "", "rb") as file:
        before = file.read()
    if content == before and os.path.lexists(target) and not os.path.islink(target):
        return
    merged = content
    with suppress(OSError, ValueError), ExitStack() as stack:  # then nothing of it can be kept
        held = tree.by_descriptor(tree.hold(target, os.O_PATH | os.O_NOFOLLOW, stack))
        merged = _merged(path, before, content, read_regular(held, formats.MAX_BYTES))
    write_atomically(target, merged)
    if stamp:
        write_atomically(stamp, content)


def _merged(path: str, before: bytes, now: bytes, inside: bytes) -> bytes:
    if inside == before:
        return now
    if path.endswith(".md"):
        return now + inside.replace(before, b"", 1)
    old, new, own = (formats.parse(path, text) if text else {} for text in (before, now, inside))
    formats.check_size(path, own)
    return formats.render(path, _with_changes(own, old, new))


def _with_changes(own: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    for key in old.keys() - new.keys():
        tables = isinstance(old[key], dict) and isinstance(own.get(key), dict)
        if not (tables and _with_changes(own[key], old[key], {})):
            own.pop(key, None)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(own.get(key), dict):
            earlier = old.get(key)
            _with_changes(own[key], earlier if isinstance(earlier, dict) else {}, value)
        elif key not in old or old[key] != value or key not in own:
            own[key] = value
    return own


def _name_once(plan: Plan, folder: str, warn: Callable[..., None]) -> None:
    marks = {line: f"{folder}/{digest(plan.workspace + line)}" for line in plan.left_out}
    for line in (line for line, mark in marks.items() if not os.path.exists(mark)):
        warn(f"left out: {line}")
        write_atomically(marks[line], b"")
