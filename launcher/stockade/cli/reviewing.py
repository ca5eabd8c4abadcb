"""What `diff`, `apply` and `discard` share."""

import os
import re
import shlex
import stat
from collections.abc import Sequence

import click

from stockade.cli import closing, options, waiting
from stockade.errors import StockadeError
from stockade.fs.paths import lineage
from stockade.git.work import STASH, Move
from stockade.graph.execute.outcomes import holders
from stockade.host import locations
from stockade.messages import say
from stockade.state import held, runs
from stockade.state.folder import State
from stockade.typed import Any
from stockade.workspace import originals
from stockade.workspace.review.changes import Change
from stockade.workspace.review.held_changes import HeldChanges
from stockade.workspace.review.review import Review


def choose(workspace: str | None, words: Sequence[str]) -> tuple[runs.Record, State, list[str]]:
    """The run, and the paths. The first word is a run if it looks like one and is no file."""
    if "" in words:  # as from a variable that is not set; it must not stand for the whole folder
        raise StockadeError("an empty word names no run and no path", hint="see: stockade runs")
    state = options.open_state()
    closing.about_crashes(state)
    places = locations.locate(workspace)
    named = bool(words) and _names_a_run(words[0], places.start, state)
    record = runs.find(state, places.workspace, words[0] if named else None)
    paths = [_absolute(word, places.start, record.workspace) for word in words[named:]]
    if paths and not held.exists(record.folder):
        hint = "\n".join(_elsewhere(record, state, paths=words[named:])) or "see: stockade runs"
        raise StockadeError(f"run {record.id} holds no change at {paths[0]}", hint=hint)
    return record, state, paths


def _names_a_run(word: str, start: str, state: State) -> bool:
    is_file = os.path.lexists(os.path.join(start, word))
    if "/" not in word and (record := runs.named(state, word)):
        if is_file and word != record.id:
            raise StockadeError(
                f"'{word}' is both a file here and the name of a run",
                hint=f"write ./{word} for the file, or {record.id} for the run",
            )
        return True
    if not re.fullmatch("[0-9a-f-]{6,}", word) or is_file:
        return False
    # The agent may have made a folder such as `facade`.
    return not word.isalpha() or any(record.goes_by(word) for record in runs.newest_first(state))


def _absolute(word: str, start: str, workspace: str) -> str:
    path = "/" + os.path.normpath(os.path.join(start, word)).lstrip("/")
    # $PWD may lead to the workspace through a link.
    alias = next((f for f in reversed([*lineage(path)]) if os.path.realpath(f) == workspace), None)
    return workspace + path.removeprefix(alias) if alias else path


def _elsewhere(record: runs.Record, state: State, paths: Sequence[str] = ()) -> list[str]:
    verb = click.get_current_context().info_name
    words = "".join(f" {shlex.quote(path)}" for path in paths)
    others = waiting.others(record, state)
    return waiting.lines(others, lambda other: f"stockade {verb} {other.id}{words}")


def about_other_runs(record: runs.Record, state: State) -> None:
    """For when the chosen run holds nothing: name those that do, each with the present command."""
    lines = _elsewhere(record, state)
    here = (each for each in runs.newest_first(state) if each.workspace == record.workspace)
    if graph := next((each for each in here if each.info.graph), None):
        verb = click.get_current_context().info_name
        if any(each.record.workspace != graph.workspace for each in holders(graph, state)):
            lines.append(f"the agents of {graph.info.graph}: stockade {verb} {graph.id}")
    if lines:
        say(f"run {record.id} holds nothing, but other runs here do", *lines)


def leftovers(run: HeldChanges) -> list[str]:
    prefix = f"{run.record.workspace}/"
    return [f"{each.path.removeprefix(prefix)}: {each.what}" for each in run.leftovers]


def about_leftovers(run: HeldChanges) -> None:
    if lines := leftovers(run):
        say("these cannot be applied", *closing.some(lines))


def describe(change: Change, run: HeldChanges) -> dict[str, Any]:
    original = change.original
    mode = change.new or original
    return {
        "path": change.path.removeprefix(f"{run.record.workspace}/"),
        "change": "added" if not original else "modified" if change.new else "deleted",
        "type": "folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(mode) else "file",
        "old_mode": f"{original:o}" if original else None,
        "new_mode": f"{change.new:o}" if change.new else None,
        "protected": run.review.protected(change),
        "conflict": change.conflict,
        "original_known": not change.conflict or originals.known(change.layer, change.name),
        "ignored": change.path in run.ignored,
    }


def describe_git(pending: Review) -> dict[str, list[dict[str, Any]]]:
    return {
        "commits": [
            {
                "id": commit.id,
                "subject": commit.subject,
                "protected": pending.protected_in(work, commit),
            }
            for work in pending.work
            for commit in work.commits()
        ],
        "refs": [
            {"repository": work.repo.gitdir, **move._asdict()}
            for work in pending.work
            for move in (*work.moves, *(Move(STASH, None, each, False) for each in work.stashes))
        ],
    }
