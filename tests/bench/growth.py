"""A start with a long past behind it, beside one with none."""

import json
import shutil

from bench.local import start_up
from bench.started import row
from support import system
from support.box import STOCKADE, USER, Box, ok

MANY = 10_000


def _old_runs(box):
    [folder] = box.state.glob("runs/*")
    for number in range(MANY):
        shutil.copytree(folder, folder.with_name(f"20200101-000000-{number:06x}"))
    system.run("chown", "-R", f"{box.uid}:{box.uid}", box.state)


def _places(box):
    with open(box.state / "writable.jsonl", "a") as file:
        file.writelines(f"\n{json.dumps(f'{box.home}/work/project{n}')}" for n in range(MANY))


def _commits(box):
    commit = "commit refs/heads/main\ncommitter A <a@example.test> 1 +0000\ndata 0\n{}"
    change = "M 644 inline file\ndata 6\n{:05}\n"
    parents = ("from main^0\n", *[""] * (MANY - 1))
    stream = "".join(commit.format(parent + change.format(n)) for n, parent in enumerate(parents))
    box.git("fast-import", input=stream)
    box.git("reset", "--hard")


def _live_runs(box):
    for number in range(4):
        box.detach(name=f"other{number}", cwd=box.mkdir(box.base / f"other{number}"))


def report():
    for title, age, flags in (
        (f"{MANY:,} old runs", _old_runs, ((), ("--name", "work"), ("--review",))),
        (f"{MANY:,} places written", _places, [()]),
        (f"{MANY:,} commits", _commits, [()]),
        ("4 live runs", _live_runs, [()]),
    ):
        boxes = Box(USER), Box(USER)
        for box in boxes:
            box.repository({".mcp.json": "{}", ".claude/settings.json": "{}"})
            ok(box.run("true"))
        age(boxes[0])
        for each in flags:
            prefix = (STOCKADE, "run", "--allow-host", "api.test", *each, "--")
            rounds = [[start_up(box, prefix, None) for box in boxes] for _ in range(22)]
            row(" ".join((f"start-up, {title}", *each[:1])), "a fresh one", rounds[1:])
        for box in boxes:
            box.close()
