"""A run's own processes, as seen from outside."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from support import memory, system


class Usage(NamedTuple):
    megabytes: float
    descriptors: int
    threads: int
    processes: int


def outside(launcher):
    """The launcher, and those of its descendants that are not in the sandbox."""
    ours, found = os.readlink("/proc/self/ns/pid"), [launcher]
    for pid in system.descendants(launcher):
        with suppress(OSError):
            found += [pid] * (os.readlink(f"/proc/{pid}/ns/pid") == ours)
    return found


def named(launcher, job):
    """Those with that job. socat's own children carry one connection each, and are left out."""
    tree = system.descendants(launcher)
    name = {"gateway": "stockade-net", "keeper": "stockade-keep", "watcher": "stockade-watch"}.get(
        job, job
    )
    parents, names = {launcher}, {name}
    if job == "bwrap":  # the one that builds the sandbox, and its process inside
        parents = {pid for pid, (_, own) in tree.items() if own == "stockade-keep"}
        names.add("stockade-init")
        parents |= {pid for pid, (up, _) in tree.items() if up in parents}
    return [pid for pid, (up, own) in tree.items() if own in names and up in parents]


def usage(launcher):
    """Once connections that are closing have gone."""

    def sample():
        with suppress(FileNotFoundError, ProcessLookupError):
            pids = outside(launcher)
            counts = [sum(len(os.listdir(f"/proc/{p}/{d}")) for p in pids) for d in ("fd", "task")]
            return (*counts, len(pids))

    samples = []

    def settled():
        samples.append(sample())
        time.sleep(0.2)  # the gateway keeps an idle thread for half a second
        return len(samples) > 5 and all(samples[-5:]) and len(set(samples[-5:])) == 1

    system.until(settled)
    return Usage(round(memory.resident_together(outside(launcher)) / 1e6, 1), *samples[-1])
