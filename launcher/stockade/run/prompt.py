"""The launcher's side of the watcher's questions: one line on the terminal, and one key."""

import os
import time
from contextlib import ExitStack, suppress

from stockade.messages import printable
from stockade.run.context import Context
from stockade.run.terminal import Terminal
from stockade.workspace import channel

# A key counts only if it comes alone, after this much silence. So what was typed for the command
# answers nothing, nor does the terminal's reply to a query that the command sent.
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.2
_KEYS = {b"y": True, b"Y": True, b"n": False, b"N": False, b"\x03": False}


class Prompt:
    """While it is open the sandbox is paused, and nothing passes to or from its terminal."""

    def __init__(self, run: Context, terminal: Terminal | None, stack: ExitStack) -> None:
        self._warn, self._advise, self._terminal = run.warn, run.hint, terminal
        self._watched = run.watched or (lambda: True)
        self._watcher = channel.connect(run.folder)
        self._watcher.send("launcher", terminal is not None)
        self._listening = True
        self._keyboard: int | None = None
        self._question = 0
        self._last_input = self._resize_at = 0.0
        stack.callback(self._watcher.close)
        stack.callback(self.dismiss)

    @property
    def open(self) -> bool:
        return self._keyboard is not None

    def interest(self) -> list[int]:
        keyboard = [] if self._keyboard is None else [self._keyboard]
        return [self._watcher.descriptor] * self._listening + keyboard

    def attend(self, ready: set[int]) -> bool:
        """Returns whether the terminal was the prompt's."""
        was_open = self.open
        if self._terminal and 0 < self._resize_at < time.monotonic():
            self._resize_at = 0
            self._terminal.resize()
        if self._keyboard is not None and self._keyboard in ready:
            self._read_key(self._keyboard)
        if self._watcher.descriptor in ready:
            match self._watcher.receive():
                case ["ask", number, text]:
                    self._ask(number, text)
                case ["say", text] if not (self._terminal and self._terminal.held):
                    self._warn(text)
                case ["hint", text, terminal_only]:
                    self._hint(text, terminal_only)
                case ["withdraw"]:
                    self.dismiss()
                case []:
                    self._listening = False
        return was_open or self.open

    def _hint(self, text: str, terminal_only: bool) -> None:
        """One that would spoil a program's picture is left to the run's summary."""
        if not (self._terminal and 2 in self._terminal.streams):
            if not terminal_only:
                self._advise(text)
        elif not self.open:
            self._terminal.between_lines(lambda: self._advise(text))

    def _ask(self, number: int, text: str) -> None:
        self.dismiss()
        self._question, terminal = number, self._terminal
        if terminal and terminal.held and terminal.in_foreground() and self._watched():
            self._keyboard = terminal.borrow(f"stockade: paused. {printable(text)} [y/n]")
            self._last_input = time.monotonic()
        else:
            self._watcher.send("answer", number, None)

    def _read_key(self, keyboard: int) -> None:
        typed = b""
        with suppress(OSError):
            typed = os.read(keyboard, 4096)
        quiet = time.monotonic() - self._last_input > _QUIET_SECONDS
        self._last_input = time.monotonic()
        if not typed or (quiet and typed in _KEYS):
            self.dismiss(_KEYS.get(typed))

    def dismiss(self, answer: bool | None = None) -> None:
        if self._terminal and self.open:
            self._keyboard = None
            self._terminal.give_back()
            self._resize_at = time.monotonic() + _REDRAW_SECONDS
            self._watcher.send("answer", self._question, answer)
