import click

from stockade.cli import closing, graph_review, options, output, reviewing
from stockade.messages import say
from stockade.workspace.review.held_changes import HeldChanges


@click.command("discard")
@options.workspace_option
@options.json_option
@click.argument("words", metavar="[RUN] [PATH...]", nargs=-1)
def command(workspace: str | None, as_json: bool, words: tuple[str, ...]) -> None:
    """Drop the changes that a run holds back.

    It drops all of them, or those to chosen paths.

    \b
    Examples:
      stockade discard
      stockade discard setup.cfg
    """
    record, state, paths = reviewing.choose(workspace, words)
    if record.info.graph:
        graph_review.refuse(paths=paths)
        graph_review.discard(record, state, as_json)
        return
    with HeldChanges.open(record, state, join=True) as run:
        dropped, in_git = run.discard_paths(paths) if paths else ([], [])
        had = bool(paths) or run.discard()
    if as_json:
        output.as_json({"run": record.id, "discarded": had})
    elif paths:
        print(f"Discarded {closing.counted(len(dropped), 'change')} from run {record.id}.")
    else:
        print(f"Discarded what run {record.id} held." if had else f"Run {record.id} holds nothing.")
    if in_git:
        names = [path.removeprefix(f"{record.workspace}/") for path in in_git]
        say("the run has also staged or committed these, and that stays", *closing.some(names))
    if not had:
        reviewing.about_other_runs(record, state)
