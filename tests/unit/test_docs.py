"""The manual's links lead somewhere, its commands parse, and its messages are the program's."""

import ast
import re
import shlex
from functools import cache

import pytest

from support import system
from support.usage import parse

TOP = system.REPOSITORY
PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted(TOP.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = [(p, a) for p, a in links(page) if not p.exists() or (a and a not in anchors(p))]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def test_every_command_that_is_shown_parses():
    text = "".join(page.read_text() for page in PAGES)
    lines = re.findall(r"(?m)^\$ (?:\w+=\S+ )*stockade (.*)", text)
    assert len(lines) > 50
    for line in lines:
        reader = shlex.shlex(line, posix=True, punctuation_chars="|;>")
        reader.whitespace_split = True
        words = [*reader, ";"]
        parse(words[: min(words.index(end) for end in "|;>" if end in words)])


@cache
def texts():
    """Each module's strings, without its docstrings."""
    found = []
    for path in TOP.glob("launcher/stockade/**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        documents = {node.value for node in nodes if isinstance(node, ast.Expr)}
        strings = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in documents)
        found.append("\n".join(each for each in strings if isinstance(each, str)))
    return found


def is_said(message):
    """A word in capitals stands for any text. The rest must be in one module."""
    pieces = [piece.strip(" ':?") for piece in re.split(r"\b[A-Z]{3,}\b", message)]
    return any(all(piece in text for piece in pieces) for text in texts())


def test_each_message_of_the_troubleshooting_page_is_in_the_source():
    ours = (TOP / "docs/troubleshooting.md").read_text().partition("## The run does not start")[2]
    messages = re.findall(r"(?m)^\| `([^`]+)` \|", ours)
    assert len(messages) > 40
    assert [message for message in messages if not is_said(message)] == []
    assert not is_said("FILE was never trusted")
