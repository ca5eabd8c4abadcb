"""An analysis as plain data, as lines for people, and as a Mermaid diagram."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from stockade.graph.check.document import SETUP
from stockade.graph.check.flow import Analysis, Chain
from stockade.graph.check.properties import Property
from stockade.graph.check.sharing import Place
from stockade.messages import printable


def _chain(chain: Chain) -> dict[str, Any]:
    return {
        "from": chain.start,
        "reason": chain.reason.text,
        "rule": str(chain.reason.origin),
        "steps": [
            {"from": s.source, "to": s.target, "place": s.place or None} for s in chain.steps
        ],
    }


def as_data(analysis: Analysis) -> dict[str, Any]:
    agents = []
    fixes: dict[str, list[str]] = {}
    for names in analysis.faults():
        fixes |= dict.fromkeys(names, analysis.fixes(names[0]))
    for name, agent in analysis.graph.agents.items():
        held = analysis.held(name)
        agents.append(
            {
                "name": name,
                "item": agent.item,
                "ok": name not in fixes,
                **{kind.value: kind in held for kind in Property},
                "needs": list(agent.needs),
                "approve": agent.approve,
                "free_text": agent.free_text or None,
                "chains": {kind.value: _chain(analysis.chain(name, kind)) for kind in held},
                "fixes": fixes.get(name, []),
            }
        )
    shared = [place._asdict() for place in analysis.places]
    return {"ok": not analysis.failing, "agents": agents, "shared": shared}


def rows(analysis: Analysis) -> Iterator[list[str]]:
    """The agents of an entry that come out alike share a row."""
    yield ["AGENT", *(str(kind).upper() for kind in Property), "RESULT", "VERDICT"]
    for entry, agents in analysis.graph.by_entry().items():
        alike: dict[tuple[str, ...], list[str]] = {}
        for agent in agents:
            cells, held = dict.fromkeys(Property, "no"), analysis.held(agent.name)
            for kind in held:
                start = analysis.entries[analysis.chain(agent.name, kind).start]
                cells[kind] = "yes" if start == entry else f"from {start}"
            result = "free text" if agent.free_text else "closed"
            result = "none" if entry.endswith(SETUP) else result
            verdict = "FAILS" if len(held) == len(Property) else "ok"
            alike.setdefault((*cells.values(), result, verdict), []).append(agent.name)
        for row, names in alike.items():
            yield [f"{entry} ({len(names)} items)" if names[1:] else names[0], *row]


def failure(analysis: Analysis, names: list[str]) -> Iterator[str]:
    """One of the analysis's faults, told of the first agent that has it."""
    name, *others = names
    more = f", as do {len(others)} more of {analysis.entries[name]}" if others else ""
    more = f", as does {others[0]}" if len(others) == 1 else more
    yield f"{analysis.graph.agents[name].origin}: {name} has all three{more}"
    for kind in Property:
        start, reason, steps = analysis.chain(name, kind)
        yield f"  {kind}: {start} {reason.text} ({reason.origin})"
        for source, target, place in steps:
            how = f"writes {place}, which {target} reads" if place else f"hands off to {target}"
            yield f"    -> {source} {how}"
    yield "  any one of these clears it:"
    yield from (f"    - {fix}" for fix in analysis.fixes(name))


def _label(*lines: str) -> str:
    """Anything that Mermaid or HTML could act on becomes an entity."""
    safe = (re.sub(r"[^\w ,./+-]", lambda c: f"#{ord(c[0])};", printable(text)) for text in lines)
    return f'"{"<br/>".join(safe)}"'


def mermaid(analysis: Analysis) -> Iterator[str]:
    # Numbers name the nodes, since an agent may be called `end`.
    entries = analysis.graph.by_entry()
    nodes = {entry: f"a{number}" for number, entry in enumerate(entries)}
    agents = {name: nodes[entry] for name, entry in analysis.entries.items()}
    drawn: dict[object, Place] = {}  # one for all that join the same entries
    places = {}
    for place in analysis.places:
        ends = tuple(frozenset(agents[name] for name in side) for side in place[1:])
        drawn.setdefault(ends, place)
        places[place.name] = f"p{list(drawn).index(ends)}"
    yield "flowchart LR"
    links: dict[tuple[str, str], str] = {}
    for entry, members in entries.items():
        held = {kind for agent in members for kind in analysis.held(agent.name)}
        title = f"{entry}, {len(members)} items" if members[1:] else entry
        yield f"  {nodes[entry]}[{_label(title, *(str(k) for k in Property if k in held))}]"
        for needed in members[0].needs:
            how = "free text" if entries[needed][0].free_text else "closed"
            links[nodes[needed], nodes[entry]] = f"-->|{'approved' if members[0].approve else how}|"
    for place in drawn.values():
        yield f"  {places[place.name]}[({_label(place.name)})]"
        links |= {(agents[name], places[place.name]): "-.->" for name in place.writers}
        links |= {(places[place.name], agents[name]): "-.->" for name in place.readers}
    yield from (f"  {source} {arrow} {target}" for (source, target), arrow in links.items())
    marked: set[tuple[str, str]] = set()
    for name, *_ in analysis.faults():
        yield f"  style {agents[name]} fill:#fdd,stroke:#c00,stroke-width:3px,color:#000"
        for source, target, via in (s for k in Property for s in analysis.chain(name, k).steps):
            marked.update(pairwise(filter(None, (agents[source], places.get(via), agents[target]))))
    if numbers := [str(number) for number, link in enumerate(links) if link in marked]:
        yield f"  linkStyle {','.join(numbers)} stroke:#c00,stroke-width:3px"
