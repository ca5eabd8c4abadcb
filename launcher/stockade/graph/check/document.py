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
from stockade.policy.model import Origin, Setting
from stockade.state.folder import State, digest

MAX_AGENTS = 1000
MAX_RETRIES = 10
ITEM = "{item}"
SETUP = "'s setup"  # after an entry's name, which can have no such characters
KEYS = (
    *("profile", "run", "needs", "output", "approve", "untrusted"),
    *("each", "in", "setup", "retries", "always"),
)


class Setup(NamedTuple):
    """What runs before an agent, in the same home and workspace."""

    origin: Origin
    profiles: tuple[Node, ...]
    argv: tuple[str, ...]


class Agent(NamedTuple):
    """One entry of a graph's `agents`, or one of the agents that its `each` stands for."""

    name: str
    origin: Origin
    profiles: tuple[Node, ...]
    argv: tuple[str, ...]
    needs: dict[str, Origin]
    output: Schema | None
    approve: bool
    untrusted: Origin | None  # where it is marked so
    each: Node | None = None
    folder: Setting[str] | None = None  # `in`: as it was written, and once expanded a whole path
    retries: int = 0
    always: bool = False
    setup: Setup | None = None
    item: str | None = None
    among: int = 1  # how many agents its entry stands for

    @property
    def entry(self) -> str:
        """The name under `agents`. With an item, its own is `ENTRY[ITEM]`."""
        return self.name.partition("[")[0]

    @property
    def setup_name(self) -> str:
        return f"{self.entry}{SETUP}{self.name.removeprefix(self.entry)}"

    @property
    def free_text(self) -> str:
        """Why its result can carry a stranger's words. Empty if it cannot."""
        return self.output.gathered(self.among) if self.output else "it has no output schema"

    @property
    def task(self) -> str:
        """Changes when a result that it gave earlier would no longer be its result."""
        schema = self.output.digest if self.output else None
        later = [self.folder and self.folder.value, self.setup and self.setup.argv]
        return digest(json.dumps([self.argv, sorted(self.needs), schema, *filter(None, later)]))


class Graph(NamedTuple):
    """A graph file, validated."""

    path: str
    public: bool
    agents: dict[str, Agent]  # each after all that it needs

    def with_setups(self) -> "Graph":
        """For the check, to which a setup is one more agent that others could steer."""
        agents = {}
        for name, agent in self.agents.items():
            if agent.setup:
                own = Agent(agent.setup_name, *agent.setup, {}, None, False, None, item=agent.item)
                agents[own.name] = own
            agents[name] = agent
        return self._replace(agents=agents)

    def by_entry(self) -> dict[str, list[Agent]]:
        found: dict[str, list[Agent]] = {}
        for agent in self.agents.values():
            found.setdefault(agent.entry, []).append(agent)
        return found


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
    fields = node.fields(KEYS)

    def items(key: str) -> list[Node]:
        return fields[key].items() if key in fields else []

    def marked(key: str) -> Origin | None:
        return fields[key].origin if key in fields and values.boolean(fields[key]) else None

    folder = fields.get("in")
    if folder and ITEM in folder.text() and "each" not in fields:
        raise folder.error(f"{name} has no items to put in place of {ITEM}", "add each: [ITEM]")
    return Agent(
        name,
        node.origin,
        _profiles(fields),
        _command(name, node, fields, "each" in fields),
        {item.text(): item.origin for item in items("needs")},
        _schema(fields["output"], schemas) if "output" in fields else None,
        bool(marked("approve")),
        marked("untrusted"),
        fields.get("each"),
        Setting(folder.text(), folder.origin) if folder else None,
        _retries(fields["retries"]) if "retries" in fields else 0,
        bool(marked("always")),
        _setup(name, fields["setup"], "each" in fields) if "setup" in fields else None,
    )


def _setup(name: str, node: Node, has_items: bool) -> Setup:
    fields = node.fields(("profile", "run"))
    argv = _command(name + SETUP, node, fields, has_items)
    return Setup(node.origin, _profiles(fields), argv)


def _profiles(fields: dict[str, Node]) -> tuple[Node, ...]:
    found = tuple(fields["profile"].items()) if "profile" in fields else ()
    for node in found:
        # A denial that kept the braces would match nothing, and nobody would notice.
        if re.search(r"(?<!\$)\{item\}", repr(node.value)):
            hint = f"set in: FOLDER/{ITEM}; the profile's paths then start there"
            raise node.error(f"{ITEM} is not filled in inside a profile", hint)
    return found


def _command(name: str, node: Node, fields: dict[str, Node], has_items: bool) -> tuple[str, ...]:
    if not (words := fields["run"].items() if "run" in fields else []) or not words[0].text():
        raise node.error(f"{name} has nothing to run", "add run: [PROGRAM, ARGUMENT]")
    if isinstance(line := fields["run"].value, str) and len(line.split()) > 1:
        hint = 'write [PROGRAM, ARGUMENT], or [sh, -c, "LINE"] for a shell line'
        raise fields["run"].error("run is a list of words", hint)
    argv = tuple("" if word.value == "" else word.text() for word in words)
    for word in argv if has_items else ():
        if re.search(r"(?<!\$)\{item\}", word) and "STOCKADE_ITEM" not in word:
            hint = "read $STOCKADE_ITEM, so that no item can become an option or a command"
            raise fields["run"].error(f"{ITEM} is not filled in inside run", hint)
    return argv


def _retries(node: Node) -> int:
    if node.text() not in map(str, range(MAX_RETRIES + 1)):
        hint = f"write a whole number from 0 to {MAX_RETRIES}"
        raise node.error(f"'{node.value}' is not a number of retries", hint)
    return int(node.text())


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
