# TRANSITIONAL: use stockade.cli.summary, with typed events.
from collections.abc import Iterable
from typing import Any

from stockade.cli import summary
from stockade.state import events


def refusals(stored: Iterable[dict[str, Any]]) -> tuple[int, list[str]]:
    return summary.refusals(filter(None, map(events.from_json, stored)))
