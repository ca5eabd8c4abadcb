"""Starts a launcher process, and reads its answers. The other side is launcher.py."""

import errno
import json
import os
import socket
import sys
from contextlib import suppress
from typing import Any

from stockade.api.results import Process, of_run
from stockade.errors import StockadeError, explained
from stockade.fs.paths import PACKAGE


def python_line(module: str) -> list[str]:
    """-P keeps the current folder, which may be the workspace, off the module path."""
    source = f"import sys; sys.path.append({os.path.dirname(PACKAGE)!r}); "
    return [sys.executable, "-P", "-c", f"{source}from stockade.{module} import main; main()"]


def start(request: dict[str, Any], **options: Any) -> tuple[Process, socket.socket]:
    try:
        near, far = socket.socketpair()
        with far:
            argv = [*python_line("api.launcher"), str(far.fileno())]
            process = Process(argv, pass_fds=[far.fileno()], **options)
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise explained(error) from None
        raise
    with suppress(ConnectionError):  # the reply says that it died
        near.sendall(json.dumps(request).encode() + b"\n")
    return process, near


def reply(process: Process, channel: socket.socket) -> dict[str, Any]:
    line = b""
    with channel.makefile("rb", buffering=0) as stream, suppress(ConnectionError):
        line = stream.readline()
    said: dict[str, Any] = json.loads(line) if line else {"error": "the launcher died", "hint": ""}
    if "error" in said:
        with process, channel, of_run(said.get("run") or getattr(process, "run_id", None)):
            raise StockadeError(said["error"], hint=said["hint"])
    return said
