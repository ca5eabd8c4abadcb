"""The command line: parsing and printing only."""

import gc
import os
import sys


def main() -> None:
    # A start makes no garbage worth collecting, and an exit needs no interpreter shutdown.
    gc.disable()
    _open_closed_streams()
    from stockade.cli.app import dispatch

    gc.freeze()
    gc.enable()
    os._exit(dispatch(sys.argv[1:]))


def _open_closed_streams() -> None:
    """Otherwise the next file that Stockade opens would become one of the command's streams."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, open(descriptor, "w" if descriptor else "r"))  # noqa: SIM115
    os.close(descriptor)
