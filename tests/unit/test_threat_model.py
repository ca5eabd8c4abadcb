"""The threat model's links lead to code and tests that exist."""

import ast
import re
from functools import cache

import pytest

from support import system

PAGE = system.REPOSITORY / "docs/threat-model.md"
LINK = re.compile(r"\[([^\]]+)\]\(([^)#]*)[^)]*\)")
TABLES = (
    "Prevented",
    "When a part fails",
    "Detected only",
    "What the host's git will run or believe",
)


def defined(node, prefix=""):
    """Functions by name, and methods as `Class.method`."""
    for child in node.body:
        if isinstance(child, ast.FunctionDef):
            yield prefix + child.name
        elif isinstance(child, ast.ClassDef):
            yield prefix + child.name
            yield from defined(child, f"{prefix}{child.name}.")


@cache
def names_in(path):
    return set(defined(ast.parse(path.read_text())))


def leads_somewhere(text, target):
    path = PAGE.parent / target
    if path.suffix != ".py" or not path.exists():
        return path.exists()
    return text.strip("`") in names_in(path)


def test_every_linked_file_function_and_test_exists():
    links = LINK.findall(PAGE.read_text())
    assert links
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize("heading", TABLES)
def test_every_promise_links_to_code_and_to_a_test(heading):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()[2:]
    assert rows
    for row in rows:
        files = [target for _, target in LINK.findall(row) if target.endswith(".py")]
        assert {file.startswith("../tests/") for file in files} == {True, False}, row
