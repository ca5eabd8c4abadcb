"""The graph file and the schemas that it names, each read once."""

import graphlib
import json
import os
import re
from typing import NamedTuple

from stockade.errors import StockadeError, nearest
from stockade.fs.files import read_regular
from stockade.graph.check.schema import Schema
from stockade.policy import document, values
from stockade.policy.document import Node
from stockade.policy.model import Origin
from stockade.state.folder import State, digest

MAX_AGENTS = 1000
_KEYS = ("profile", "run", "needs", "output", "approve", "untrusted")


class Agent(NamedTuple):
    """One entry of a graph's `agents`."""

    name: str
    origin: Origin
    profiles: tuple[Node, ...]
    argv: tuple[str, ...]
    needs: dict[str, Origin]
    output: Schema | None
    approve: bool
    untrusted: Origin | None  # where it is marked so

    @property
    def free_text(self) -> str:
        """Why its result can carry a stranger's words. Empty if it cannot."""
        return self.output.free_text if self.output else "it has no output schema"

    @property
    def task(self) -> str:
        """Changes when a result that it gave earlier would no longer be its result."""
        schema = self.output.digest if self.output else None
        return digest(json.dumps([self.argv, sorted(self.needs), schema]))


class Graph(NamedTuple):
    """A graph file, validated."""

    path: str
    public: bool
    agents: dict[str, Agent]  # each after all that it needs


def load(path: str, state: State) -> Graph:
    path = os.path.abspath(path)
    data = _read(path, None)
    if not re.search(rb"(?m)^[^\S\n]*+[^\s#]", data):
        raise StockadeError("the file is empty", where=Origin(path, 1), hint="add 'agents:'")
    root = document.parse(data, path, state)
    if not isinstance(root.value, dict):
        raise root.error("a graph must be a mapping", "start with 'version: 1' and 'agents:'")
    fields = root.fields(("version", "public", "agents"))
    if (version := fields.get("version")) and version.text() not in ("1", "1.0"):
        hint = "write 'version: 1', or upgrade Stockade"
        raise version.error(f"this Stockade reads graph version 1, not {version.value}", hint)
    listed = fields["agents"].fields() if "agents" in fields else {}
    if not 0 < len(listed) <= MAX_AGENTS:
        hint = "under 'agents:', write entries such as 'review: {run: [./review]}'"
        raise fields.get("agents", root).error(f"a graph has 1 to {MAX_AGENTS} agents", hint)
    schemas: dict[str, Schema] = {}
    agents = {name: _agent(name, node, schemas) for name, node in listed.items()}
    return Graph(path, "public" in fields and values.boolean(fields["public"]), _ordered(agents))


def _read(path: str, where: Origin | None) -> bytes:
    try:
        return read_regular(path, document.MAX_BYTES)
    except OSError as error:
        hint = "correct the path" + ", which starts at the graph file's folder" * bool(where)
        message = f"cannot read {path}: {error.strerror}"
        raise StockadeError(message, where=where, hint=hint) from None


def _agent(name: str, node: Node, schemas: dict[str, Schema]) -> Agent:
    if not values.NAME.fullmatch(name):
        hint = "use up to 64 letters, digits, '.', '_' and '-': it names the result's file"
        raise node.error(f"'{name}' cannot name an agent", hint)
    fields = node.fields(_KEYS)

    def items(key: str) -> list[Node]:
        return fields[key].items() if key in fields else []

    def marked(key: str) -> Origin | None:
        return fields[key].origin if key in fields and values.boolean(fields[key]) else None

    if not (words := items("run")) or not words[0].text():
        raise node.error(f"{name} has nothing to run", "add run: [PROGRAM, ARGUMENT]")
    if isinstance(line := fields["run"].value, str) and len(line.split()) > 1:
        hint = 'write [PROGRAM, ARGUMENT], or [sh, -c, "LINE"] for a shell line'
        raise fields["run"].error("run is a list of words", hint)
    return Agent(
        name,
        node.origin,
        tuple(items("profile")),
        tuple("" if word.value == "" else word.text() for word in words),
        {item.text(): item.origin for item in items("needs")},
        _schema(fields["output"], schemas) if "output" in fields else None,
        bool(marked("approve")),
        marked("untrusted"),
    )


def _schema(node: Node, known: dict[str, Schema]) -> Schema:
    if isinstance(node.value, dict):
        raise node.error("output names a file", "save the schema as JSON, and give its path")
    path = os.path.abspath(os.path.join(os.path.dirname(node.origin.source), node.text()))
    if path not in known:
        known[path] = Schema(path, _read(path, node.origin))
    return known[path]


def _ordered(agents: dict[str, Agent]) -> dict[str, Agent]:
    for agent in agents.values():
        for name, origin in agent.needs.items():
            if name not in agents:
                hint = nearest(name, agents)
                raise StockadeError(f"no agent is named '{name}'", where=origin, hint=hint)
    sorter = graphlib.TopologicalSorter({name: agent.needs for name, agent in agents.items()})
    try:
        return {name: agents[name] for name in sorter.static_order()}
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise StockadeError(
            f"a cycle: {' needs '.join(cycle)}",
            where=agents[cycle[0]].needs[cycle[1]],
            hint="remove one of these entries",
        ) from None
