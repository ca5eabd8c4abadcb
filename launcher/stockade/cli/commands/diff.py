from collections.abc import Sequence
from functools import partial

import click

from stockade.cli import closing, diffs, graph_review, options, output, pager, reviewing
from stockade.fs import tree
from stockade.messages import say
from stockade.workspace.review.held_changes import HeldChanges

_ATTEMPTS = 3


@click.command("diff")
@options.workspace_option
@click.option("--all", "everything", is_flag=True, help="Show the files that git ignores too.")
@click.option("--patch", "as_patch", is_flag=True, help="Print a patch that git apply takes.")
@click.option("--protected", is_flag=True, help="With --patch, include protected paths.")
@click.option("--stat", "summary_only", is_flag=True, help="Print the summary alone.")
@options.json_option
@click.argument("words", metavar="[RUN] [PATH...]", nargs=-1)
def command(
    workspace: str | None,
    everything: bool,
    as_patch: bool,
    protected: bool,
    summary_only: bool,
    as_json: bool,
    words: tuple[str, ...],
) -> None:
    """Show the changes that a run holds back.

    Those are the work of a run with --review, and the protected files that any run has quarantined.

    \b
    Examples:
      stockade diff --stat
      stockade diff src/app.py
    """
    record, state, paths = reviewing.choose(workspace, words)
    if record.info.graph:
        graph_review.refuse(paths=paths, patch=as_patch, json=as_json)
        each = partial(diffs.for_reading, paths=(), everything=everything, stat=summary_only)
        if whole := graph_review.diff(record, state, each):
            pager.show(whole, record.workspace, state)
        return

    def look(run: HeldChanges) -> list[bytes]:
        if as_patch:
            return diffs.for_git_apply(run, paths, protected=protected)
        if as_json:
            _print_json(run, paths)
        elif run.review.empty and not run.leftovers:
            print(f"Run {record.id} holds nothing{' so far' * run.live}.")
        else:
            return diffs.for_reading(run, paths, everything=everything, stat=summary_only)
        return []

    for attempts_left in reversed(range(_ATTEMPTS)):
        with HeldChanges.open(record, state, join=True, live=True) as run, tree.batch():
            try:
                text, empty = look(run), run.review.empty
                break
            except (FileNotFoundError, NotADirectoryError):
                if not (run.live and attempts_left):  # it may remove a file as it is being read
                    raise
    if run.interrupted:
        closing.about_interrupted_apply(record)
    for note in (*run.review.notes, *run.review.unreadable):
        say(note)
    if empty:
        reviewing.about_other_runs(record, state)
    if text:  # only now, so that the run can be applied while the pager is open
        pager.show(text, record.workspace, state)


def _print_json(run: HeldChanges, paths: Sequence[str]) -> None:
    output.as_json(
        {
            "run": run.record.id,
            "changes": [reviewing.describe(change, run) for change in run.changes(paths)],
            **reviewing.describe_git(run.review),
            "errors": run.review.unreadable,
            "left_behind": reviewing.leftovers(run),
        }
    )
