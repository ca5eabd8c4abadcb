"""An analysis as plain data, as lines for people, and as a Mermaid diagram."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from stockade.graph.check.flow import Analysis, Chain
from stockade.graph.check.properties import Property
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
    for name, agent in analysis.graph.agents.items():
        held, fails = analysis.held(name), name in analysis.failing
        agents.append(
            {
                "name": name,
                "ok": not fails,
                **{kind.value: kind in held for kind in Property},
                "needs": list(agent.needs),
                "approve": agent.approve,
                "free_text": agent.free_text or None,
                "chains": {kind.value: _chain(analysis.chain(name, kind)) for kind in held},
                "fixes": analysis.fixes(name) if fails else [],
            }
        )
    shared = [place._asdict() for place in analysis.places]
    return {"ok": not analysis.failing, "agents": agents, "shared": shared}


def rows(analysis: Analysis) -> Iterator[list[str]]:
    yield ["AGENT", *(str(kind).upper() for kind in Property), "RESULT", "VERDICT"]
    for name, agent in analysis.graph.agents.items():
        cells = dict.fromkeys(Property, "no")
        for kind in analysis.held(name):
            start = analysis.chain(name, kind).start
            cells[kind] = "yes" if start == name else f"from {start}"
        result = "free text" if agent.free_text else "closed"
        yield [name, *cells.values(), result, "FAILS" if name in analysis.failing else "ok"]


def failure(analysis: Analysis, name: str) -> Iterator[str]:
    yield f"{analysis.graph.agents[name].origin}: {name} has all three"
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
    agents = {name: f"a{number}" for number, name in enumerate(analysis.graph.agents)}
    places = {place.name: f"p{number}" for number, place in enumerate(analysis.places)}
    yield "flowchart LR"
    links: dict[tuple[str, str], str] = {}
    for name, agent in analysis.graph.agents.items():
        yield f"  {agents[name]}[{_label(name, *map(str, analysis.held(name)))}]"
        for needed in agent.needs:
            kind = "free text" if analysis.graph.agents[needed].free_text else "closed"
            links[agents[needed], agents[name]] = f"-->|{'approved' if agent.approve else kind}|"
    for place in analysis.places:
        yield f"  {places[place.name]}[({_label(place.name)})]"
        links |= {(agents[name], places[place.name]): "-.->" for name in place.writers}
        links |= {(places[place.name], agents[name]): "-.->" for name in place.readers}
    yield from (f"  {source} {arrow} {target}" for (source, target), arrow in links.items())
    marked: set[tuple[str, str]] = set()
    for name in analysis.failing:
        yield f"  style {agents[name]} fill:#fdd,stroke:#c00,stroke-width:3px,color:#000"
        for source, target, via in (s for k in Property for s in analysis.chain(name, k).steps):
            marked.update(pairwise(filter(None, (agents[source], places.get(via), agents[target]))))
    if numbers := [str(number) for number, link in enumerate(links) if link in marked]:
        yield f"  linkStyle {','.join(numbers)} stroke:#c00,stroke-width:3px"
