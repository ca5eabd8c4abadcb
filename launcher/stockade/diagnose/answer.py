"""The shapes of what `explain` reports."""

from typing import Any, NamedTuple


class Answer(NamedTuple):
    """The verdict on one path, host or variable."""

    subject: str
    kind: str  # path, host or variable
    verdict: str
    reason: str
    rule: str | None
    hint: str | None = None


def row(value: object, origin: object) -> dict[str, Any]:
    return {"value": value, "rule": str(origin)}
