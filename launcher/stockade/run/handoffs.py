"""A graph's hand-off, as it is shown to the person who has to approve it."""

import re

from stockade.state.folder import digest
from stockade.state.graphs import Handoff
from stockade.typed import Any

# Python calls these printable, yet they show as nothing, and a run of them can spell a message.
_INVISIBLE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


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
        shown = _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text.removesuffix("\n"))
        found.append(f"    > {shown}")
    return found
