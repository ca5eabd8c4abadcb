"""Adds the log-ins that `stockade login` has kept to the policies of their agents."""

import os

from stockade.fs.links import present
from stockade.policy.model import Places, Policy
from stockade.state.folder import State


def add(policy: Policy, places: Places, state: State) -> Policy:
    """It comes before the managed locks, which then hold for a log-in as for any credential."""
    for agent in policy.agents:
        name = os.path.basename(agent.origin.source).removesuffix(".yaml")
        if present(state.join("logins", f"{name}.json")):
            from stockade.policy import logins

            recipe = logins.load(name, places.home, state)
            credentials = (*policy.gateway.credentials, recipe.stored())
            gateway = policy.gateway._replace(credentials=credentials)
            policy = policy._replace(gateway=gateway, deny=(*policy.deny, *recipe.deny))
    return policy
