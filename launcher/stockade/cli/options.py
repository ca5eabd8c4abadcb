"""The policy options, which are the same on every command that compiles a policy."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import click

from stockade.paths import xdg_folder
from stockade.policy import layers
from stockade.policy.layers import Flag, Request
from stockade.policy.model import Places, Policy
from stockade.state import State
from stockade.workspace import layout

F = TypeVar("F", bound=Callable[..., Any])

# Each flag sets one profile key.
_FLAGS = {
    "--read": (("filesystem", "read"), "PATH", "Grant reading."),
    "--write": (("filesystem", "write"), "PATH", "Grant reading and writing."),
    "--protect": (("filesystem", "protect"), "PATH", "Keep a path read-only."),
    "--deny": (("filesystem", "deny"), "PATH", "Hide a path."),
    "--allow-host": (("network", "allow"), "HOST", "Allow HOST[:PORT], *.DOMAIN or a range."),
    "--deny-host": (("network", "deny"), "HOST", "Refuse a host, whatever allows it."),
    "--forward": (("network", "forward"), "PORT", "Reach this machine's loopback PORT inside."),
    "--publish": (("network", "publish"), "PORT", "Reach the sandbox's PORT from this machine."),
    "--env": (("env",), "NAME[=VALUE]", "Pass or set a variable."),
    "--home": (("home",), "HOME", "project, temporary or shared:NAME."),
    "--seccomp": (("seccomp",), "POLICY", "default, strict, nested or a file."),
    "--timeout": (("limits", "time"), "TIME", "End the run after a time such as 90s or 2h."),
}

workspace_option = click.option(
    "-C", "--workspace", metavar="DIR", help="Use DIR as the workspace, and start there."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def policy_options(function: F) -> F:
    options = [
        click.option("-p", "--profile", metavar="NAME|FILE", multiple=True, help="Add a profile."),
        workspace_option,
        *(
            click.option(option, metavar=value, multiple=True, help=text)
            for option, (_, value, text) in _FLAGS.items()
        ),
        click.option("--review", is_flag=True, help="Hold every change back until it is applied."),
        click.option("--no-project-profile", is_flag=True, help="Leave out stockade.yaml."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def _flags(options: dict[str, Any]) -> Iterator[Flag]:
    if options["review"]:
        yield Flag("--review", ("workspace",), "review")
    for option, (keys, _, _) in _FLAGS.items():
        for value in options[option[2:].replace("-", "_")]:
            if option != "--env":
                yield Flag(option, keys, value)
            elif "=" in value:
                name, _, text = value.partition("=")
                yield Flag(option, (*keys, "set", name), text)
            else:
                yield Flag(option, (*keys, "pass"), value)


def open_state() -> State:
    home = layout.real_home()
    return State(xdg_folder("XDG_STATE_HOME", os.path.join(".local", "state"), home))


class Loaded(NamedTuple):
    policy: Policy
    places: Places
    state: State


def load(options: dict[str, Any], command: str = "") -> Loaded:
    places = layout.locate(options["workspace"])
    state = open_state()
    flags = list(_flags(options))
    request = Request(options["profile"], flags, not options["no_project_profile"], command)
    return Loaded(layers.load(request, places, state), places, state)
