"""What a plan needs to know of this machine, beside what is on its disk."""

import os
from collections.abc import Mapping

from stockade.host import locations
from stockade.host.state import open_state
from stockade.policy.model import Places
from stockade.state.folder import State
from stockade.typed import NamedTuple

__all__ = ["HostFacts", "gather", "open_state"]


class HostFacts(NamedTuple):
    """The user's folders, Stockade's state, and the launcher's own variables and user."""

    places: Places
    state: State
    environ: Mapping[str, str]
    uid: int


def gather(workspace: str | None) -> HostFacts:
    """Without a workspace, that is the current folder's repository."""
    return HostFacts(locations.locate(workspace), open_state(), os.environ, os.getuid())
