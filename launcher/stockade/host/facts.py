"""What a plan needs to know of this machine, beside what is on its disk."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from stockade.fs.paths import xdg_folder
from stockade.host import locations
from stockade.messages import say
from stockade.policy.model import Places
from stockade.state.folder import State


class HostFacts(NamedTuple):
    """The user's folders, Stockade's state, and the launcher's own variables and user."""

    places: Places
    state: State
    environ: Mapping[str, str]
    uid: int


def open_state() -> State:
    return State(xdg_folder("XDG_STATE_HOME", ".local/state", locations.real_home()), say)


def gather(workspace: str | None) -> HostFacts:
    """Without a workspace, that is the current folder's repository."""
    return HostFacts(locations.locate(workspace), open_state(), os.environ, os.getuid())
