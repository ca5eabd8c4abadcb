"""Makes a command inside behave as a job of the user's shell: signals, Ctrl-Z and its terminal."""

import os
import select
import signal
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from stockade.run.terminal import Terminal
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.sandbox.interface import Job

# Nothing reports that the command has stopped, so it has to be looked at.
_LOOK_SECONDS = 0.05
# A terminal sends these to a whole job. The others go to the command, which may pass them on.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH, signal.SIGCONT)
_TO_COMMAND = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class JobControl:
    """It is made before the command starts, so that no signal falls between the two."""

    def __init__(
        self,
        job: "Job",
        terminal: Terminal | None,
        stack: ExitStack,
        before_signal: Callable[[], object] = lambda: None,
    ) -> None:
        self._job, self._terminal, self._before_signal = job, terminal, before_signal
        self._in_front = False  # the command's group has the private terminal
        self._asked_to_stop = self._got_interrupt = False
        self._came_late = False  # it ran for a while without that terminal
        if terminal and terminal.ours_alone():
            self._hand_over(terminal)
        self._signals, wakeup = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        for descriptor in (self._signals, wakeup):
            stack.callback(os.close, descriptor)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        stack.callback(signal.set_wakeup_fd, -1)
        for number in (*_TO_GROUP, *_TO_COMMAND):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: None)

    def interrupted(self, status: int) -> bool:
        """Did Ctrl-C on a terminal end the command?"""
        terminal = self._terminal
        keyed = terminal is not None and (terminal.interrupted or self._got_interrupt)
        return keyed and status == 128 + signal.SIGINT

    def poll(self, others: Iterable[int], seconds: float = 3600, *, relay: bool = True) -> set[int]:
        """Waits for the job's own descriptors, and for those others."""
        if self._terminal or self._asked_to_stop:
            seconds = min(seconds, _LOOK_SECONDS)
        poller = select.poll()
        interest = dict.fromkeys((self._signals, *others), select.POLLIN)
        interest |= self._terminal.interest() if self._terminal and relay else {}
        for descriptor, events in interest.items():
            poller.register(descriptor, events)
        return {descriptor for descriptor, _ in poller.poll(seconds * 1000)}

    def attend(self, ready: set[int], *, relay: bool = True) -> None:
        if relay and self._terminal and not self._terminal.relay(ready):
            self._job.send_signal(signal.SIGHUP)
        if self._signals in ready:
            for number in os.read(self._signals, 256):
                self._forward(number)
        if self._terminal or self._asked_to_stop:
            self._follow_stop()
            was_in_front = self._in_front
            self._follow_foreground()
            if self._in_front and not was_in_front:
                # It may have touched the terminal since the look above, and been stopped for it.
                self._came_late = True
                self._job.send_signal(signal.SIGCONT, to_group=True)

    def _forward(self, number: int) -> None:
        terminal = self._terminal
        if number != signal.SIGWINCH:
            self._before_signal()
        self._got_interrupt |= number == signal.SIGINT
        if number == signal.SIGTSTP:
            self._asked_to_stop = True
        if terminal and number == signal.SIGCONT and terminal.held and terminal.in_foreground():
            terminal.hold()  # after a SIGSTOP, the shell has put back its own modes
        if terminal and number == signal.SIGWINCH:
            terminal.resize()
            if self._in_front:
                return  # the pty tells its foreground job
        self._job.send_signal(number, to_group=number in _TO_GROUP)

    def _hand_over(self, terminal: Terminal) -> None:
        terminal.hold()
        if not self._in_front:
            self._job.bring_to_foreground()
            self._in_front = True

    def _follow_foreground(self) -> None:
        """A shell does not tell a running job that `fg` has brought it back."""
        terminal = self._terminal
        wanted = terminal and (self._in_front or {0, 1} <= {*terminal.streams})
        if terminal and wanted and not terminal.held and terminal.in_foreground():
            self._hand_over(terminal)

    def _follow_stop(self) -> None:
        if (number := self._job.stopped_by()) is None:
            return
        by_itself = number in (signal.SIGSTOP, signal.SIGTSTP)
        terminal = self._terminal
        if terminal and not (self._in_front or self._asked_to_stop or by_itself):
            self._hand_over(terminal)  # it was stopped for touching the terminal
        elif self._came_late and number in (signal.SIGTTIN, signal.SIGTTOU):
            self._came_late = False  # the stop, or the news of it, crossed the hand-over
        else:
            self._suspend()
        self._job.send_signal(signal.SIGCONT, to_group=True)

    def _suspend(self) -> None:
        """Stop as the command has, so that the shell sees a stopped job, until `fg` or `bg`."""
        terminal = self._terminal
        # In raw mode Ctrl-Z did not reach the rest of the job, such as a script around Stockade.
        job = 0 if terminal and terminal.held else os.getpid()
        if terminal:
            terminal.release()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(job, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self._asked_to_stop = False
        self._follow_foreground()


def give_up_streams(terminal: Terminal | None) -> None:
    """When the command closes a pipe, the other end should see it closed."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        if not terminal or stream not in terminal.streams:
            os.dup2(null, stream)
    os.close(null)


def die_of_interrupt() -> None:
    """A shell leaves its loop or script only if it sees the command die of the signal."""
    if os.getsid(0) != os.getpid():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.killpg(0, signal.SIGINT)
