"""How long `graph check` takes for 200 agents."""

import json
import statistics
import time

AGENTS = 200


def write_graph(box, *, passing):
    """Readers of the web and writers of the workspace. Each writer needs up to ten agents."""
    box.write("result.json", json.dumps({"type": "boolean" if passing else "string"}))
    lines = ["agents:"]
    for number in range(AGENTS // 2):
        profile = f"{{workspace: none, network: {{allow: [site{number}.test]}}}}"
        recent = range(max(0, number - 4), number + 1)
        needs = [*(f"read{n}" for n in recent), *(f"write{n}" for n in recent[:-1])]
        lines.append(f"  read{number}: {{run: [sh], profile: {profile}, output: result.json}}")
        lines.append(f"  write{number}: {{run: [sh], needs: [{', '.join(needs)}]}}")
    return box.write("graph.yaml", "\n".join(lines))


def check_seconds(box, *, passing):
    graph = write_graph(box, passing=passing)
    began = time.perf_counter()
    done = box.stockade("graph", "check", graph)
    assert done.returncode == (0 if passing else 1), done.stderr
    return time.perf_counter() - began


def report(box):
    for outcome, passing in (("passes", True), ("fails", False)):
        median = statistics.median(check_seconds(box, passing=passing) for _ in range(3))
        title = f"graph check, {AGENTS} agents, {outcome}"
        print(f"{title:36}{'ms':6}{median * 1000:11.0f}", flush=True)
