"""The command line. It parses and prints, and changes no state itself.

Every error of Stockade's own, a bug too, becomes status 125.
"""

import gc
import os
import signal
import sys

from stockade.cli import modules
from stockade.errors import EXIT_REFUSED, explained
from stockade.messages import say


def main() -> None:
    # A start makes little garbage, and an exit needs no shutdown of the interpreter.
    gc.set_threshold(100_000)
    modules.install()
    open_closed_streams()
    os._exit(_status(sys.argv[1:]))


def _dispatch(arguments: list[str]) -> int:
    if arguments[:1] == ["run"]:
        from stockade.cli import flags, running

        if given := flags.read_plain_run(arguments[1:]):
            return running.run(given)
    if arguments[:1] == ["exec"]:
        from stockade.cli import executing

        if plain := executing.read_plain(arguments[1:]):
            return executing.execute(*plain)
    from stockade.cli import app

    return app.dispatch(arguments)


def _status(arguments: list[str]) -> int:
    """The one place where an error becomes a message and a status."""
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        failure = explained(error)
        say(str(failure), *failure.hint.splitlines())
    return EXIT_REFUSED


def open_closed_streams() -> None:
    """Otherwise the next file that Stockade opens would become one of the command's streams."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, open(descriptor, "w" if descriptor else "r"))  # noqa: SIM115
    os.close(descriptor)
