import random

import click

from stockade.cli import flags
from stockade.cli.commands import run


def test_the_quick_reading_agrees_with_clicks():
    names = [name for option in flags.RUN for name in option.names.split()]
    words = [*names, "--", "-", "", "x", "y", "--read=x", "-qc", "--nope", "a=b"]
    choose, read = random.Random(1), 0
    for _ in range(5000):
        arguments = choose.choices(words, k=choose.randrange(7))
        if given := flags.read_plain_run(arguments):
            parent = click.Context(click.Group())
            assert given == run.command.make_context("run", arguments, parent).params
            read += 1
    assert read > 500
