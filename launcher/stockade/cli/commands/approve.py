import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import click

from stockade.cli import options, output
from stockade.errors import StockadeError, nearest
from stockade.gateway import control
from stockade.host import locations, profiles
from stockade.messages import say
from stockade.policy.hosts import join_port
from stockade.policy.model import Policy
from stockade.state import graphs, pushes, runs
from stockade.state.folder import State


class _Held(NamedTuple):
    facts: dict[str, Any]  # id, kind and run, and what is particular to the kind
    lines: list[str]
    answer: Callable[[bool], object]


@click.command("approve")
@options.workspace_option
@click.option("--run", "name", metavar="RUN", help="One run, in place of all of the workspace's.")
@click.option("--deny", is_flag=True, help="Refuse what is named.")
@click.option("--show", is_flag=True, help="Answer nothing; print each pushed file's content too.")
@options.json_option
@click.argument("ids", metavar="[ID...]", nargs=-1)
def command(
    workspace: str | None,
    name: str | None,
    deny: bool,
    show: bool,
    as_json: bool,
    ids: tuple[str, ...],
) -> None:
    """Answer what a run holds back for you.

    With no ID it shows all that waits, and on a terminal asks about each.
    """
    if deny and not ids:
        raise click.UsageError("--deny needs an ID")
    if deny and show:
        raise click.UsageError("give --deny or --show, not both")
    places = locations.locate(workspace)
    state = options.open_state()
    if name:
        records = [runs.find(state, places.workspace, name)]
    else:
        records = [run for run in runs.newest_first(state) if run.workspace == places.workspace]
    waiting = [each for run in reversed(records) for each in _connections(run)]
    waiting += (each for run in reversed(records) for each in _pushes(run, state, show))
    handoffs = (each for run in reversed(records) for each in graphs.waiting(run))
    waiting += (_Held(each.facts(), each.lines(), each.answer) for each in handoffs)
    known = {each.facts["id"] for each in waiting}
    for unknown in set(ids) - known:
        hint = nearest(unknown, known) if known else "see: stockade log --blocked"
        raise StockadeError(f"nothing that waits is named '{unknown}'", hint=hint)
    waiting = [each for each in waiting if not ids or each.facts["id"] in ids]
    asking = not (ids or as_json or show) and sys.stdin.isatty()
    for each in waiting:
        for line in () if as_json else each.lines:
            output.line(line)
        choice = "n" if deny else "y" if ids and not show else _ask() if asking else "s"
        if choice != "s":
            each.answer(choice == "y")
            each.facts["answer"] = "approved" if choice == "y" else "refused"
        if not as_json:
            how = f"to answer: stockade approve [--deny] {each.facts['id']}"
            output.line(f"  {each.facts.get('answer', how)}")
    if as_json:
        output.as_json([each.facts for each in waiting])
    elif not waiting:
        output.line("Nothing waits for an answer.")


def _ask() -> str:
    choices = click.Choice(["y", "n", "s"], case_sensitive=False)
    return str(click.prompt("  Approve? yes, no or skip", "s", type=choices))


def _connections(run: runs.Record) -> Iterator[_Held]:
    with suppress(StockadeError):  # it is starting, or has just ended
        for host, port in control.call(run.folder, "waiting") if run.live else ():
            target = join_port(host, port)
            yield _Held(
                {"id": target, "kind": "connection", "run": run.id},
                [f"{target}: {run.facts['program']} asks to connect (run {run.id})"],
                partial(control.call, run.folder, "answer", host, port),
            )


def _pushes(run: runs.Record, state: State, contents: bool) -> Iterator[_Held]:
    for push in pushes.stored(run.folder):
        facts = {"id": push.id, "kind": "push", "run": run.id, **push.describe(contents)}
        lines = [f"{push.id}: a push to {facts['remote']} (run {run.id})"]
        lines += (f"  {u['ref']}: {u['old'][:12]} -> {u['new'][:12]}" for u in facts["updates"])
        for commit in facts["commits"]:
            lines.append(f"  commit {commit['id'][:12]} by {commit['author']}")
            lines += (f"    | {line}" for line in commit["message"].splitlines())
            lines += _files(commit["files"])
        if facts["others"]:
            lines += ("  Also carried, in no commit:", *_files(facts["others"]))
        yield _Held(facts, lines, partial(_answer_push, push, run, state))


def _files(files: list[dict[str, Any]]) -> Iterator[str]:
    for file in files:
        yield f"    {file['path']} ({file['size']} bytes)"
        yield from (f"      > {line.expandtabs()}" for line in file.get("text", "").splitlines())


def _answer_push(push: pushes.Push, run: runs.Record, state: State, approved: bool) -> None:
    if approved:
        from stockade.gateway.client.pushes import deliver

        deliver(push, run, state, _policy_now(run, state))
    push.remove()


def _policy_now(run: runs.Record, state: State) -> Policy:
    from stockade.policy import layers

    places = locations.locate("/")._replace(workspace=run.workspace, start=run.workspace)
    try:
        return profiles.load(layers.Request(ask=False), places, state)
    except StockadeError as error:
        # The run may have left it out, or its agent have changed it.
        policy = profiles.load(layers.Request(project_profile=False, ask=False), places, state)
        say(f"the workspace's profile is left out: {error}")
        return policy
