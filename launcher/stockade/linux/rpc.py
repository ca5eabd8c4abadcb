"""Calls between one user's processes, over a socket in a folder: one line of JSON each way."""

import errno
import json
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.typed import Any, NamedTuple

_MAX_LINE = 16 * 1024 * 1024
_MAX_DESCRIPTORS = 8
_SECONDS = 30


class Reply(NamedTuple):
    """A result that comes with descriptors."""

    result: Any
    descriptors: Sequence[int]


@contextmanager
def address(path: str) -> Iterator[str]:
    """A socket's address may have only 107 bytes."""
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def listen(path: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
    remove(path)  # of a run that was killed, and is now resumed
    listener = socket.socket(socket.AF_UNIX, kind)
    with address(path) as name:
        listener.bind(name)
    listener.listen(1024)
    return listener


def connect(path: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
    with ExitStack() as stack, address(path) as name:
        peer = stack.enter_context(socket.socket(socket.AF_UNIX, kind))
        peer.connect(name)
        stack.pop_all()
    return peer


def _receive(peer: socket.socket, seconds: float) -> Reply:
    peer.settimeout(seconds)
    room = socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
    line, passed, flags, _ = peer.recvmsg(1 << 16, room, socket.MSG_CMSG_CLOEXEC)
    descriptors = list(memoryview(passed[0][2]).cast("i")) if passed else []
    if flags & socket.MSG_CTRUNC:  # the kernel leaves out those for which there is no number
        for descriptor in descriptors:
            os.close(descriptor)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    if not line.endswith(b"\n"):
        with peer.makefile("rb") as file:
            line += file.readline(_MAX_LINE)
    return Reply(json.loads(line), descriptors)


def serve(
    client: socket.socket, commands: Mapping[str, Callable[..., object]], seconds: float = _SECONDS
) -> None:
    name, *arguments = _receive(client, seconds).result
    try:
        given = commands[name](*arguments)
        result, descriptors = given if isinstance(given, Reply) else (given, ())
        reply = {"result": result}
    except StockadeError as error:
        reply, descriptors = {"error": str(error), "hint": error.hint}, ()
    line = json.dumps(reply).encode() + b"\n"
    if descriptors:
        line = line[socket.send_fds(client, [line], descriptors) :]
    if line:
        client.sendall(line)


def ask(peer: socket.socket, name: str, *arguments: object) -> Reply:
    """Raises OSError or ValueError if there is no answer."""
    peer.sendall(json.dumps([name, *arguments]).encode() + b"\n", socket.MSG_NOSIGNAL)
    reply, descriptors = _receive(peer, _SECONDS)
    if "error" in reply:
        raise StockadeError(reply["error"], hint=reply["hint"])
    return Reply(reply["result"], descriptors)
