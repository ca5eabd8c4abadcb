"""Loads a policy on this machine: the layers, with trust in the project's and the registries."""

import os
import re

from stockade.errors import StockadeError
from stockade.fs.links import present
from stockade.host import locations, trust
from stockade.policy import layers
from stockade.policy.document import Node, as_data
from stockade.policy.model import Places, Policy
from stockade.policy.sources import Sources
from stockade.state.folder import State, digest
from stockade.typed import Any


def own_file(places: Places) -> str:
    """The user's own profile for one project. A repository's worktrees share it."""
    key = locations.project_key(places.workspace)
    label = re.sub(r"[^A-Za-z0-9_-]", "_", os.path.basename(key))[:40]
    return os.path.join(places.config, layers.PROJECTS, f"{label}-{digest(key)[:24]}.yaml")


def load(request: layers.Request, places: Places, state: State, *, personal: bool = True) -> Policy:
    """Unless it is `personal`, an agent gets none of the user's hooks, servers or conversations."""

    def vet(files: dict[str, bytes]) -> None:
        if files:
            trust.require(state, places.workspace, _digests(files))
        elif not places.typed:
            trust.refuse_shadowing(state, places.workspace)

    def with_registries(policy: Policy) -> Policy:
        if not policy.registries:
            return policy
        from stockade.host import registry_rules

        return registry_rules.add(policy, places, state, ask=request.ask)

    own = own_file(places) if present(os.path.join(places.config, layers.PROJECTS)) else None
    policy, ceiling = layers.merge(request, places, state, vet, own)
    policy = with_registries(policy)
    if policy.agents:
        from stockade.host import logins
        from stockade.host.setup import reading

        policy = reading.add(policy, places, state, personal=personal)
        policy = logins.add(policy, places, state)
    if ceiling:
        from stockade.policy import managed

        policy = managed.enforce(policy, with_registries(ceiling), places)
    return policy


def check(document: Node, places: Places, state: State) -> None:
    layers.Layers(places, state).add_document(document)


def convert(file: str, places: Places, state: State) -> tuple[dict[str, Any], list[str]]:
    """Another tool's settings as a valid profile, with warnings about what differs."""
    from stockade.policy import importers

    with Sources(places, state).opened(os.path.abspath(file), None) as document:
        kind = importers.recognise(document)
    if not kind:
        raise StockadeError(
            f"{file} is neither Claude Code's settings nor srt's",
            hint="name a .json file that has sandbox, permissions, network or filesystem",
        )
    converted = importers.Converter(document, kind, places)
    check(converted.node(), places, state)
    return {"version": 1, **as_data(converted.node().value)}, converted.warnings


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {path: digest(content) for path, content in files.items()}
