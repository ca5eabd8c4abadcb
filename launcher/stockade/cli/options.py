"""The options that several commands share, for click."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from stockade.cli import flags
from stockade.cli.loading import load, open_state

__all__ = ["adding", "json_option", "load", "open_state", "policy_options", "workspace_option"]

F = TypeVar("F", bound=Callable[..., Any])


def adding(options: Sequence[flags.Option]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = click.option(
                *option.names.split(),
                metavar=option.metavar,
                is_flag=None if option.metavar else True,
                multiple=option.multiple,
                help=option.help,
            )(function)
        return function

    return decorate


policy_options = adding(flags.POLICY)
workspace_option = adding([flags.WORKSPACE])
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
