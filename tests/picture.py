"""Types a few commands into a real shell, and prints what its terminal showed as an SVG."""

import re
import textwrap
from contextlib import closing
from html import escape

from support import system, world
from support.box import STOCKADE, USER, Box
from support.console import Console

LINES = (
    "stockade run cat ~/.ssh/id_ed25519           # your secrets are not there",
    "stockade run curl -sS https://example.com    # only hosts that you allow are reached",
    "stockade run --review ./agent                # and changes can wait for you",
    "stockade diff --stat",
)
AGENT = """
    sed -i s/41/42/ app.py && git commit -qam 'Fix the answer'
    echo 'export PATH=.:$PATH' > .envrc
"""
COLUMNS, CELL, ROW, MARGIN = 90, 8.4, 20, 18
STYLE = """
text { font: 14px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #c9d1d9; white-space: pre }
.typed { fill: #fff; font-weight: bold } .note { fill: #8b949e } .ours { fill: #e3b341 }
"""


def session():
    """Each line that was typed, with the lines that it printed."""
    with world.isolated(), closing(Box(USER)) as box:
        project = box.repository({"app.py": "answer = 41\n"}, cwd=box.home / "shop")
        box.script(project / "agent", AGENT)
        box.write(box.home / ".ssh/id_ed25519")
        box.link(box.base / "bin/stockade", STOCKADE)
        system.run("mount", "-t", "tmpfs", "-o", "mode=755", "picture", "/home")
        system.run("mkdir", "/home/me")
        system.run("mount", "--bind", box.home, "/home/me")
        env = {"HOME": "/home/me", "PATH": f"{box.base}/bin:/usr/bin", "GIT_PAGER": "cat"}
        shell = Console(box, "env", "-C", "/home/me/shop", "PS1=@ ", "sh", **env)
        shell.resize(24, COLUMNS)
        shell.expect("@ ")
        for line in LINES:
            shell.type(f"{line}\n")
            yield line, shell.expect(r"(?s)\n(.*?)@ $")[1].splitlines()
        shell.type("exit\n")


def rows():
    for line, printed in session():
        command, mark, note = line.partition("#")
        yield [("note", "$ "), ("typed", command), ("note", mark + note)]
        for each in printed:
            assert each.isprintable(), each
            for part in textwrap.wrap(each, COLUMNS, drop_whitespace=False):
                yield [("ours" if re.match("stockade: ", each) else "", part)]


def draw(rows):
    width, height = round(COLUMNS * CELL) + 2 * MARGIN, len(rows) * ROW + 2 * MARGIN
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">'
    yield f'<style>{STYLE}</style><rect width="100%" height="100%" rx="8" fill="#161b22"/>'
    for number, row in enumerate(rows):
        spans = "".join(f'<tspan class="{k}">{escape(text)}</tspan>' for k, text in row if text)
        top = MARGIN + 15 + number * ROW
        yield f'<text x="{MARGIN}" y="{top}" xml:space="preserve">{spans}</text>'
    yield "</svg>"


print(*draw(list(rows())), sep="\n")
