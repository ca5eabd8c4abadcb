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
        status = _serve(json.loads(channel.makefile("rb").readline()), reply)
    except Exception as error:
        reply(error=str(failure := explained(error)), hint=failure.hint)
    os._exit(status)


def _serve(request: dict[str, Any], reply: Callable[..., None]) -> int:
    host = facts.gather(request["workspace"])
    if request.get("cwd") and request["workspace"]:
        host = host._replace(places=_starting_here(host.places))
    profiles = [
        each
        if isinstance(each, str)
        else Node(as_tree(each, 1)[0], Origin(f"profiles[{n}]", 1), "")
        for n, each in enumerate(request["profiles"])
    ]
    argv = request.get("argv", [""])
    closing.about_crashes(host.state)
    policy = host_profiles.load(layers.Request(profiles, command=argv[0]), host.places, host.state)
    if "subject" in request:
        from stockade.diagnose import explain

        reply(
            **explain.answer(build(policy, host), request["subject"], host.places.start)._asdict()
        )
        return 0
    run = session.Run(session.Request(policy, argv), host)
    try:
        outcome = run.execute(say, lambda _: reply(run=run.record.id, log=run.record.log_path))
    finally:
        closing.about_review(run.record, host.state, lambda *_: None)  # it drops an empty one
    reply(status=outcome.status)
    return outcome.status


def _starting_here(places: Places) -> Places:
    if not within(here := os.getcwd(), places.workspace):
        raise StockadeError(
            f"cwd is {here}, which is outside the workspace {places.workspace}",
            hint="leave out cwd, or name a folder in the workspace",
        )
    return places._replace(start=here)
