"""From parsed options to a policy."""

from typing import Any

from stockade.cli import closing, flags
from stockade.host import facts, profiles
from stockade.host.facts import HostFacts, open_state
from stockade.messages import say
from stockade.policy import layers
from stockade.policy.model import Policy
from stockade.run import session
from stockade.state import audit
from stockade.state.folder import State

__all__ = ["load", "open_state", "recover"]


def recover(state: State) -> None:
    """Finish the runs that a crash left unswept, and say what that found."""
    for crashed in session.recover(state):
        closing.about_files(crashed, audit.incidents(crashed.log_path), say)


def load(given: dict[str, Any], command: str = "") -> tuple[Policy, HostFacts]:
    host, layer = facts.gather(given["workspace"]), list(flags.as_layer(given))
    request = layers.Request(given["profile"], layer, not given["no_project_profile"], command)
    return profiles.load(request, host.places, host.state), host
