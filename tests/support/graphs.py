"""Graphs of shell scripts."""

import json

ALONE = {"workspace": "none"}


def agent(script, **keys):
    return {"run": ["sh", "-c", script], "profile": ALONE, **keys}


def gives(value):
    return f"echo '{json.dumps(value)}' > $STOCKADE_OUTPUT"


def write_graph(box, **agents):
    box.write("flag.json", '{"type": "boolean"}')
    return box.write("graph.yaml", json.dumps({"agents": agents}, indent=1))


def run_graph(box, *flags, status=0):
    """What became of each agent."""
    done = box.stockade("graph", "run", "--json", "graph.yaml", *flags)
    assert done.returncode == status, done.stdout + done.stderr
    return {each["name"]: each for each in json.loads(done.stdout)["agents"]}


def states(agents):
    return {name: each["state"] for name, each in agents.items()}
