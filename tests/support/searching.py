"""Looks for secrets in all that a live sandbox has: its memory, variables, files and output."""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import suppress

from support import helpers, system
from support.box import STOCKADE

# Ends a script for `search`, while its processes still hold what they have seen.
HOLD = "print('done', flush=True); input()"


def _inside(launcher):
    """The sandbox's processes, each with its variables."""
    ours, found = os.readlink("/proc/self/ns/pid"), {}
    # The watcher counts them with a fork of its own, which visits their pid namespace.
    [keeper] = helpers.named(launcher.pid, "keeper")
    for pid in system.descendants(keeper):
        with suppress(*system.GONE):
            if os.readlink(f"/proc/{pid}/ns/pid") != ours:
                with open(f"/proc/{pid}/environ", "rb") as file:
                    found[pid] = file.read()
    return found


def _memory(pid):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", maps.read()):
            for at in range(int(start, 16), int(end, 16), 1 << 24):
                with suppress(OSError, OverflowError):
                    yield os.pread(memory.fileno(), min(int(end, 16) - at, (1 << 24) + 4096), at)


def _files(root, box):
    for top in (box.project, box.home, "/tmp", "/run"):
        for folder, _, names in os.walk(f"{root}{top}"):
            for path in (f"{folder}/{name}" for name in names):
                if not os.path.islink(path) and os.path.isfile(path):
                    with suppress(FileNotFoundError), open(path, "rb") as file:
                        yield file.read(1 << 22)


def found(box, launcher, texts):
    """Those of the texts that the sandbox holds. Pass a placeholder too, to see that it looks."""
    inside = _inside(launcher)
    seen = set()

    def look(parts):
        for data in parts:
            seen.update(text for text in texts if text.encode() in data)

    for pid in inside:
        with suppress(*system.GONE):
            look(_memory(pid))
    look(_files(f"/proc/{next(iter(inside))}/root", box))  # parents come first
    return seen


def search(box, launcher, secrets, control):
    """The lines that it prints before `done`. `secrets` is asked then, and none may be found.

    The variable `control` of the command's must be found, in its memory.
    """
    lines = []
    while (line := launcher.stdout.readline()) != "done\n":
        assert line, (lines, launcher.communicate())
        lines.append(line.rstrip("\n"))
    variables = b"\0".join(_inside(launcher).values())
    placeholder = re.search(rf"\b{control}=([^\0]+)", variables.decode(errors="replace"))[1]
    assert found(box, launcher, [*secrets(), placeholder]) == {placeholder}
    said = "".join((*lines, *launcher.communicate("\n")))
    said += "".join(path.read_text() for path in box.state.glob("runs/*/audit.jsonl"))
    assert not [secret for secret in secrets() if secret in said]
    assert launcher.returncode == 0, said
    return lines


def python(box, source, *flags, **options):
    """Starts the tests' own Python inside, which has the real clients."""
    argv = (sys.executable, "-u", "-c", f"{textwrap.dedent(source)}\n{HOLD}")
    return box.start(STOCKADE, "run", *flags, *argv, stdin=subprocess.PIPE, **options)
