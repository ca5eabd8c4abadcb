"""From parsed options to a policy."""

import os
from typing import Any, NamedTuple

from stockade.cli import flags
from stockade.fs.paths import xdg_folder
from stockade.host import locations, profiles
from stockade.policy import layers
from stockade.policy.model import Places, Policy
from stockade.state.folder import State


class Loaded(NamedTuple):
    policy: Policy
    places: Places
    state: State


def open_state() -> State:
    return State(
        xdg_folder("XDG_STATE_HOME", os.path.join(".local", "state"), locations.real_home())
    )


def load(given: dict[str, Any], command: str = "") -> Loaded:
    places, state = locations.locate(given["workspace"]), open_state()
    layer = list(flags.as_layer(given))
    request = layers.Request(given["profile"], layer, not given["no_project_profile"], command)
    return Loaded(profiles.load(request, places, state), places, state)
