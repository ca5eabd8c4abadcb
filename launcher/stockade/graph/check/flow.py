"""The Rule of Two over a whole graph: who has each property, how, and what would end it. Pure."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stockade.graph.check import sharing
from stockade.graph.check.document import Graph
from stockade.graph.check.properties import Property, Reason
from stockade.graph.check.sharing import Place, Reach

FLOWING = (Property.UNTRUSTED, Property.PRIVATE)
_NEAREST = 3  # steps at each end of a chain at which a fix is looked for
_FIXES = 4


class Exposure(NamedTuple):
    """What one agent's own plan comes to."""

    reasons: tuple[Reason, ...]
    reach: Reach


class Step(NamedTuple):
    """One way from an agent to another."""

    source: str
    target: str
    place: str  # empty for a hand-off


class Chain(NamedTuple):
    """How an agent comes to have a property."""

    start: str
    reason: Reason
    steps: tuple[Step, ...]


class _Cut(NamedTuple):
    """A change to one entry of the graph, tried out to see whether it would help."""

    kind: str = ""  # schema, writes, approve or own
    entry: str = ""


_NO_CUT = _Cut()


class Analysis:
    """Which agents have which properties, of their own or from others."""

    def __init__(self, graph: Graph, exposures: Mapping[str, Exposure]) -> None:
        self.graph = graph
        self._exposures = exposures
        self.places = sharing.places({name: each.reach for name, each in exposures.items()})
        self.entries = {name: agent.entry for name, agent in graph.agents.items()}
        self._needed_by: dict[str, list[str]] = {entry: [] for entry in self.entries.values()}
        self._writes: dict[str, list[Place]] = {name: [] for name in graph.agents}
        for agent in graph.agents.values():
            for name in agent.needs if not agent.approve else ():
                self._needed_by[name].append(agent.name)
        for place in self.places:
            for name in place.writers:
                self._writes[name].append(place)
        self._sources = {kind: [a for a in graph.agents if self.own(a, kind)] for kind in Property}
        self._spreads: dict[tuple[Property, _Cut], dict[str, Step | None]] = {}
        self.failing = [name for name in graph.agents if len(self.held(name)) == len(Property)]

    def own(self, agent: str, kind: Property) -> list[Reason]:
        return [reason for reason in self._exposures[agent].reasons if reason.property is kind]

    def held(self, agent: str) -> list[Property]:
        return [kind for kind in Property if agent in self._spread(kind)]

    def _spread(self, kind: Property, cut: _Cut = _NO_CUT) -> dict[str, Step | None]:
        """Each agent that has the property, with the last step of the shortest way to it."""
        if (kind, cut) not in self._spreads:
            entry = self.entries
            sources = [name for name in self._sources[kind] if cut != ("own", entry[name])]
            reached = self._spreads[kind, cut] = dict.fromkeys(sources)
            pending = deque(sources if kind in FLOWING else ())
            visited: set[str] = set()
            while pending:
                source = pending.popleft()
                for place, targets in self._ways_out(source, kind, cut, visited):
                    for target in targets:
                        if target not in reached and (place or cut != ("approve", entry[target])):
                            reached[target] = Step(source, target, place)
                            pending.append(target)
        return self._spreads[kind, cut]

    def _ways_out(
        self, agent: str, kind: Property, cut: _Cut, visited: set[str]
    ) -> Iterator[tuple[str, list[str] | tuple[str, ...]]]:
        entry = self.entries[agent]
        free_text = self.graph.agents[agent].free_text and cut != ("schema", entry)
        passes = free_text or kind is Property.PRIVATE  # even one bit can be a secret
        if passes and entry not in visited:  # no place has a name that an entry can have
            visited.add(entry)
            yield "", self._needed_by[entry]
        for place in self._writes[agent] if cut != ("writes", entry) else ():
            if place.name not in visited:
                visited.add(place.name)
                yield place.name, place.readers

    def chain(self, agent: str, kind: Property) -> Chain:
        steps = []
        while step := self._spread(kind)[agent]:
            steps.append(step)
            agent = step.source
        return Chain(agent, self.own(agent, kind)[0], tuple(reversed(steps)))

    def faults(self) -> list[list[str]]:
        """The failing agents, with those of an entry that fail for the same rules together."""
        found: dict[object, list[str]] = {}
        for name in self.failing:
            chains = [self.chain(name, kind) for kind in Property]
            # A rule of each repository's own stockade.yaml is the same fault, said many times.
            causes = [(self.entries[c.start], c.reason.origin.line) for c in chains]
            found.setdefault((self.entries[name], *causes), []).append(name)
        return list(found.values())

    def fixes(self, agent: str) -> list[str]:
        """Changes of which each alone clears the agent, those that give up least first."""
        working = (
            text
            for _, kind, cut, text in sorted(self._candidates(agent), key=lambda each: each[0])
            if agent not in self._spread(kind, cut)
        )
        found: dict[str, None] = {}
        for text in working:
            found[text] = None
            if len(found) == _FIXES:
                break
        return list(found)

    def _candidates(self, agent: str) -> Iterator[tuple[int, Property, _Cut, str]]:
        for kind in reversed(Property):
            start, _, steps = self.chain(agent, kind)
            remedies = dict.fromkeys(reason.remedy for reason in self.own(start, kind))
            start = self.entries[start]
            text = f"in {start}, {'; and '.join(remedies)}"
            cost = 2 + len(remedies) + (kind is not Property.ACTS)
            yield cost, kind, _Cut("own", start), text
            for source, target, place in (*reversed(steps[-_NEAREST:]), *steps[:_NEAREST]):
                why = self.graph.agents[source].free_text
                source, target = self.entries[source], self.entries[target]
                if place:
                    text = f"let no other agent read what {source} writes, such as {place}"
                    yield 1, kind, _Cut("writes", source), text
                    continue
                if kind is Property.UNTRUSTED:
                    text = f"give {source} an output schema without free text: {why}"
                    yield 0, kind, _Cut("schema", source), text
                yield 2, kind, _Cut("approve", target), f"in {target}, set 'approve: true'"
