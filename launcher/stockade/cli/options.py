"""The options that several commands share, for click."""

from collections.abc import Callable, Sequence
from functools import partial

import click
from click.shell_completion import CompletionItem

from stockade.cli import flags
from stockade.cli.loading import load, open_state
from stockade.host import locations
from stockade.policy.layers import profile_folders
from stockade.policy.schema import ISOLATIONS
from stockade.policy.sources import SECCOMP, names_in
from stockade.typed import Any, TypeVar

__all__ = ["adding", "json_option", "load", "open_state", "policy_options", "workspace_option"]

F = TypeVar("F", bound=Callable[..., Any])


def _complete(option: flags.Option, _: object, __: object, typed: str) -> list[CompletionItem]:
    words = {
        "--isolation": list(ISOLATIONS),
        "--home": ["project", "temporary"],
        "--seccomp": list(names_in(SECCOMP)),
    }.get(option.names, [])
    if option.dest == "profile":
        words = [
            name for folder in profile_folders(locations.locate("/")) for name in names_in(folder)
        ]
    found = [CompletionItem(word) for word in sorted(set(words)) if word.startswith(typed)]
    takes_path = option.metavar in ("PATH", "DIR", "FILE", "NAME|FILE", "POLICY")
    return found or [CompletionItem(typed, type="file")] * takes_path


def adding(options: Sequence[flags.Option]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = click.option(
                *option.names.split(),
                metavar=option.metavar,
                is_flag=None if option.metavar else True,
                multiple=option.multiple,
                help=option.help,
                shell_complete=partial(_complete, option),
            )(function)
        return function

    return decorate


policy_options = adding(flags.POLICY)
workspace_option = adding([flags.WORKSPACE])
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
