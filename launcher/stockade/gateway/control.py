"""The channel from another terminal to a live gateway: one line of JSON each way.

Its socket lies in the run's folder, which no sandbox can see.
"""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stockade.errors import StockadeError

_NAME = "control"
_MAX_LINE = 1024 * 1024
_SECONDS = 30


@contextmanager
def _address(folder: str) -> Iterator[str]:
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{_NAME}"  # a socket's path may have only 107 bytes
    finally:
        os.close(descriptor)


def listen(folder: str, stack: ExitStack) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, _NAME))  # of a run that was killed, and is now resumed
    with _address(folder) as address:
        listener.bind(address)
    stack.callback(os.unlink, os.path.join(folder, _NAME))
    listener.listen()
    return listener


def _receive(peer: socket.socket) -> Any:
    peer.settimeout(_SECONDS)
    with peer.makefile("rb") as file:
        return json.loads(file.readline(_MAX_LINE))


def serve(client: socket.socket, commands: dict[str, Callable[..., object]]) -> None:
    name, *arguments = _receive(client)
    try:
        reply = {"result": commands[name](*arguments)}
    except StockadeError as error:
        reply = {"error": str(error), "hint": error.hint}
    client.sendall(json.dumps(reply).encode() + b"\n")


def call(folder: str, name: str, *arguments: object) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as gateway, _address(folder) as address:
            gateway.connect(address)
            gateway.sendall(json.dumps([name, *arguments]).encode() + b"\n")
            reply = _receive(gateway)
    except (OSError, ValueError):
        run = os.path.basename(folder)
        raise StockadeError(f"run {run} does not answer", hint="it may just have ended") from None
    if "error" in reply:
        raise StockadeError(reply["error"], hint=reply["hint"])
    return reply["result"]
