"""The few lines that end a run in which something was refused."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from stockade.policy.hosts import join_port

_SHOWN = 10
_COUNTED = 1000  # a flood of made-up names must not fill the launcher's memory


def refusals(events: Iterable[dict[str, Any]]) -> tuple[int, list[str]]:
    """How many connections were refused, and a heading with a line for each of the commonest."""
    total = 0
    counts: Counter[tuple[str, str]] = Counter()
    for event in events:
        if event.get("decision") == "deny":
            total += 1
            target = join_port(event["host"], event["port"]) if event["port"] else event["host"]
            key = (target, "; ".join(filter(None, (event["reason"], event.get("hint")))))
            if key in counts or len(counts) < _COUNTED:
                counts[key] += 1
    common = counts.most_common(_SHOWN)
    lines = [f"{target} ({count}x): {why}" for (target, why), count in common]
    if rest := total - sum(count for _, count in common):
        lines.append(f"and {rest} more")
    return total, [f"refused {total} connection{'s' * (total > 1)}", *lines] if total else []
