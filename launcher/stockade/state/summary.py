"""A log in brief: the lines that end a run with refusals, and the totals for each host."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from stockade.policy.hosts import join_port

_SHOWN = 10
_COUNTED = 1000  # a flood of made-up names must not fill the launcher's memory


def target_of(event: dict[str, Any]) -> str:
    return join_port(event["host"], event["port"]) if event.get("port") else str(event["host"])


def refusals(events: Iterable[dict[str, Any]]) -> tuple[int, list[str]]:
    """How many connections were refused, and a heading with a line for each of the commonest."""
    total = 0
    counts: Counter[tuple[str, str]] = Counter()
    for event in events:
        if event.get("decision") == "deny":
            total += event.get("count", 1)
            request = (
                f" {event['method']} {event['path'] or ''}".rstrip() if "method" in event else ""
            )
            key = (
                target_of(event) + request[:200],
                "; ".join(filter(None, (event["reason"], event.get("hint")))),
            )
            if key in counts or len(counts) < _COUNTED:
                counts[key] += event.get("count", 1)
    common = counts.most_common(_SHOWN)
    lines = [f"{target} ({count}x): {why}" for (target, why), count in common]
    if rest := total - sum(count for _, count in common):
        lines.append(f"and {rest} more")
    return total, [f"refused {total} connection{'s' * (total > 1)}", *lines] if total else []


def by_host(events: Iterable[dict[str, Any]]) -> dict[str, Counter[str]]:
    """For each host and port: connections and requests allowed, refusals, and bytes each way."""
    totals: dict[str, Counter[str]] = {}
    for event in events:
        if "host" not in event:
            continue
        target = target_of(event)
        full = target not in totals and len(totals) >= _COUNTED
        total = totals.setdefault("(others)" if full else target, Counter())
        if event.get("decision") == "deny":
            total["refused"] += event.get("count", 1)
        elif event.get("decision") == "allow":
            total[event["event"]] += 1
        total.update(sent=event.get("sent", 0), received=event.get("received", 0))
    return totals
