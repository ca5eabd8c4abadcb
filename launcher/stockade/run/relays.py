"""Pipes between a further command and the caller's own streams, which never enter the sandbox.

Whatever else runs inside could take a descriptor from the command, keep it, and open its file anew.
"""

import fcntl
import os
import select
import stat
import sys
import termios
import threading
from collections.abc import Sequence
from contextlib import suppress

_PAGE, _BLOCK = 4096, 65536
_EXACT_STEPS = 256  # a page each. A command that reads a megabyte of a pipe will want it all.


def _queued(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def _wait(interest: dict[int, int]) -> dict[int, int]:
    poller = select.poll()
    for descriptor, events in interest.items():
        poller.register(descriptor, events)
    return dict(poller.poll())


class _Output:
    """It goes on after the command, for as long as anything inside has the pipe."""

    def __init__(self, sink: int) -> None:
        self._sink = os.dup(sink)
        self._pipe, self.inner = os.pipe()
        os.set_blocking(self._pipe, False)
        self._moving, self._open, self._begun = threading.Lock(), True, False

    def begin(self) -> None:
        if not self._begun:
            self._begun = True
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while self._open:
            _wait({self._pipe: select.POLLIN})
            self._move(_BLOCK)
        with self._moving:
            os.close(self._pipe)  # if the reader has gone, the command gets its SIGPIPE
            os.close(self._sink)

    def _move(self, size: int | None) -> None:
        with self._moving, suppress(BlockingIOError):
            if not self._open or not (size := size or _queued(self._pipe)):
                return
            data = os.read(self._pipe, size)
            self._open = bool(data)
            while data and self._open:
                try:
                    data = data[os.write(self._sink, data) :]
                except BlockingIOError:
                    _wait({self._sink: select.POLLOUT})
                except OSError:
                    self._open = False

    def finish(self) -> None:
        self._move(None)
        if self._begun:
            return
        self._move(_BLOCK)  # finds the end, unless something is left behind
        self.begin() if self._open else self._serve()


class _Input:
    """What the command leaves unread stays for whoever reads the source next."""

    def __init__(self, source: int) -> None:
        self._source = os.dup(source)
        self._unread, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self.inner = os.dup(self._unread)
        self._over = os.eventfd(0, os.EFD_CLOEXEC)
        self._kind = stat.S_IFMT(os.fstat(source).st_mode)
        self._held = 0  # read from the source, and not yet in the pipe
        self._taken = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def begin(self) -> None:
        """It has, since the command may be waiting for it."""

    def _ready(self, descriptor: int, event: int) -> bool:
        return self._over not in _wait({descriptor: event, self._over: select.POLLIN})

    def _serve(self) -> None:
        with suppress(OSError):
            if self._kind != stat.S_IFIFO or self._lend():
                self._copy()
        os.close(self._pipe)

    def _lend(self) -> bool:
        """Shows a pipe's data before taking it. Returns whether there is more."""
        from stockade.linux import kernel

        fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _PAGE)  # so it is writable only when empty
        for _ in range(_EXACT_STEPS):
            if not self._ready(self._source, select.POLLIN):
                return False
            shown = kernel.tee(self._source, self._pipe, _PAGE)
            more = bool(shown) and self._ready(self._pipe, select.POLLOUT)
            os.read(self._source, max(0, shown - _queued(self._unread)))
            if not more:
                return False
        fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _BLOCK)
        return True

    def _copy(self) -> None:
        while self._ready(self._source, select.POLLIN) and (data := os.read(self._source, _BLOCK)):
            self._taken += len(data)
            while data:
                if not self._ready(self._pipe, select.POLLOUT):
                    self._held = len(data)
                    return
                with suppress(BlockingIOError):
                    data = data[os.write(self._pipe, data) :]

    def finish(self) -> None:
        os.eventfd_write(self._over, 1)
        self._thread.join()
        with suppress(OSError):
            if self._kind == stat.S_IFREG:
                # The sandbox can write to the pipe too, so its fill is only a claim.
                unread = min(self._taken, self._held + _queued(self._unread))
                os.lseek(self._source, -unread, os.SEEK_CUR)
        for descriptor in (self._source, self._unread, self._over):
            os.close(descriptor)


class Relays:
    """`streams` are what the command gets, in place of the caller's descriptors."""

    def __init__(self, outer: Sequence[int | None]) -> None:
        self.streams: list[int | None] = []
        self._relays: list[_Input | _Output] = []
        null, files = os.stat(os.devnull), [None if d is None else os.fstat(d) for d in outer]
        for number, (descriptor, file) in enumerate(zip(outer, files, strict=True)):
            if descriptor is None or not file or os.path.samestat(file, null):
                self.streams.append(None)
            elif number == 2 and files[1] and os.path.samestat(file, files[1]):
                self.streams.append(self.streams[1])  # one pipe keeps their order
            else:
                self._relays.append((_Output if number else _Input)(descriptor))
                self.streams.append(self._relays[-1].inner)

    def __bool__(self) -> bool:
        return bool(self._relays)

    def begin(self) -> None:
        """Until now output has only gathered in the pipes, which will do for a short command."""
        for relay in list(self._relays):
            relay.begin()

    def handed_over(self) -> None:
        for descriptor in set(self.streams):
            if descriptor is not None:
                os.close(descriptor)

    def finish(self) -> None:
        """Once the command has ended. Returns when all that it wrote has been passed on."""
        with suppress(IndexError):
            while True:
                self._relays.pop().finish()
