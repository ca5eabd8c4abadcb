"""What runs hold back for the user, and the user's answers: `stockade approve`."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from stockade.errors import StockadeError, nearest
from stockade.gateway import control
from stockade.git import packs, protocol
from stockade.host import locations, profiles
from stockade.policy.hosts import join_port
from stockade.policy.model import Policy
from stockade.run import handoffs
from stockade.state import graphs, pushes, runs
from stockade.state.folder import State
from stockade.typed import Any, NamedTuple

_Warn = Callable[[str], None]


class Waiting(NamedTuple):
    """A connection, a push or a graph's hand-off that waits for a yes or a no."""

    facts: dict[str, Any]  # id, kind and run, and what is particular to the kind
    lines: list[str]
    answer: Callable[[bool], object]


def waiting(
    state: State,
    workspace: str,
    name: str | None,
    ids: tuple[str, ...],
    contents: bool,
    warn: _Warn,
) -> list[Waiting]:
    """In the named run or all of the workspace's, oldest first. With ids, only those."""
    if name:
        records = [runs.find(state, workspace, name)]
    else:
        records = [run for run in runs.newest_first(state) if run.workspace == workspace][::-1]
    found = [each for run in records for each in _connections(run)]
    found += (each for run in records for each in _pushes(run, state, contents, warn))
    held = (each for run in records for each in graphs.waiting(run))
    found += (Waiting(handoffs.to_json(each), handoffs.lines(each), each.answer) for each in held)
    known = {each.facts["id"] for each in found}
    for unknown in set(ids) - known:
        hint = nearest(unknown, known) if known else "see: stockade log --blocked"
        raise StockadeError(f"nothing that waits is named '{unknown}'", hint=hint)
    return [each for each in found if not ids or each.facts["id"] in ids]


def count(run: runs.Record) -> int:
    """How many things wait in one run."""
    return len([*_connections(run), *pushes.stored(run.folder), *graphs.waiting(run)])


def _connections(run: runs.Record) -> Iterator[Waiting]:
    with suppress(StockadeError):  # it is starting, or has just ended
        for host, port in control.call(run.folder, "waiting") if run.live else ():
            target = join_port(host, port)
            yield Waiting(
                {"id": target, "kind": "connection", "run": run.id},
                [f"{target}: {run.info.program} asks to connect (run {run.id})"],
                partial(control.call, run.folder, "answer", host, port),
            )


def _pushes(run: runs.Record, state: State, contents: bool, warn: _Warn) -> Iterator[Waiting]:
    for push in pushes.stored(run.folder):
        commands = protocol.parse_commands(body := push.body())
        facts: dict[str, Any] = {"id": push.id, "kind": "push", "run": run.id}
        facts["remote"] = push.destination.remote
        facts["updates"] = [update._asdict() for update in commands.updates]
        facts |= packs.describe(packs.of_push(body, commands), contents=contents)
        large = push.destination.large_files
        facts["large_files"] = [_large_file(push, oid) for oid in large]
        lines = [f"{push.id}: a push to {facts['remote']} (run {run.id})"]
        lines += (f"  {u['ref']}: {u['old'][:12]} -> {u['new'][:12]}" for u in facts["updates"])
        for commit in facts["commits"]:
            lines.append(f"  commit {commit['id'][:12]} by {commit['author']}")
            lines += (f"    | {line}" for line in commit["message"].splitlines())
            lines += _files(commit["files"])
        if facts["others"]:
            lines += ("  Also carried, in no commit:", *_files(facts["others"]))
        lines += ["  Large files, which its pointers name:"] * bool(large)
        lines += (f"    {each['path']} ({each['size']} bytes)" for each in facts["large_files"])
        yield Waiting(facts, lines, partial(_answer_push, push, run, state, warn))


def _large_file(push: pushes.Push, oid: str) -> dict[str, Any]:
    """Its path is that of the held copy, which the user can open."""
    return {"id": oid, "path": push.large_file(oid), "size": os.path.getsize(push.large_file(oid))}


def _files(files: list[dict[str, Any]]) -> Iterator[str]:
    for file in files:
        yield f"    {file['path']} ({file['size']} bytes)"
        yield from (f"      > {line.expandtabs()}" for line in file.get("text", "").splitlines())


def _answer_push(
    push: pushes.Push, run: runs.Record, state: State, warn: _Warn, approved: bool
) -> None:
    if approved:
        from stockade.gateway.client.pushes import deliver

        deliver(push, run, state, _policy_now(run, state, warn))
    push.remove()


def _policy_now(run: runs.Record, state: State, warn: _Warn) -> Policy:
    from stockade.policy import layers

    places = locations.locate("/")._replace(workspace=run.workspace, start=run.workspace)
    try:
        return profiles.load(layers.Request(ask=False), places, state)
    except StockadeError as error:
        # The run may have left it out, or its agent have changed it.
        policy = profiles.load(layers.Request(project_profile=False, ask=False), places, state)
        warn(f"the workspace's profile is left out: {error}")
        return policy
