"""`exec` and `stop`: what another terminal does to a live run."""

import os
import signal
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.linux import rpc
from stockade.run import jobs, starters
from stockade.run.relays import Relays
from stockade.run.starters import Command, LiveRun
from stockade.run.terminal import Terminal
from stockade.sandbox.handle import Order
from stockade.state import runs
from stockade.typed import NamedTuple

_OF_THE_TERMINAL = ("TERM", "COLORTERM")


class Ended(NamedTuple):
    """How a further command ended."""

    status: int
    interrupted: bool  # by Ctrl-C on a terminal


def execute(record: runs.Record, argv: Sequence[str]) -> Ended:
    """With this process's streams and signals."""
    with ExitStack() as stack:
        run = stack.enter_context(closing(LiveRun(record)))
        argv, terminal, variables = run.command_line(argv), None, {}
        if on_terminal := [stream for stream in range(3) if os.isatty(stream)]:
            terminal = Terminal(on_terminal, stack, run.call("terminal").descriptors)
            verdicts = run.call("variables", [n for n in _OF_THE_TERMINAL if n in os.environ])
            variables = {n: os.environ[n] for n, v in verdicts.result.items() if v[0] == "passed"}
        command = Command(run)
        control = jobs.JobControl(command, terminal, stack)
        relays = Relays([None if stream in on_terminal else stream for stream in range(3)])
        slave = terminal.slave if terminal else None
        streams = [slave if n in on_terminal else each for n, each in enumerate(relays.streams)]
        command.start(Order(argv, streams, variables, _folder(record), terminal=slave))
        relays.handed_over()
        relays.begin()
        jobs.give_up_streams(terminal)
        while (status := command.wait(0)) is None:
            control.attend(control.poll([command.descriptor]))
        for number in (signal.SIGINT, signal.SIGTERM):  # the reader of its output may never read
            signal.signal(number, signal.SIG_DFL)
        relays.finish()
    if command.lost:
        raise StockadeError(f"run {record.id} ended, and the command with it")
    return Ended(status, control.interrupted(status))


def _folder(record: runs.Record) -> str:
    with suppress(FileNotFoundError):
        if within(here := os.getcwd(), record.workspace):
            return here
    return ""


def stop(record: runs.Record) -> None:
    """Returns when the run has ended, and its files have been swept."""
    try:
        with starters.connect(record) as launcher:
            # One that Ctrl-Z has suspended could not answer.
            owner = launcher.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if pid := struct.unpack("3i", owner)[0]:
                os.kill(pid, signal.SIGCONT)
            rpc.ask(launcher, "stop")
    except TimeoutError as error:
        raise starters.unanswered(record, error) from None
    except (FileNotFoundError, ProcessLookupError, ConnectionError, ValueError):
        pass  # it is ending by itself
    record.wait()
