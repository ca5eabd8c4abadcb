import sys

import click

from stockade.cli import closing, graph_review, options, output, reviewing
from stockade.git.store import Commit
from stockade.git.work import Work
from stockade.messages import say
from stockade.workspace.review.apply import Options, Result
from stockade.workspace.review.changes import listed
from stockade.workspace.review.held_changes import HeldChanges


@click.command("apply")
@options.workspace_option
@click.option("--merge", is_flag=True, help="Merge with your own edits and commits.")
@click.option("--branch", metavar="NAME", help="Bring the work as a new branch, and nothing else.")
@click.option("--protected", is_flag=True, help="Bring protected paths over as well.")
@click.option("--skip-ignored", is_flag=True, help="Leave out the files that git ignores.")
@options.json_option
@click.argument("words", metavar="[RUN] [PATH...]", nargs=-1)
def command(
    workspace: str | None,
    merge: bool,
    branch: str | None,
    protected: bool,
    skip_ignored: bool,
    as_json: bool,
    words: tuple[str, ...],
) -> int:
    """Bring over the changes that a run holds back.

    It brings all of them, with the run's commits, or chosen paths. It exits with 1 if you have
    changed the same files meanwhile. Nothing is then applied, or, with --merge, conflict markers
    are left. For a graph's run, it applies each agent's work that is clean.

    \b
    Examples:
      stockade apply
      stockade apply --branch agent/fix
      stockade apply --protected .mcp.json
    """
    record, state, paths = reviewing.choose(workspace, words)
    if branch is not None and (merge or paths):
        raise click.UsageError("--branch takes the whole run, with no paths and no --merge")
    if record.info.graph:
        graph_review.refuse(paths=paths, merge=merge, protected=protected)
        return graph_review.apply(record, state, branch, skip_ignored, as_json)
    with HeldChanges.open(record, state, join=True, live=record.info.mode != "review") as run:
        if not run.live:
            run.recover()
        if not run.live and run.review.empty:
            reviewing.about_other_runs(record, state)
        if branch is not None:
            _as_branch(run, branch, protected, as_json)
            return 0
        if not (paths or run.live) and not _go_on(run):
            return 1
        result = run.apply(Options(paths, protected, merge, skip_ignored))
    _report(run, result, as_json)
    if skip_ignored and not result.refused and run.ignored:
        say(f"the ignored files are still held; to drop them: stockade discard {record.id}")
    return 1 if result.conflicts or result.unfinished else 0


def _go_on(run: HeldChanges) -> bool:
    reviewing.about_leftovers(run)
    if not any(each.unfinished for each in run.leftovers):
        return True
    say(f"to finish it first: stockade run --resume {run.record.id} COMMAND")
    attended = sys.stdin.isatty() and sys.stderr.isatty()
    return not attended or click.confirm("Apply all the same?", err=True)


def _names(run: HeldChanges, paths: list[str]) -> list[str]:
    return [path.removeprefix(f"{run.record.workspace}/") for path in paths]


def _as_branch(run: HeldChanges, name: str, protected: bool, as_json: bool) -> None:
    made = run.as_branch(name, protected=protected)
    left_out = {reason: _names(run, paths) for reason, paths in made.left_out.items()}
    if as_json:
        report = {"run": run.record.id, "applied": [], "commits": [c.id for c in made.commits]}
        still = [each for names in left_out.values() for each in names]
        output.as_json(report | {"held": still, "conflicts": [], "branch": name})
    else:
        commits = closing.counted(len(made.commits), "new commit")
        output.line(f"Made the branch {name} with {commits} from run {run.record.id}.")
    for reason, names in left_out.items():
        say(f"not on the branch: {reason}", *closing.some(names))
    if left_out:
        say(f"the run is still held; to drop it: stockade discard {run.record.id}")
    _about_commits(run, [(made.work, commit) for commit in made.commits])


def _report(run: HeldChanges, result: Result, as_json: bool) -> None:
    pending, record = run.review, run.record
    if result.untidy:
        say(
            f"everything was applied, but tidying up failed: {result.untidy}",
            "to finish, apply again",
        )
    for fault in pending.unreadable:
        say(fault)
    applied = _names(run, [change.path for change in listed(result.applied)])
    held_back = _names(run, [change.path for change in listed(result.held_back)])
    conflicts = _names(run, result.conflicts)
    commits = [(work, commit) for work in result.work for commit in work.commits()]
    if as_json:
        report = {"run": record.id, "applied": applied, "commits": [c.id for _, c in commits]}
        output.as_json(report | {"held": held_back, "conflicts": conflicts})
    elif result.refused:
        say(
            "nothing was applied, because these have also changed on the host",
            *conflicts,
            f"to merge both: stockade apply --merge {record.id}",
            f"to get the run's work as a branch: stockade apply --branch NAME {record.id}",
        )
    else:
        print(f"Applied {closing.amounts(len(applied), len(commits))} from run {record.id}.")
        for move in (move for work in result.work for move in work.moves if move.old):
            output.line(f"  {move.ref} {'moved' if move.new else 'deleted'}; it was {move.old}")
        if held_back:
            say("still held, until you add --protected", *held_back)
    if not result.refused:
        _about_merge(run, result, conflicts)
    runs_next = ((change.path, pending.runs_next(change.path)) for change in result.applied)
    if lines := [f"{_names(run, [path])[0]} ({why})" for path, why in runs_next if why]:
        say(closing.READ_FIRST, *lines)
    _about_commits(run, commits)


def _about_merge(run: HeldChanges, result: Result, conflicts: list[str]) -> None:
    if result.guessed:
        names = _names(run, list(result.guessed))
        say("merged against the run's first commit, as their originals are not known", *names)
    if conflicts:
        say("these conflict: each has git's markers, or was left as you had it", *conflicts)
    for top in result.unfinished:
        say(f"a merge is in progress in {top}", "when it is resolved: git add, then git commit")
    if conflicts or result.unfinished:
        say(f"the run is still held; when you are done: stockade discard {run.record.id}")


def _about_commits(run: HeldChanges, commits: list[tuple[Work, Commit]]) -> None:
    for work, commit in commits:
        if touched := run.review.protected_in(work, commit):
            say(f"commit {commit.id[:12]} touches protected paths: {', '.join(touched)}")
