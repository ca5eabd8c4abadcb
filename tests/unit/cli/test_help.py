"""Every command is in the overview, and every example in a help text can be typed."""

import re
import shlex
from pathlib import Path

import click
import pytest

from stockade.cli import app, commands
from stockade.errors import StockadeError
from support.usage import parse


def contexts(context):
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from contexts(click.Context(group.get_command(context, name), context, name))


TOP = click.Context(app.stockade, info_name="stockade", terminal_width=80)
ALL = {context.command_path: context for context in contexts(TOP)}


def test_the_overview_has_each_command_once_on_one_whole_line():
    groups = TOP.get_help().partition("Show this message and exit.\n")[2]
    rows = [line for line in groups.splitlines() if line.startswith(" ")]
    files = {path.stem for path in Path(commands.__file__).parent.glob("[a-z]*.py")}
    assert sorted(row.split()[0] for row in rows) == sorted(files)
    assert not [row for row in rows if row.endswith("...")]


@pytest.mark.parametrize("path", ALL)
def test_each_help_has_examples_that_parse(path):
    examples = re.findall(r"(?m)^    (stockade .*)", ALL[path].get_help())
    assert examples
    for example in examples:
        assert example.startswith(path)
        parse(shlex.split(example)[1:])


def test_a_wrong_example_would_not_parse():
    with pytest.raises(click.UsageError):
        parse(["graph", "check", "--nope", "graph.yaml"])


@pytest.mark.parametrize("words", [[], ["apply"], ["graph", "run"]])
def test_help_is_also_a_word(words, capsys):
    assert app.dispatch(["help", *words]) == 0
    assert capsys.readouterr().out.startswith(" ".join(["Usage: stockade", *words, "[OPTIONS]"]))


def test_a_mistyped_command_gets_the_nearest():
    with pytest.raises(StockadeError, match="no command is named 'aply'") as caught:
        app.dispatch(["aply"])
    assert caught.value.hint == "did you mean 'apply'?"
