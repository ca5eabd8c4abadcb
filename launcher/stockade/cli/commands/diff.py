import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from stockade.cli import closing, options, output, reviewing
from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.git import patch
from stockade.messages import printable, say
from stockade.workspace import originals
from stockade.workspace.review import changes
from stockade.workspace.review.changes import Change
from stockade.workspace.review.held_changes import HeldChanges
from stockade.workspace.review.review import Review

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MAX_SHOWN_BYTES = 16 * 1024 * 1024


@click.command("diff")
@options.workspace_option
@click.option("--patch", "as_patch", is_flag=True, help="Print a patch that git apply takes.")
@click.option("--protected", is_flag=True, help="With --patch, include protected paths.")
@click.option("--stat", "summary_only", is_flag=True, help="Print the summary alone.")
@options.json_option
@click.argument("words", metavar="[RUN] [PATH...]", nargs=-1)
def command(
    workspace: str | None,
    as_patch: bool,
    protected: bool,
    summary_only: bool,
    as_json: bool,
    words: tuple[str, ...],
) -> None:
    """Show what a run holds back: reviewed changes, and quarantined files."""
    record, state, paths = reviewing.choose(workspace, words)
    with HeldChanges.open(record, state, join=True, live=True) as run:
        if run.interrupted:
            closing.about_interrupted_apply(record)
        pending, files = run.review, run.changes(paths)
        for note in (*pending.notes, *pending.unreadable):
            say(note)
        if as_patch:
            _print_patch(files, pending, record.workspace, protected)
            return
        report = {
            "run": record.id,
            "changes": [reviewing.describe(change, pending, record.workspace) for change in files],
            **_git(pending),
            "errors": pending.unreadable,
        }
        if as_json:
            output.as_json(report)
        elif pending.empty:
            print(f"Run {record.id} holds nothing.")
        else:
            _print_summary(report)
            for change in () if summary_only else files:
                _print_lines(_lines(change, record.workspace, binary=False))


def _git(pending: Review) -> dict[str, list[Any]]:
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
            {"repository": work.repo.gitdir, **move}
            for work in pending.work
            for move in (
                *(each._asdict() for each in work.moves),
                *(
                    {"ref": "refs/stash", "old": None, "new": s, "conflict": False}
                    for s in work.stashes
                ),
            )
        ],
    }


def _print_summary(report: dict[str, Any]) -> None:
    amounts = (closing.counted(len(report[f"{noun}s"]), noun) for noun in ("change", "commit"))
    print(f"Run {report['run']} holds {' and '.join(amounts)}.")
    rows = []
    for each in report["changes"]:
        notes = [each["type"]] if each["type"] != "file" else []
        if each["change"] == "modified" and each["old_mode"] != each["new_mode"]:
            notes.append(f"mode {each['old_mode']} -> {each['new_mode']}")
        notes += (flag.upper() for flag in ("protected", "conflict") if each[flag])
        if not each["original_known"]:
            notes.append("original not known")
        rows.append((each["change"], each["path"], ", ".join(notes)))
    for each in report["commits"]:
        note = f"PROTECTED: {', '.join(each['protected'])}" if each["protected"] else ""
        rows.append(("commit", f"{each['id'][:12]} {each['subject']}", note))
    for each in report["refs"]:
        value = each["new"] or "deleted"
        value = value.removeprefix("ref: ") if " " in value else value[:12]
        rows.append(("ref", f"{each['ref']} -> {value}", "CONFLICT" if each["conflict"] else ""))
    output.table(rows, "  ")
    print()


def _lines(change: Change, workspace: str, *, binary: bool) -> Iterator[bytes]:
    name = os.path.relpath(change.path, workspace)
    heading = os.fsencode(f"diff --git a/{name} b/{name}\n")
    sizes = change.layer.before.get(change.name, [0, 0])[1], changes.size(change.kept, change.new)
    if not binary and max(sizes) > _MAX_SHOWN_BYTES:
        yield from (heading, b"Too large to show\n")
    elif (original := originals.read(change.layer, change.name)) is not None:
        old = patch.git_mode(change.original), original
        new = patch.git_mode(change.new), tree.content(change.kept, change.new)
        yield from patch.lines(name, old, new, binary=binary)
    elif binary:
        raise _no_patch([change], workspace)
    else:
        yield from (heading, b"Changed on the host too, and its original is not known\n")
        if change.new:
            yield os.fsencode(f"The run's version is {change.kept}\n")


def _no_patch(unknown: list[Change], workspace: str) -> StockadeError:
    names = (os.path.relpath(change.path, workspace) for change in unknown)
    return StockadeError(
        "no patch was made: these have also changed on the host, and their originals are not known",
        hint="\n".join([*map(printable, names), "name the other paths, or see: stockade diff"]),
    )


def _print_lines(lines: Iterator[bytes]) -> None:
    for line in lines:
        text = "\t".join(map(printable, os.fsdecode(line).removesuffix("\n").split("\t")))
        colour = None if "NO_COLOR" in os.environ else _COLOURS.get(text[:1])
        bold = text.startswith("diff ") and "NO_COLOR" not in os.environ
        click.secho(text, fg=colour, bold=bold or None, reset=bool(colour or bold))


def _print_patch(files: list[Change], pending: Review, workspace: str, protected: bool) -> None:
    chosen = [change for change in files if protected or not pending.protected(change)]
    if unknown := [change for change in chosen if not originals.known(change.layer, change.name)]:
        raise _no_patch(unknown, workspace)
    if left_out := len(files) - len(chosen):
        say(f"left out {closing.counted(left_out, 'protected path')}; --protected includes them")
    for change in chosen:
        if sys.stdout.isatty():
            _print_lines(_lines(change, workspace, binary=True))
        else:
            sys.stdout.buffer.writelines(_lines(change, workspace, binary=True))
