"""`stockade allow`: adds a host or a port to a live run, and keeps it for later ones."""

import os
from collections.abc import Callable
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.gateway import PROXY_PORT, control
from stockade.host import locations, profiles, user_config
from stockade.messages import printable
from stockade.policy import layers, network
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_url
from stockade.policy.model import Origin
from stockade.state import runs
from stockade.state.folder import State


class Allowed(NamedTuple):
    """A new rule, the run that got it, and the file that keeps it."""

    rule: str
    run: str | None
    saved: str | None
    port: int | None  # this machine's, if one was published


class _Rule(NamedTuple):
    shown: str
    call: tuple[str | int, ...]  # for the gateway
    entry: str  # for a profile


def _read(key: str, text: str) -> _Rule:
    node = Node(text, Origin("stockade allow"), "HOST")
    if key == "publish":
        port = network.published(node, text)
        inside, rule = port.inside, _Rule(str(port), ("publish", *port), str(port))
    elif key == "forward":
        inside = network.forwarded(node, text)
        rule = _Rule(f"localhost:{inside}", ("allow", f"localhost:{inside}"), str(inside))
    elif text.strip().isdigit():
        hint = f"for a server inside: --publish {text}; for one on this machine: --forward {text}"
        raise node.error(f"'{text}' is a port, not a host", hint)
    else:
        url = split_url(text.strip())  # without a password that was pasted along
        entry = f"{url[0]}://{url[1]}{url[2].partition('?')[0]}" if url else text.strip()
        shown = str(host_rule(node, text, deny=False))
        return _Rule(shown, ("allow", text), entry.replace("${", "$${"))
    if inside == PROXY_PORT:  # saved, it would keep every later run from starting
        message = f"port {inside} is the proxy's inside the sandbox"
        raise node.error(message, "move the server to another port")
    return rule


def allow(
    key: str,
    text: str,
    workspace: str | None,
    name: str | None,
    keep: str | None,
    state: Callable[[], State],
) -> Allowed:
    """`key` is one of `network`'s, and `keep` is "user" or "project" for a rule that is saved.

    Saving needs neither a live run nor a state folder, unless a run is named.
    """
    rule, places = _read(key, text), locations.locate(workspace)
    run = saved = port = None
    try:
        run = runs.find(state(), places.workspace, name, live=True)
    except StockadeError:
        if name or not keep:
            raise
    if run:
        places = places._replace(workspace=run.workspace)
        answer = control.call(run.folder, str(rule.call[0]), *rule.call[1:])
        port = answer if key == "publish" else None
    if keep == "project":
        locations.refuse_home(places)
        title = f"# Your own rules for {printable(locations.project_key(places.workspace))}\n"
        user_config.save(saved := profiles.own_file(places), key, rule.entry, title)
    elif keep:
        user_config.save(saved := os.path.join(places.config, layers.USER_PROFILE), key, rule.entry)
    return Allowed(rule.shown, run.id if run else None, saved, port)
