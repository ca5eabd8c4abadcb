"""A log in brief: the lines that end a run with refusals, and the totals for each host."""

from collections import Counter
from collections.abc import Iterable

from stockade.policy.hosts import join_port
from stockade.state.events import DENY, Close, Connect, Decided, Event, Request, Traffic

_SHOWN = 10
_COUNTED = 1000  # a flood of made-up names must not fill the launcher's memory


def target(host: str, port: int) -> str:
    return join_port(host, port) if port else host


def refusals(events: Iterable[Event]) -> tuple[int, list[str]]:
    """How many connections were refused, and a heading with a line for each of the commonest."""
    total = 0
    counts: Counter[tuple[str, str]] = Counter()
    for event in events:
        if isinstance(event, Decided) and event.decision == DENY:
            total += event.count
            what = target(event.host, event.port)
            if isinstance(event, Request):
                what += f" {event.method} {event.path or ''}".rstrip()[:200]
            key = what, "; ".join(filter(None, (event.reason, event.hint)))
            if key in counts or len(counts) < _COUNTED:
                counts[key] += event.count
    if not total:
        return 0, []
    common = counts.most_common(_SHOWN)
    lines = [f"{what} ({count}x): {why}" for (what, why), count in common]
    if rest := total - sum(count for _, count in common):
        lines.append(f"and {rest} more")
    return total, [f"refused {total} connection{'s' * (total > 1)}", *lines]


def by_host(events: Iterable[Event]) -> dict[str, Counter[str]]:
    """For each host and port: connections and requests allowed, refusals, and bytes each way."""
    totals: dict[str, Counter[str]] = {}
    for event in events:
        if not isinstance(event, Traffic):
            continue
        name = target(event.host, event.port)
        full = name not in totals and len(totals) >= _COUNTED
        total = totals.setdefault("(others)" if full else name, Counter())
        if isinstance(event, Close):
            total.update(sent=event.sent, received=event.received)
        elif isinstance(event, Decided) and event.decision == DENY:
            total["refused"] += event.count
            if isinstance(event, Connect) and event.withdraws:
                total["connect"] -= event.count
        elif isinstance(event, Decided):
            total["request" if isinstance(event, Request) else "connect"] += 1
    return totals
