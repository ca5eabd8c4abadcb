"""What stands in for the terminal of a detached run.

It reads all output at once, keeps the end of it, and lets one `stockade attach` at a time see it
and type. Its socket lies in the run's folder, which no sandbox can see.
"""

import mmap
import os
import select
import signal
import socket
import termios
import time
from contextlib import suppress

from stockade.errors import EXIT_REFUSED
from stockade.linux import kernel, rpc
from stockade.linux.children import wait_readable
from stockade.run import scrollback
from stockade.state.output import KeptOutput

MESSAGE_BYTES = 65536
INPUT, SIZE = b"i", b"s"  # what a message to the holder starts with. The first one attaches.
OUTPUT, STATUS, TAKEN_OVER = b"o", b"x", b"t"  # and one from it
_SOCKET = "terminal"
_REDRAW_SECONDS = 0.2
_LAST_SECONDS = 10  # for a terminal that has stopped reading


def connect(folder: str) -> socket.socket:
    return rpc.connect(f"{folder}/{_SOCKET}", socket.SOCK_SEQPACKET)


def wait_for_end(folder: str) -> None:
    """A holder outlasts the run's record by the closing summary."""
    with suppress(OSError), connect(folder) as holder:
        holder.recv(1)


class Holder:
    """Runs in a process of its own, which is the launcher's parent."""

    def __init__(self, folder: str, launcher: int, master: int, attached: mmap.mmap) -> None:
        self._path, self._launcher, self._master = f"{folder}/{_SOCKET}", launcher, master
        os.set_blocking(master, False)
        self._attached, self._kept = attached, KeptOutput(folder)
        self._scrollback = scrollback.Scrollback()
        self._callers: dict[int, socket.socket] = {}  # connected, and not or not yet attached
        self._client: socket.socket | None = None
        self._replay, self._position = b"", 0  # what the client has yet to get
        self._typed = b""
        self._resize: tuple[float, tuple[int, int]] | None = None

    def serve(self, checked: int, caller: socket.socket) -> None:
        ended = kernel.pidfd_open(self._launcher)
        # At a shutdown the command must get its SIGTERM, and not be killed with this process.
        signal.signal(signal.SIGTERM, lambda *_: kernel.pidfd_send_signal(ended, signal.SIGTERM))
        if caller.fileno() in wait_readable([checked, ended, caller.fileno()], None):
            os.kill(self._launcher, signal.SIGINT)  # nobody would learn the run's id
        if not os.read(checked, 1):
            caller.send(bytes([self._status() or EXIT_REFUSED]))
            return
        self._kept.replace(b"")
        with rpc.listen(self._path, socket.SOCK_SEQPACKET) as listener:
            with caller, suppress(OSError):
                caller.send(b"\0")
            while ended not in (ready := self._poll(listener.fileno(), ended)):
                if listener.fileno() in ready:
                    peer = listener.accept()[0]
                    peer.setblocking(False)
                    self._callers[peer.fileno()] = peer
                self._attend(ready)
            while self._read():
                pass
            self._kept.finish(status := self._status())
            rpc.remove(self._path)
        with suppress(OSError):
            if client := self._client:
                client.settimeout(_LAST_SECONDS)
                while self._send(client):
                    pass
                client.send(STATUS + bytes([status]))

    def _status(self) -> int:
        status = os.waitstatus_to_exitcode(os.waitpid(self._launcher, 0)[1])
        return status if status >= 0 else 128 - status

    def _poll(self, *others: int) -> set[int]:
        poller = select.poll()
        for descriptor in (*others, *self._callers):
            poller.register(descriptor, select.POLLIN)
        poller.register(self._master, select.POLLIN | select.POLLOUT * bool(self._typed))
        if self._client:
            behind = bool(self._replay) or self._position < self._scrollback.end
            listening = len(self._typed) < MESSAGE_BYTES
            poller.register(self._client, select.POLLIN * listening | select.POLLOUT * behind)
        return {descriptor for descriptor, _ in poller.poll(50 if self._resize else None)}

    def _attend(self, ready: set[int]) -> None:
        if self._master in ready:
            self._read()
        if (client := self._client) and client.fileno() in ready:
            try:
                with suppress(BlockingIOError):
                    self._send(client)
                with suppress(BlockingIOError):
                    self._obey(client.recv(MESSAGE_BYTES))
            except ConnectionError:
                self._attach(None)
        for descriptor in ready & self._callers.keys():
            peer = self._callers.pop(descriptor)
            with suppress(OSError):
                if hello := peer.recv(MESSAGE_BYTES):
                    self._attach(peer)
                    self._obey(hello, redraw=True)
        if self._typed:
            with suppress(OSError):
                self._typed = self._typed[os.write(self._master, self._typed) :]
        if self._resize and time.monotonic() > self._resize[0]:
            termios.tcsetwinsize(self._master, self._resize[1])
            self._resize = None

    def _read(self) -> bool:
        try:
            data = os.read(self._master, 65536)
        except OSError:
            return False
        if self._scrollback.add(data):
            self._kept.replace(self._scrollback.whole())
        else:
            self._kept.append(data)
        if not self._attached[0] and len(self._typed) < MESSAGE_BYTES:
            self._typed += scrollback.answers(data)
        return True

    def _attach(self, client: socket.socket | None) -> None:
        if self._client:
            with self._client, suppress(OSError):
                self._client.send(TAKEN_OVER)
        self._client, self._attached[0], self._position = client, False, -1

    def _obey(self, message: bytes, *, redraw: bool = False) -> None:
        if not message:
            raise ConnectionError
        if message.startswith(INPUT):
            self._typed += message[1:]
        elif message.startswith(SIZE):
            self._attached[0], self._resize = True, None
            rows, columns = map(int, message[1:].split())
            if redraw and (rows, columns) == termios.tcgetwinsize(self._master):
                # Many programs draw again only if the size has changed.
                self._resize = time.monotonic() + _REDRAW_SECONDS, (rows, columns)
                columns -= 1
            if rows and columns > 0:
                termios.tcsetwinsize(self._master, (rows, columns))

    def _send(self, client: socket.socket) -> bool:
        """One message. Returns whether there was any."""
        live = self._scrollback.since(self._position, MESSAGE_BYTES - 1)
        if live is None and (self._position < 0 or not self._replay):  # new, or far behind
            self._replay = scrollback.without_effects(self._scrollback.whole())
            self._position, live = self._scrollback.end, b""
        if part := self._replay[: MESSAGE_BYTES - 1]:
            client.send(OUTPUT + part)
            self._replay = self._replay[len(part) :]
        elif live:
            client.send(OUTPUT + live)
            self._position += len(live)
        return bool(part or live)
