"""Moves bytes between two sockets, with no time limit and each direction closing on its own."""

import fcntl
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.typed import Protocol

CHUNK = 256 * 1024
BODY_CHUNK = 2 * CHUNK  # fewer turns between the processes of an inspected download
_BULK = 64 * 1024  # a read this large marks a download, which is worth a pipe
_PIPE = 1024 * 1024
_PAUSE_MS = 200
_REQUEST_SECONDS = 30
_DRAIN_SECONDS = 5
_UNSENT = 0x894B  # SIOCOUTQNSD
_pipes = threading.Semaphore(8)


class Stream(Protocol):
    """A socket, or TLS over one."""

    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def shutdown(self, how: int, /) -> None: ...
    def settimeout(self, seconds: float | None, /) -> None: ...


class Meter:
    """One direction of a connection."""

    def __init__(self) -> None:
        self.count = 0
        self.idle = False  # nothing more is known to be on its way

    def send(self, sink: Stream, data: bytes) -> None:
        sink.sendall(data)
        self.count += len(data)


class Greeting:
    """Reads the start of a connection. One time limit covers it all, so dripping gains nothing."""

    def __init__(self, client: Stream) -> None:
        self._client = client
        self._deadline = time.monotonic() + _REQUEST_SECONDS

    def read(self) -> bytes:
        self._client.settimeout(max(0.001, self._deadline - time.monotonic()))
        data = self._client.recv(16384)
        self._client.settimeout(None)
        if not data:
            raise EOFError
        return data


def abort(*streams: Stream) -> None:
    """Wake whichever thread still waits on them."""
    for each in streams:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def reset(stream: Stream) -> None:
    """Have its close be a reset, since a clean end would look like a whole reply."""
    if not isinstance(stream, socket.socket) or stream.family == socket.AF_UNIX:
        abort(stream)
        return
    with suppress(OSError):
        deadline = time.monotonic() + _DRAIN_SECONDS  # a reset discards what is still unsent
        while any(fcntl.ioctl(stream, _UNSENT, bytes(4))) and time.monotonic() < deadline:
            stream.getpeername()  # it raises once the sink has gone too
            time.sleep(0.01)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        stream.shutdown(socket.SHUT_RD)


def splice(source: socket.socket, sink: socket.socket, meter: Meter, limit: int) -> int:
    """Move up to that many bytes inside the kernel, while they keep coming. Returns how many."""
    poller, moved = select.poll(), 0
    poller.register(source, select.POLLIN)
    with _large_pipe() as ends:
        while ends and moved < limit and poller.poll(_PAUSE_MS):
            if not (held := os.splice(source.fileno(), ends[1], min(limit - moved, _PIPE))):
                break
            moved += held
            meter.count += held
            while held:
                held -= os.splice(ends[0], sink.fileno(), held)
    return moved


@contextmanager
def _large_pipe() -> Iterator[tuple[int, int] | None]:
    """None if the run has its share. Past 64 of them, all of a user's new pipes are tiny."""
    with ExitStack() as stack:
        ends = None
        if _pipes.acquire(blocking=False):
            stack.callback(_pipes.release)
            with suppress(OSError):  # out of descriptors or of large pipes: copying still works
                made = os.pipe()
                for end in made:
                    stack.callback(os.close, end)
                fcntl.fcntl(made[1], fcntl.F_SETPIPE_SZ, _PIPE)
                ends = made
        yield ends


Filter = Callable[[bytes], bytes]  # is given b"" at the end, and refuses with an OSError


def copy(source: Stream, sink: Stream, meter: Meter, early: bytes, check: Filter | None) -> None:
    try:
        data = early or source.recv(CHUNK)
        while data:
            passed = check(data) if check else data
            try:
                meter.send(sink, passed)
            except OSError:
                # The sink has stopped reading, but its last words may still be on their way back.
                source.shutdown(socket.SHUT_RD)
                meter.idle = True
                return
            bulk = len(data) >= _BULK and not check
            if bulk and isinstance(source, socket.socket) and isinstance(sink, socket.socket):
                with suppress(BrokenPipeError):  # the next round finds the same, and handles it
                    splice(source, sink, meter, 2**63)
            data = source.recv(CHUNK)
        if check and (last := check(b"")):
            sink.sendall(last)
        with suppress(OSError):  # if it has gone, the other direction says how
            sink.shutdown(socket.SHUT_WR)
    except ConnectionResetError:
        reset(sink)
        abort(source)
    except OSError:
        abort(source, sink)
    except Exception:
        abort(source, sink)
        raise  # to be logged, which the gateway's end waits for while this is not idle
    meter.idle = True


def tunnel(
    client: Stream,
    server: Stream,
    meters: tuple[Meter, Meter],
    early: tuple[bytes, bytes] = (b"", b""),
    checks: tuple[Filter | None, Filter | None] = (None, None),
) -> None:
    """Each pair has the client's direction first."""
    arguments = (client, server, meters[0], early[0], checks[0])
    upload = threading.Thread(target=copy, args=arguments, daemon=True)
    upload.start()
    copy(server, client, meters[1], early[1], checks[1])
    upload.join()
