"""A fleet of short agents, against the same commands under xargs, and against a tenth of it."""

import json
import statistics
import time

from support.box import STOCKADE, ok

AGENTS, JOBS, ROUNDS = 200, 4, 3


def _seconds(box, *argv, **options):
    """Each starts with no record of earlier runs."""
    ok(box.host("rm", "-rf", box.state / "runs"))
    began = time.perf_counter()
    ok(box.host(*argv, **options))
    return time.perf_counter() - began


def _graph(box, names):
    fleet = {"each": names, "in": "repos/{item}", "run": ["true"]}
    box.write("graph.yaml", json.dumps({"agents": {"fix": fleet}}))
    return _seconds(box, STOCKADE, "graph", "run", "--jobs", str(JOBS), "graph.yaml")


def _xargs(box, names):
    run = (STOCKADE, "run", "--home", "temporary", "-C", "repos/{}", "true")
    return _seconds(box, "xargs", "-P", str(JOBS), "-I{}", *run, input="\n".join(names))


def report(box):
    names = [f"repo{number}" for number in range(AGENTS)]
    for name in names:
        box.repository(cwd=f"repos/{name}")
    tenth = names[: AGENTS // 10]
    _xargs(box, tenth)  # it fills the caches
    rounds = [(_graph(box, names), _xargs(box, names), _graph(box, tenth)) for _ in range(ROUNDS)]
    whole = statistics.median(each[0] for each in rounds)
    for column, peer in ((1, f"xargs -P {JOBS}"), (2, f"{len(tenth)} agents")):
        theirs = statistics.median(each[column] for each in rounds)
        ratios = sorted(each[0] / each[column] for each in rounds)
        print(
            f"{f'graph run, {AGENTS} agents':36}{'ms':6}{whole * 1000:11.0f}"
            f"  ratio {statistics.median(ratios):.2f} to {peer} ({theirs * 1000:.0f} ms),"
            f" from {ratios[0]:.2f} to {ratios[-1]:.2f}",
            flush=True,
        )
