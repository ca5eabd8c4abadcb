"""The channel from another terminal to a live gateway.

Its socket lies in the run's folder, which no sandbox can see.
"""

import os
import socket
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.linux import rpc
from stockade.linux.rpc import serve
from stockade.typed import Any

__all__ = ["call", "listen", "serve"]

_NAME = "control"


def listen(folder: str, stack: ExitStack) -> socket.socket:
    listener = rpc.listen(path := os.path.join(folder, _NAME))
    stack.callback(os.unlink, path)
    return listener


def call(folder: str, name: str, *arguments: object) -> Any:
    try:
        with rpc.connect(os.path.join(folder, _NAME)) as gateway:
            return rpc.ask(gateway, name, *arguments).result
    except (OSError, ValueError):
        run = os.path.basename(folder)
        raise StockadeError(f"run {run} does not answer", hint="it may just have ended") from None
