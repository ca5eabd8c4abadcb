"""The launcher as the Python API starts it: one request on a socket, and a line for each answer."""

import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stockade import cli
from stockade.cli import closing
from stockade.errors import EXIT_REFUSED, StockadeError, explained
from stockade.fs.paths import within
from stockade.host import facts
from stockade.host import profiles as host_profiles
from stockade.linux import kernel
from stockade.messages import say
from stockade.plan.build import build
from stockade.policy import layers
from stockade.policy.document import Node, as_tree
from stockade.policy.model import Origin, Places
from stockade.run import session


def main() -> None:
    cli.open_closed_streams()
    channel = socket.socket(fileno=int(sys.argv[1]))

    def reply(**fields: object) -> None:
        with suppress(OSError):  # `popen` listens only until the start
            channel.sendall(json.dumps(fields).encode() + b"\n")

    status = EXIT_REFUSED
    try:
        request = json.loads(channel.makefile("rb").readline())
        status = _serve(request, reply, _owner(request, channel))
    except Exception as error:
        failure = explained(error)
        reply(error=str(failure), hint=failure.hint, run=getattr(error, "run_id", None))
    os._exit(status)


def _owner(request: dict[str, Any], channel: socket.socket) -> list[int]:
    """The socket alone would not do: a fork of the caller keeps it open."""
    if "owner" not in request:
        return []
    process = kernel.pidfd_open(request["owner"])
    if os.getppid() != request["owner"]:
        raise StockadeError("the process that started the sandbox has ended")
    return [channel.fileno(), process]


def _serve(request: dict[str, Any], reply: Callable[..., None], owner: list[int]) -> int:
    host = facts.gather(request["workspace"])
    if request.get("cwd") and request["workspace"]:
        host = host._replace(places=_starting_here(host.places))
    profiles = [
        each
        if isinstance(each, str)
        else Node(as_tree(each, 1)[0], Origin(f"profiles[{n}]", 1), "")
        for n, each in enumerate(request["profiles"])
    ]
    argv = request.get("argv", [])
    closing.about_crashes(host.state)
    asked = layers.Request(profiles, (), request["project_profile"], argv[0] if argv else "")
    policy = host_profiles.load(asked, host.places, host.state)
    if "subject" in request:
        from stockade.diagnose import explain

        reply(
            **explain.answer(build(policy, host), request["subject"], host.places.start)._asdict()
        )
        return 0
    run = session.Run(session.Request(policy, argv, name=request.get("name"), owner=owner), host)
    try:
        outcome = run.execute(say, lambda _: reply(run=run.record.id, log=run.record.log_path))
    except Exception as error:
        error.run_id = run.record.id if run.record.begun else None  # type: ignore[attr-defined]
        raise
    finally:
        closing.about_review(run.record, host.state, lambda *_: None)  # it drops an empty one
    ending = "it was closed" if not outcome.status else f"its status is {outcome.status}"
    if outcome.timed_out or outcome.stopped:
        ending = "it was stopped" if outcome.stopped else "it reached its time limit"
    reply(ending=ending)
    return outcome.status


def _starting_here(places: Places) -> Places:
    if not within(here := os.getcwd(), places.workspace):
        raise StockadeError(
            f"cwd is {here}, which is outside the workspace {places.workspace}",
            hint="leave out cwd, or name a folder in the workspace",
        )
    return places._replace(start=here)
