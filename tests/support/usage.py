"""Reads a command line as `stockade` would, and runs nothing."""

from contextlib import suppress

import click

from stockade.cli import app


def parse(words):
    command, parent = app.stockade, None
    while isinstance(command, click.Group) and not words[0].startswith("-"):
        parent = click.Context(command, parent)
        _, command, words = command.resolve_command(parent, words)
    with suppress(click.exceptions.Exit):
        command.make_context("stockade", words, parent)
