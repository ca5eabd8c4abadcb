"""The launcher as the Python API starts it: one request on a socket, and a line for each answer."""

import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stockade import cli
from stockade.cli import loading
from stockade.errors import EXIT_REFUSED, StockadeError
from stockade.messages import say
from stockade.plan.build import build
from stockade.policy import layers
from stockade.policy.document import Node, as_tree
from stockade.policy.model import Origin
from stockade.runtime import session
from stockade.workspace import layout


def main() -> None:
    cli.open_closed_streams()
    channel = socket.socket(fileno=int(sys.argv[1]))

    def reply(**fields: object) -> None:
        with suppress(OSError):  # `popen` listens only until the start
            channel.sendall(json.dumps(fields).encode() + b"\n")

    status = EXIT_REFUSED
    try:
        status = _serve(json.loads(channel.makefile("rb").readline()), reply)
    except StockadeError as error:
        reply(error=str(error), hint=error.hint)
    except OSError as error:
        reply(error=str(error), hint="")
    os._exit(status)


def _serve(request: dict[str, Any], reply: Callable[..., None]) -> int:
    places, state = layout.locate(request["workspace"]), loading.open_state()
    profiles = [
        each
        if isinstance(each, str)
        else Node(as_tree(each, 1)[0], Origin(f"profiles[{n}]", 1), "")
        for n, each in enumerate(request["profiles"])
    ]
    argv = request.get("argv", [""])
    session.recover(state)
    policy = layers.load(layers.Request(profiles, command=argv[0]), places, state)
    if "subject" in request:
        from stockade.diagnose import explain

        plan = build(policy, places, state)
        reply(**explain.answer(plan, request["subject"], places.start)._asdict())
        return 0
    run = session.Run(state)
    facts = {"run": run.record.id, "log": run.record.log_path}
    status = run.execute(policy, places, argv, None, say, lambda _: reply(**facts)).status
    reply(status=status)
    return status
