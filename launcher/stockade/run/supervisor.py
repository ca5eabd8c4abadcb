"""Runs beside a released command: signals, job control, the time limit, and the helpers' lives."""

import os
import select
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from stockade.errors import EXIT_TIME_LIMIT, StockadeError
from stockade.gateway import EXIT_LOG_FULL, EXIT_NO_LOG
from stockade.linux import kernel
from stockade.linux.children import Child, wait_readable
from stockade.run.prompt import Prompt
from stockade.run.terminal import Terminal
from stockade.sandbox.interface import Checked, Running

# No back end reports that the command has stopped, so the supervisor has to look.
_LOOK_SECONDS = 0.05
# A terminal sends these to a whole job. The others go to the command, which may pass them on.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH, signal.SIGCONT)
_TO_COMMAND = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class Supervisor:
    """It is made before the release, so that no signal falls between the two."""

    def __init__(
        self, checked: Checked, terminal: Terminal | None, prompt: Prompt, stack: ExitStack
    ) -> None:
        self._prompt = prompt
        self._checked, self._pid, self._pidfd = checked, checked.pid, checked.pidfd
        self._terminal = terminal
        self._in_front = False  # the command's group has the private terminal
        self._asked_to_stop = False
        self.timed_out = False
        self.got_interrupt = False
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

    def wait(self, running: Running, helpers: Sequence[Child], limit: float | None) -> int:
        deadline = limit and time.monotonic() + limit
        watched = [self._signals, running.ended, *(h.pidfd for h in helpers)]
        while True:
            seconds = _LOOK_SECONDS if self._terminal or self._asked_to_stop else 3600
            if deadline:
                seconds = min(seconds, max(0, deadline - time.monotonic()))
            ready = self._poll(watched, seconds)
            if deadline and time.monotonic() >= deadline:
                self.timed_out, deadline = True, None  # the back end kills after the grace period
                self._prompt.dismiss()
                kernel.pidfd_send_signal(self._pidfd, signal.SIGTERM)
                self._signal_group(signal.SIGCONT)
            for helper in helpers:
                if helper.pidfd in ready:
                    raise _died(helper)
            if running.ended in ready:
                status = running.status()
                return EXIT_TIME_LIMIT if self.timed_out else status
            if (
                not self._prompt.attend(ready)
                and self._terminal
                and not self._terminal.relay(ready)
            ):
                kernel.pidfd_send_signal(self._pidfd, signal.SIGHUP)
            if self._signals in ready:
                for number in os.read(self._signals, 256):
                    self._forward(number)
            if self._terminal or self._asked_to_stop:
                self._follow_stop()
                self._follow_foreground()

    def _poll(self, watched: list[int], seconds: float) -> set[int]:
        poller = select.poll()
        interest = self._terminal.interest() if self._terminal and not self._prompt.open else {}
        watched = [*watched, *self._prompt.interest()]
        for descriptor, events in (dict.fromkeys(watched, select.POLLIN) | interest).items():
            poller.register(descriptor, events)
        return {descriptor for descriptor, _ in poller.poll(seconds * 1000)}

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if not wait_readable([self._pidfd], 0):  # its number is still its own
                os.killpg(self._pid, number)

    def _forward(self, number: int) -> None:
        terminal = self._terminal
        if number != signal.SIGWINCH:
            self._prompt.dismiss()  # a paused command could not act on it
        self.got_interrupt |= number == signal.SIGINT
        if number == signal.SIGTSTP:
            self._asked_to_stop = True
        if terminal and number == signal.SIGCONT and terminal.held and terminal.in_foreground():
            terminal.hold()  # after a SIGSTOP, the shell has put back its own modes
        if terminal and number == signal.SIGWINCH:
            terminal.resize()
            if self._in_front:
                return  # the pty tells its foreground job
        if number in _TO_GROUP:
            self._signal_group(number)
        else:
            kernel.pidfd_send_signal(self._pidfd, number)

    def _hand_over(self, terminal: Terminal) -> None:
        terminal.hold()
        if not self._in_front:
            self._checked.bring_to_foreground()
            self._in_front = True

    def _follow_foreground(self) -> None:
        """A shell does not tell a running job that `fg` has brought it back."""
        terminal = self._terminal
        if terminal and self._in_front and not terminal.held and terminal.in_foreground():
            terminal.hold()

    def _follow_stop(self) -> None:
        try:
            with open(f"/proc/{self._pid}/stat", "rb", buffering=0) as file:
                fields = file.read().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return
        if fields[0] != b"T":
            return
        # The last field is the stopping signal, on kernels that report it.
        by_itself = int(fields[49]) in (signal.SIGSTOP, signal.SIGTSTP)
        terminal = self._terminal
        if terminal and not (self._in_front or self._asked_to_stop or by_itself):
            self._hand_over(terminal)  # it was stopped for touching the terminal
        else:
            self._suspend()
        self._signal_group(signal.SIGCONT)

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


def _died(helper: Child) -> StockadeError:
    if helper.status() == EXIT_NO_LOG:
        return StockadeError(
            "the audit log cannot be written, so the run was stopped", hint="free some disk space"
        )
    if helper.status() == EXIT_LOG_FULL:
        return StockadeError(
            "the audit log reached its limit, so the run was stopped",
            hint="it may take limits.log, 1G by default, and at most half of the free disk space",
        )
    status = helper.status()
    words = helper.last_words() if status >= 0 else f"signal {-status} ended it"
    return StockadeError(f"{helper.name} died, so the run was stopped", hint=words)
