"""A graph's hand-off, as it is shown to the person who has to approve it."""

from stockade.state.folder import digest
from stockade.state.graphs import Handoff
from stockade.typed import Any


def to_json(handoff: Handoff) -> dict[str, Any]:
    inputs = {
        name: {"text": text, "sha256": digest(text.encode())}
        for name, text in handoff.inputs.items()
    }
    about = {"agent": handoff.agent, "command": handoff.argv, "inputs": inputs}
    return {"id": handoff.id, "kind": "hand-off", "run": handoff.record.id, **about}


def lines(handoff: Handoff) -> list[str]:
    found = [f"{handoff.id}: the inputs of {handoff.agent} (run {handoff.record.id})"]
    for name, text in handoff.inputs.items():
        data = text.encode()
        found.append(f"  {name}.json ({len(data)} bytes, sha256 {digest(data)})")
        found.append("    > " + text.removesuffix("\n"))
    return found
