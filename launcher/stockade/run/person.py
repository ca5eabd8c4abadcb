"""The watcher's way to the user: the launcher's terminal, and commands in other terminals."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from stockade.linux import kernel
from stockade.linux.children import wait_readable
from stockade.workspace import channel
from stockade.workspace.channel import Channel

_ANSWER_SECONDS = 60
_MAX_SAID = 20


class Person:
    """Whoever started the run."""

    def __init__(self, run_folder: str, init: int, ended: int) -> None:
        """`init` is the sandbox's first process, and `ended` its pidfd."""
        self._folder, self._init, self._ended = run_folder, init, ended
        self._listener = channel.listen(run_folder)
        self.descriptor = self._listener.fileno()
        self._launcher: Channel | None = None
        self.present = False  # at a terminal, and has let no question go unanswered
        self.callers: list[Channel] = []  # commands that wait for a pause
        self._asked = self._said = 0
        self._paused = False

    def close(self) -> None:
        channel.remove(self._folder)
        self._listener.close()
        for caller in self.callers:
            caller.close()

    def accept(self) -> None:
        while wait_readable([self.descriptor], 0):
            peer = Channel(self._listener.accept()[0])
            match peer.receive() if wait_readable([peer.descriptor], 5) else []:
                case ["launcher", terminal]:
                    self._launcher, self.present = peer, terminal
                case ["pause"]:
                    self.callers.append(peer)
                case ["hint", *hint] if self._launcher:
                    self._launcher.send("hint", *hint)
                    peer.close()
                case _:
                    peer.close()

    def say(self, text: str) -> None:
        self._said += 1
        if self._launcher and self._said <= _MAX_SAID:
            self._launcher.send("say", text)

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Raises PauseError. Pauses may nest."""
        from stockade.linux.pause import paused

        with ExitStack() as stack:
            if not self._paused:
                stack.enter_context(paused(self._init))
                self._paused = True
                stack.callback(setattr, self, "_paused", False)
            yield

    def end_sandbox(self) -> None:
        """During a pause, so that it never runs again."""
        kernel.pidfd_send_signal(self._ended, signal.SIGKILL)

    def wait_for(self, peer: Channel, seconds: float | None) -> bool:
        return peer.descriptor in wait_readable([peer.descriptor, self._ended], seconds)

    def ask(self, text: str, still_open: Callable[[], object] = lambda: True) -> bool | None:
        """Only during a pause. None if there is no answer."""
        assert self._paused
        if not (self.present and (launcher := self._launcher)):
            return None
        self._asked += 1
        launcher.send("ask", self._asked, text)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not wait_readable([self._ended], 0) and still_open():
            if time.monotonic() > deadline:
                self.present = False  # an unattended run must not wait again and again
                break
            if self.wait_for(launcher, 0.1):
                if not (message := launcher.receive()):
                    return None
                if message[1] == self._asked:
                    return None if message[2] is None else bool(message[2])
        launcher.send("withdraw")
        return None
