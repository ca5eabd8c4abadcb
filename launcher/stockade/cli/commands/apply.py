import click

from stockade.cli import closing, options, output, reviewing
from stockade.messages import say
from stockade.workspace.review.changes import listed
from stockade.workspace.review.held_changes import HeldChanges


@click.command("apply")
@options.workspace_option
@click.option("--protected", is_flag=True, help="Bring protected paths over as well.")
@options.json_option
@click.argument("words", metavar="[RUN] [PATH...]", nargs=-1)
def command(workspace: str | None, protected: bool, as_json: bool, words: tuple[str, ...]) -> int:
    """Bring over what a run holds back: all of it, with its commits, or chosen paths.

    Exits 1, having changed nothing, if you have changed the same files meanwhile.
    """
    record, state, paths = reviewing.choose(workspace, words)
    with HeldChanges.open(record, state, join=True, live=True) as run:
        result = run.apply(paths, protected=protected)
    pending = run.review
    if result.untidy:
        say(
            f"everything was applied, but tidying up failed: {result.untidy}",
            "to finish, apply again",
        )
    for fault in pending.unreadable:
        say(fault)

    def names(found: list[str]) -> list[str]:
        return [path.removeprefix(f"{record.workspace}/") for path in found]

    applied = names([change.path for change in listed(result.applied)])
    held_back = names([change.path for change in listed(result.held_back)])
    commits = [(work, commit) for work in result.work for commit in work.commits()]
    if as_json:
        report = {"run": record.id, "applied": applied, "commits": [c.id for _, c in commits]}
        output.as_json(report | {"held": held_back, "conflicts": names(result.conflicts)})
    elif result.conflicts:
        say(
            "nothing was applied, because these have also changed on the host",
            *names(result.conflicts),
            "both versions are kept: see stockade diff, then name the paths to apply",
        )
    else:
        changes = closing.counted(len(applied), "change")
        print(
            f"Applied {changes} and {closing.counted(len(commits), 'commit')} from run {record.id}."
        )
        for move in (move for work in result.work for move in work.moves if move.old):
            output.line(f"  {move.ref} {'moved' if move.new else 'deleted'}; it was {move.old}")
        if held_back:
            say("still held, until you add --protected", *held_back)
    runs_next = ((change.path, pending.runs_next(change)) for change in result.applied)
    if lines := [f"{names([path])[0]} ({why})" for path, why in runs_next if why]:
        say(closing.READ_FIRST, *lines)
    for work, commit in commits:
        if touched := pending.protected_in(work, commit):
            say(f"commit {commit.id[:12]} touches protected paths: {', '.join(touched)}")
    return 1 if result.conflicts else 0
