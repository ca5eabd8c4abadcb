"""Further commands in a sandbox that is already there."""

import json
import statistics
import sys

from bench.local import start_up
from support.box import STOCKADE, ok

_TURNS = """if True:
    import json, subprocess, sys, time, stockade
    options, rounds = json.loads(sys.argv[1]), []
    with stockade.Sandbox().start() as box:
        for _ in range(31):
            rounds.append([])
            for run in (box.run, subprocess.run):
                began = time.perf_counter()
                for _ in range(50):
                    run(["true"], check=True, **options)
                rounds[-1].append((time.perf_counter() - began) * 20)
    print(json.dumps(rounds[1:]))
"""


def row(title, peer, rounds):
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    low, middle, high = statistics.quantiles([a / b for a, b in rounds], method="inclusive")
    figures = f"{ours:8.2f} ms against {theirs:7.2f}{middle:8.3f} to {peer}"
    print(f"{title:42}{figures}, quartiles {low:.3f} to {high:.3f}", flush=True)


def report(box):
    box.repository()
    for title, options in (("output captured", {"capture_output": True}), ("output inherited", {})):
        rounds = json.loads(ok(box.host(sys.executable, "-c", _TURNS, json.dumps(options))))
        row(f"started sandbox, {title}", "subprocess.run", rounds)
    box.detach()
    prefixes = (STOCKADE, "exec", "work"), (STOCKADE, "run")
    rounds = [[start_up(box, prefix, None) for prefix in prefixes] for _ in range(31)]
    row("stockade exec", "stockade run", rounds[1:])
    box.close()
