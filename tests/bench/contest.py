"""Contestants take turns, so that a noisy machine slows them alike."""

import json
import random
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from support import system
from support.box import STOCKADE, Box

SRT = system.TOOLS / "node/node_modules/.bin/srt"
NAMES = ("stockade", "srt", "firejail", "bubblewrap", "none")
HEADING = " " * 42 + "".join(f"{name:>11}" for name in (*NAMES, "ratio"))


class Measure(NamedTuple):
    title: str
    unit: str
    box: Box
    take: Callable  # given the box, the words before a command, and the contestant's name
    rounds: int
    among: tuple = NAMES
    against: str = "srt"
    added: bool = False  # the ratio is of what each adds to the figure with no sandbox


def prefixes(box):
    """firejail and bubblewrap cannot filter by host, so they get the whole network."""
    settings = {
        "network": {"allowedDomains": ["api.test"], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    box.env["PATH"] = f"/usr/bin:/bin:{Path(shutil.which('node')).parent}"
    mounts = ("--ro-bind", "/", "/", "--bind", box.base, box.base, "--tmpfs", "/tmp")
    fresh = ("--dev", "/dev", "--proc", "/proc")
    return {
        "stockade": (STOCKADE, "run", "--allow-host", "api.test", "--"),
        "srt": (SRT, "-s", box.write(box.outside / "srt.json", json.dumps(settings)), "--"),
        "firejail": ("firejail", "--quiet", "--"),
        "bubblewrap": ("bwrap", "--unshare-all", "--share-net", *mounts, *fresh, "--"),
        "none": (),
    }


def compare(measure):
    """The ratio is the median of each round's own, which a slow minute does not move."""
    words, order = prefixes(measure.box), list(measure.among)
    rounds, choose = [], random.Random(1)
    for _ in range(measure.rounds + 1):
        rounds.append({name: measure.take(measure.box, words[name], name) for name in order})
        choose.shuffle(order)  # or each would always follow the same other
    measure.box.end_started()
    del rounds[0]  # it filled the caches
    figures = [
        f"{statistics.median(each[name] for each in rounds):.0f}" if name in order else "-"
        for name in NAMES
    ]
    bases = [each["none"] if measure.added else 0 for each in rounds]
    ratios = [
        (each["stockade"] - base) / (each[measure.against] - base)
        for each, base in zip(rounds, bases, strict=True)
    ]
    low, middle, high = (
        statistics.quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3
    )
    row = "".join(f"{figure:>11}" for figure in figures)
    ratio = f"{middle:11.3f} to {measure.against}, quartiles {low:.3f} to {high:.3f}"
    print(f"{measure.title:36}{measure.unit:6}{row}{ratio}", flush=True)
