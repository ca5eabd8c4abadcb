"""Finds the user's state folder. `exec` needs no more than this to find a run."""

import os

from stockade.errors import StockadeError
from stockade.fs.paths import xdg_folder
from stockade.messages import say
from stockade.state.folder import State


def real_home() -> str:
    home = os.path.expanduser("~")
    if not os.path.isabs(home) or os.path.realpath(home) == "/":
        raise StockadeError(f"'{home}' cannot be the home directory", hint="set HOME to a folder")
    return os.path.realpath(home)


def open_state() -> State:
    return State(xdg_folder("XDG_STATE_HOME", ".local/state", real_home()), say)
