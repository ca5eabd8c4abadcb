"""A private pty for the command, relayed to the real terminal, which the sandbox never holds."""

import fcntl
import marshal
import os
import select
import stat
import termios
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from stockade.typed import Any

_IFLAG, _OFLAG, _LFLAG, _CC = 0, 1, 3, 6
# Ends any unfinished sequence. The colours are given outright: the command can change the palette.
_OWN_SCREEN = b"\x18\x1b\\\x1b[?1049h\x1b[m\x1b[2J\x1b[H\x1b[38;2;0;0;0;48;2;255;215;0m"
_EXTPROC = 0o200000  # lines are edited at the far end, in a guest
_LEAVE = b"\r\n\x1b[?1049l"


class Terminal:
    """Both ends of the pty, and the modes of the real terminal."""

    def __init__(self, streams: list[int], stack: ExitStack, pty: Sequence[int] = ()) -> None:
        """The stack closes the pty."""
        import mmap

        from stockade.run.screen import Screen  # most runs in scripts have no terminal

        self.streams = streams
        self._output = next(stream for stream in (1, 2, 0) if stream in streams)
        self._input = streams[0]
        self.master, self.slave = pty or os.openpty()
        for descriptor in (self.master, self.slave):
            stack.callback(os.close, descriptor)
        os.set_blocking(self.master, False)
        termios.tcsetattr(self.slave, termios.TCSANOW, termios.tcgetattr(self._input))
        self.resize()
        self._saved: list[Any] | None = None
        self._raw: list[Any] | None = None
        self._screen = Screen()
        # The keeper mends the terminal if the launcher is killed, from what is written here.
        self._repairs = mmap.mmap(-1, 4096)
        self._note_repairs()
        self._typed = b""
        self._hung_up = False
        self.interrupted = False  # the last thing typed held Ctrl-C
        stack.callback(self.close)

    @classmethod
    def open(cls, stack: ExitStack) -> "Terminal | None":
        streams = [stream for stream in (0, 1, 2) if os.isatty(stream)]
        return cls(streams, stack) if streams else None

    @property
    def held(self) -> bool:
        return self._saved is not None

    def in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._input) == os.getpgrp()
        except OSError:
            return True  # not the controlling terminal, so there are no jobs on it

    def ours_alone(self) -> bool:
        """In a pipeline the keys may be a pager's, so they stay there until the command asks."""
        output = os.fstat(1).st_mode
        piped = stat.S_ISFIFO(output) or stat.S_ISSOCK(output)
        return 0 in self.streams and not piped and self.in_foreground()

    def hold(self) -> None:
        """Pass every key on untouched. The private pty does the editing and makes the signals."""
        with suppress(termios.error):
            termios.tcdrain(self._input)  # in the background this stops the job until `fg`
            saved = self._saved or termios.tcgetattr(self._input)
            raw: list[Any] = [*saved[:_CC], list(saved[_CC])]
            raw[_IFLAG] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
            raw[_OFLAG] &= ~termios.OPOST
            raw[_LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.ISIG | termios.IEXTEN)
            raw[_CC][termios.VMIN], raw[_CC][termios.VTIME] = 1, 0
            termios.tcsetattr(self._input, termios.TCSADRAIN, raw)
            self._saved, self._raw = saved, termios.tcgetattr(self._input)
            self._note_repairs()
        self.resize()

    def release(self) -> None:
        self._show_all()
        if self._saved:
            with suppress(termios.error):
                termios.tcsetattr(self._input, termios.TCSADRAIN, self._saved)
            self._saved = None
            self._note_repairs()

    def close(self) -> None:
        """A program that is killed leaves its screen, mouse reports and hidden cursor behind."""
        self.release()
        if undo := self._screen.undo():
            self._write(undo)
            if self.in_foreground():
                with suppress(termios.error):  # reports on their way would be typed at the shell
                    termios.tcflush(self._input, termios.TCIFLUSH)

    def _note_repairs(self, undo: bytes = b"") -> None:
        notes = marshal.dumps((self._saved, self._raw, undo or self._screen.undo()))
        self._repairs[: len(notes)] = notes

    def rescuer(self, stack: ExitStack) -> tuple[Callable[[], None], list[int]]:
        """What a fork calls once the launcher has died, and the descriptors that this takes."""
        keyboard, display = descriptors = [os.dup(self._input), os.dup(self._output)]
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)

        def rescue() -> None:
            with suppress(OSError, termios.error):
                saved, raw, undo = marshal.loads(self._repairs[:])
                if saved and termios.tcgetattr(keyboard) == raw:  # or the shell has been quicker
                    termios.tcsetattr(keyboard, termios.TCSANOW, saved)
                os.write(display, undo)

        return rescue, descriptors

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._output, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)

    def interest(self) -> dict[int, int]:
        events = {self.master: select.POLLIN | (select.POLLOUT if self._typed else 0)}
        if self.held and not self._typed and not self._hung_up:
            events[self._input] = select.POLLIN
        return events

    def relay(self, ready: set[int]) -> bool:
        """Move what is waiting. False, once, when the real terminal has gone."""
        if self.master in ready:
            self._show()
        if self._input in ready:
            try:
                self._typed = os.read(self._input, 4096)
            except BlockingIOError:
                return True
            except OSError:
                self._typed = b""
            if not self._typed:
                self._hung_up = True
                return False
            self.interrupted = bool(self._saved and self._saved[_CC][termios.VINTR] in self._typed)
        if self._typed:
            with suppress(BlockingIOError):
                self._typed = self._typed[os.write(self.master, self._typed) :]
        return True

    def _show_all(self) -> None:
        # The pty holds less than this, and a process that keeps writing must not keep us here.
        for _ in range(64):
            if not self._show():
                break

    def between_lines(self, say: Callable[[], None]) -> None:
        """Let a line be printed, unless the command draws the screen or edits a line itself."""
        self._show_all()
        with suppress(termios.error):  # the command can change the line discipline
            by_line = termios.tcgetattr(self.slave)[_LFLAG] & (termios.ICANON | _EXTPROC)
            if by_line and not self._screen.alternate and self.in_foreground():
                say()
                self._write(b"\r" * self.held)

    def borrow(self, line: str) -> int:
        """Show one line on an empty screen, in place of the command's. Returns the keyboard."""
        self._show_all()
        self._write(self._screen.undo() + _OWN_SCREEN + line.encode() + b"\x1b[m ")
        self._note_repairs(_LEAVE)
        return self._input

    def give_back(self) -> None:
        self._write(_LEAVE + self._screen.redo())
        self._note_repairs()
        if self._screen.alternate:
            # Its picture is lost, and many programs draw again only if the size has changed.
            rows, columns = termios.tcgetwinsize(self.master)
            termios.tcsetwinsize(self.master, (rows, max(columns - 1, 0)))

    def _show(self) -> bool:
        try:
            data = os.read(self.master, 65536)
        except OSError:
            return False
        self._screen.feed(data)
        self._note_repairs()
        # Unless it is held, the real terminal adds the return again.
        self._write(data if self.held else data.replace(b"\r\n", b"\n"))
        return True

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # after a hang-up the output has nowhere to go
            while data:
                try:
                    data = data[os.write(self._output, data) :]
                except BlockingIOError:  # another program left the terminal non-blocking
                    select.select([], [self._output], [])
