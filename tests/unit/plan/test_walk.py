import os
from pathlib import Path

from stockade.host.facts import HostFacts
from stockade.plan.build import build


def test_more_patterns_read_no_more_folders(load, places, state, monkeypatch):
    for number in range(60):
        Path(places.workspace, f"{number % 6}/{number}").mkdir(parents=True)
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: read.append(path) or scandir(path))

    def reads(count):
        read.clear()
        patterns = [f"**/*.type{number}" for number in range(count)]
        build(load(f"filesystem: {{deny: {patterns}}}"), HostFacts(places, state, {}, 1000))
        return [path for path in read if str(path).startswith(places.workspace)]

    assert len(reads(1)) == len(reads(15)) == 67
