"""`stockade allow`: adds a host or a port to a live run, and keeps it for later ones."""

import os
from collections.abc import Callable

from stockade.errors import StockadeError
from stockade.gateway import PROXY_PORT, control
from stockade.gateway.rules.decide import Judge
from stockade.host import locations, profiles, user_config
from stockade.messages import printable
from stockade.policy import layers, network
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_url
from stockade.policy.model import Origin, Policy
from stockade.state import runs
from stockade.state.folder import State
from stockade.typed import Any, NamedTuple


class Allowed(NamedTuple):
    """A new rule, the run that got it, and the file that keeps it."""

    rule: str
    run: str | None
    saved: str | None
    port: int | None  # this machine's, if one was published; of a range, the first
    ports: dict[int, int]  # all of this machine's, by the port inside


class _Rule(NamedTuple):
    shown: str
    calls: list[tuple[Any, ...]]  # for the gateway
    entry: str  # for a profile


def _read(key: str, text: str) -> _Rule:
    node = Node(text, Origin("stockade allow"), "HOST")
    if key == "publish":
        ports = network.published(node, text)
        shown = "".join(text.split()) if ports[1:] else str(ports[0])
        inside = [port.inside for port in ports]
        rule = _Rule(shown, [("publish", *port) for port in ports], shown)
    elif key == "forward":
        inside = [port := network.forwarded(node, text)]
        rule = _Rule(f"localhost:{port}", [("allow", f"localhost:{port}")], str(port))
    elif text.strip().isdigit():
        hint = f"for a server inside: --publish {text}; for one on this machine: --forward {text}"
        raise node.error(f"'{text}' is a port, not a host", hint)
    else:
        url = split_url(text.strip())  # without a password that was pasted along
        entry = f"{url[0]}://{url[1]}{url[2].partition('?')[0]}" if url else text.strip()
        shown = str(host_rule(node, text, deny=False))
        return _Rule(shown, [("allow", text)], entry.replace("${", "$${"))
    if PROXY_PORT in inside:  # saved, it would keep every later run from starting
        message = f"port {PROXY_PORT} is the proxy's inside the sandbox"
        raise node.error(message, "move the server to another port")
    return rule


def _refuse_if_overruled(key: str, rule: _Rule, managed: Policy) -> None:
    """Saved, such a rule would do nothing in any later run."""
    locked = "network.publish" if key == "publish" else "network.allow"
    if lock := managed.managed.locks.get(locked):
        hint = f"ask the administrator to add the {'host' if key == 'allow' else 'port'}"
        raise StockadeError(f"{lock} locks {locked}, so nothing was saved", hint=hint)
    if key != "publish":
        text = rule.calls[0][1]
        asked = host_rule(Node(text, Origin("stockade allow"), "HOST"), text, deny=False)
        if denial := Judge((), managed.deny, lambda _: False).denial_of_all(asked):
            message = f"{asked.host} is {denial.reason}, so nothing was saved"
            raise StockadeError(message, hint="only the administrator can change that")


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
    run = saved = None
    ports: dict[int, int] = {}
    if keep and (managed := layers.managed_alone(places)):
        _refuse_if_overruled(key, rule, managed)
    try:
        run = runs.find(state(), places.workspace, name, live=True)
    except StockadeError as error:
        if not (name or keep):
            error.hint += "\nto keep the rule for later runs here, add --project"
        if name or not keep:
            raise
    if run:
        places = places._replace(workspace=run.workspace)
        for call in rule.calls:
            try:
                answer = control.call(run.folder, *call)
            except StockadeError as error:
                if ports:
                    error.hint += f"\nthe range's first {len(ports)} are published"
                raise
            ports |= {call[-1]: answer} if key == "publish" else {}
    if keep == "project":
        locations.refuse_home(places)
        title = f"# Your own rules for {printable(locations.project_key(places.workspace))}\n"
        user_config.save(saved := profiles.own_file(places), key, rule.entry, title)
    elif keep:
        user_config.save(saved := os.path.join(places.config, layers.USER_PROFILE), key, rule.entry)
    return Allowed(
        rule.shown, run.id if run else None, saved, next(iter(ports.values()), None), ports
    )
