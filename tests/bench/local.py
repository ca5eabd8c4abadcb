"""What a sandbox costs apart from its network: starting, waiting, and work inside."""

import os
import subprocess
import time
from functools import cache

from bench.contest import Measure
from support import memory, system
from support.box import ok

SOURCES = 6
_CLAUDE = "@anthropic-ai/claude-code/bin/claude.exe"
_MAKEFILE = """\
objects := $(patsubst %.c,out/%.o,$(wildcard *.c))
out/library.so: $(objects) ; gcc -shared -o $@ $^
out/%.o: %.c ; gcc -O2 -fPIC -c -o $@ $<
"""
_SOURCE = """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int count{0}(char **lines, int size) {{
    int total = 0;
    for (int n = 0; n < size; n++) total += strlen(lines[n]) * {0} + printf("%s", lines[n]);
    return total;
}}
"""
_TESTS = """\
import json, pathlib, subprocess, tempfile, unittest

class Tests(unittest.TestCase):
    pass

def check(self):
    with tempfile.TemporaryDirectory(dir="out") as folder:
        for n in range(10):
            pathlib.Path(folder, f"{n}.json").write_text(json.dumps(list(range(2000))))
        listed = subprocess.check_output(["ls", folder], text=True).split()
        totals = {sum(json.loads(pathlib.Path(folder, name).read_text())) for name in listed}
    self.assertEqual(totals, {1999000})

for n in range(20):
    setattr(Tests, f"test_{n}", check)
unittest.main()
"""
_TIMED = """\
while read -r _; do
  rm -rf out; mkdir out; began=$(date +%s%N); "$@" >/dev/null 2>&1 || exit
  echo $((($(date +%s%N) - began) / 1000))
done
"""


def start_up(box, prefix, _, command=("true",), **options):
    began = time.perf_counter()
    ok(box.host(*prefix, *command, **options))
    return (time.perf_counter() - began) * 1000


@cache
def _large_tree(box):
    return box.tree("large", 20_000)


def in_large_tree(box, prefix, name):
    return start_up(box, prefix, name, cwd=_large_tree(box))


def writing_in_large_tree(box, prefix, name):
    return start_up(box, prefix, name, ("mktemp", "-p", "src"), cwd=_large_tree(box))


@cache
def _for_claude(box, lived_in):
    skills = {f".claude/skills/{n // 5}/{n}.md": os.urandom(10_000).hex() for n in range(300)}
    files = skills | {".mcp.json": "{}"} if lived_in else {}
    top = box.repository(files, cwd=box.base / f"for-claude-{lived_in}")
    if lived_in:
        box.write(top / ".env")
    link = box.link(
        box.outside / f"bin-{lived_in}/claude", system.TOOLS / "node/node_modules" / _CLAUDE
    )
    return top, link.parent


def claude_version(key, lived_in):
    """With a key, Stockade keeps it outside, and so makes a certificate authority. srt does not."""

    def measure(box, prefix, name):
        top, folder = _for_claude(box, lived_in)
        env = {"PATH": f"{folder}:{box.env['PATH']}", "ANTHROPIC_API_KEY": key}
        return start_up(box, prefix, name, ("claude", "--version"), cwd=top, env=env)

    return measure


def idle_memory(box, prefix, _):
    """After one request, so that each gateway has loaded what it needs."""
    script = box.write("idle.sh", "curl -s -o /dev/null api.test; echo ready; exec cat")
    run = box.start(*prefix, "sh", script, stdin=subprocess.PIPE)
    assert run.stdout.readline() == "ready\n", run.communicate()
    time.sleep(1)
    helpers = [pid for pid, (_, name) in system.descendants(run.pid).items() if name != "cat"]
    resident = memory.resident_together([run.pid, *helpers])
    run.communicate()
    return resident / 1e6


def project(box):
    top = box.mkdir(box.base / f"work-{os.urandom(3).hex()}")
    files = {f"part{n}.c": _SOURCE.format(n) for n in range(SOURCES)}
    box.repository(files | {"Makefile": _MAKEFILE, "tests.py": _TESTS, "timed.sh": _TIMED}, top)
    return top


def work(*command):
    """Each contestant starts once, and times the job inside. It takes many short turns to see
    a difference of one percent on a shared machine."""

    @cache
    def waiting(box, prefix):
        argv = (*prefix, "sh", "timed.sh", *command)
        return box.start(*argv, cwd=project(box), stdin=subprocess.PIPE)

    def measure(box, prefix, _):
        run = waiting(box, prefix)
        print(file=run.stdin, flush=True)
        return int(run.stdout.readline()) / 1000

    return measure


def measures(user, root):
    yield Measure("start-up", "ms", user, start_up, 31)
    yield Measure("start-up, as root", "ms", root, start_up, 21)
    yield Measure("start-up, large tree", "ms", user, in_large_tree, 15)
    yield Measure("start-up, large tree, one write", "ms", user, writing_in_large_tree, 15)
    for title, *how in (
        ("claude --version", None, False),
        ("claude --version, with a key", "made-up", False),
        ("claude --version, lived-in", None, True),
    ):
        among = ("stockade", "srt", "none")
        yield Measure(title, "ms", user, claude_version(*how), 21, among, added=True)
    sandboxes = ("stockade", "srt", "firejail", "bubblewrap")
    yield Measure("idle memory", "MB", user, idle_memory, 3, sandboxes)
    yield Measure("work, C build", "ms", user, work("make", "-j2"), 200, against="none")
    yield Measure("work, test suite", "ms", user, work("python3", "tests.py"), 200, against="none")
