"""A run's own processes, as seen from outside."""

import os
import time
from contextlib import closing, suppress
from typing import NamedTuple

from stockade.linux import inotify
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


def settle(launcher):
    """Wait until the watcher has dealt with all that came before, and has sampled the sandbox.

    Evidence about a file of the host's needs a sample from before it was made.
    """
    time.sleep(0.3)  # some of its duties begin only when the run is a quarter of a second old
    tree = system.descendants(launcher)
    init = next(pid for pid, (_, name) in tree.items() if name == "stockade-init")
    # Each round opens this once or twice. Held open here, it keeps its inode for the watch.
    path = f"/proc/{init}/root/proc/1/task/1/schedstat"
    with open(path), closing(inotify.Inotify()) as opens:
        opens.watch(path, inotify.OPEN)
        for _ in range(3):
            system.until(lambda: list(opens.read()))


def settle_asleep(launcher):
    """As `settle`, once every process inside has gone to sleep."""
    [keeper] = named(launcher, "keeper")
    system.until(lambda: all(map(system.asleep, system.descendants(keeper))))
    settle(launcher)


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
