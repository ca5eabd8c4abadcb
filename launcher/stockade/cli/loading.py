"""From parsed options to a policy."""

from stockade.cli import flags
from stockade.host import facts, profiles
from stockade.host.facts import HostFacts
from stockade.host.state import open_state
from stockade.policy import layers
from stockade.policy.model import Policy
from stockade.typed import Any

__all__ = ["load", "open_state"]


def load(given: dict[str, Any], command: str = "") -> tuple[Policy, HostFacts]:
    host, layer = facts.gather(given["workspace"]), list(flags.as_layer(given))
    request = layers.Request(given["profile"], layer, not given["no_project_profile"], command)
    return profiles.load(request, host.places, host.state), host
