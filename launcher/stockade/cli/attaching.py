"""The user's side of a detached run's terminal. The other side is run/holder.py."""

import os
import re
import select
import signal
import socket
import termios
import tty
from contextlib import ExitStack, suppress
from enum import Enum

from stockade.run import scrollback
from stockade.run.holder import INPUT, MESSAGE_BYTES, OUTPUT, SIZE, STATUS, connect
from stockade.run.screen import Screen
from stockade.state.output import KeptOutput

KEYS = "Ctrl-] and then d"
# A program can have the terminal spell keys in kitty's way or xterm's, and report their release.
_PREFIX = re.compile(rb"\x1d|\x1b\[93(?::\d*)*;(?:5|69|133|197)(?::[12])?u|\x1b\[27;5;93~")
_DETACH = re.compile(rb"[dD\x04]|\x1b\[100[\d:;]*u|\x1b\[27;\d+;100~")
_NO_KEY = re.compile(rb"(?:\x1b\[(?:[\d:]+;\d+:3|574[45]\d[\d:;]*)u)*")


class Left(Enum):
    """Why an attachment ended before the run did."""

    DETACHED = "detached from"
    TAKEN_OVER = "another terminal has taken over"
    KILLED = "killed"


class Keys:
    """Takes the keys that detach out of what is typed. The first, typed twice, passes once."""

    def __init__(self) -> None:
        self._held = b""
        self.detach = False

    def feed(self, typed: bytes) -> bytes:
        passed = b""
        while typed and not self.detach:
            if self._held and (typed := _NO_KEY.sub(b"", typed, count=1)):
                self.detach = bool(_DETACH.match(typed))
                passed += self._held * (not self.detach)
                typed, self._held = typed[len(m[0]) if (m := _PREFIX.match(typed)) else 0 :], b""
            elif found := _PREFIX.search(typed):
                passed += typed[: found.start()]
                self._held, typed = found[0], typed[found.end() :]
            else:
                return passed + typed
        return passed


class _Display:
    def __init__(self, stack: ExitStack) -> None:
        self._screen, self._on_terminal = Screen(), os.isatty(1)
        self._return = b""  # at the end of one piece, it may belong to the next one's newline
        self.raw = False
        stack.callback(self._close)

    def show(self, data: bytes) -> None:
        self._screen.feed(data)
        if not self.raw:
            data = (self._return + data).replace(b"\r\n", b"\n")
            data, self._return = data.removesuffix(b"\r"), b"\r" * data.endswith(b"\r")
        while data:
            try:
                data = data[os.write(1, data) :]
            except BlockingIOError:
                select.select([], [1], [])

    def _close(self) -> None:
        with suppress(OSError):
            os.write(1, self._return + self._screen.undo() * self._on_terminal)


def attach(folder: str) -> int | Left:
    """With this process's streams, until the run ends. Of an ended run, it shows what was kept."""
    with ExitStack() as stack:
        modes = stack.enter_context(ExitStack())  # put back after the screen is
        display = _Display(stack)
        with suppress(FileNotFoundError, ConnectionRefusedError):
            holder = stack.enter_context(connect(folder))
            if os.isatty(0) and os.isatty(1):
                modes.callback(_put_back, termios.tcgetattr(0))
                tty.setraw(0, termios.TCSADRAIN)
                display.raw = True
            if (end := _relay(holder, display, stack)) is not None:
                return end
        kept = KeptOutput(folder)
        display.show(scrollback.without_effects(kept.read()))
        return Left.KILLED if kept.status is None else kept.status


def _put_back(modes: list[object]) -> None:
    with suppress(termios.error):
        termios.tcsetattr(0, termios.TCSAFLUSH, modes)  # type: ignore[arg-type]


def _relay(holder: socket.socket, display: _Display, stack: ExitStack) -> int | Left | None:
    """None if the holder ended before it had said anything."""

    def send(message: bytes) -> None:
        with suppress(ConnectionError):  # its last words can still be read
            holder.send(message)

    def send_size() -> None:
        send(SIZE + b"%d %d" % termios.tcgetwinsize(1) if display.raw else INPUT)

    signals, wakeup = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup)
    stack.callback(signal.set_wakeup_fd, -1)
    for number in (signal.SIGWINCH, signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    send_size()
    # With its output in a pipe, the keyboard may be a pager's.
    keys, heard, keyboard = Keys(), False, [0] * (display.raw or not os.isatty(0))
    while not keys.detach:
        writable = select.select([], [holder], [], 0)[1]  # a program that never reads stalls input
        ready = select.select(
            [holder.fileno(), signals, *(keyboard if writable else ())], [], [], 1
        )[0]
        if holder.fileno() in ready:
            message = b""
            with suppress(ConnectionError):
                message = holder.recv(MESSAGE_BYTES)
            if message.startswith(STATUS):
                return message[1]
            if not message.startswith(OUTPUT):
                return Left.TAKEN_OVER if message else Left.KILLED if heard else None
            heard = True
            display.show(message[1:])
        if signals in ready:
            if set(os.read(signals, 256)) != {signal.SIGWINCH}:
                break
            send_size()
        if 0 in ready:
            typed = b""
            with suppress(OSError):
                typed = os.read(0, 4096)
            if not typed and display.raw:
                break
            keyboard *= bool(typed)
            send(INPUT + (keys.feed(typed) if display.raw else typed))
    return Left.DETACHED
