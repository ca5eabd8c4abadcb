"""The first screen of `explain`."""

from collections.abc import Iterator

from stockade.cli import layout
from stockade.fs.paths import within
from stockade.plan import outline
from stockade.plan.model import Plan
from stockade.typed import Any

_LABEL = 11
_IN_A_PIPE = 100
_LINES = 22  # with the prompt, they fit the smallest usual terminal


def summarise(plan: Plan, rule_of_two: dict[str, Any]) -> None:
    room = max(20, (layout.width() or _IN_A_PIPE) - _LABEL)
    rows = [(label, names) for label, names in _rows(plan, rule_of_two) if names]
    for most in (4, 3, 2, 1):
        texts = [layout.listed(names, room, most) for _, names in rows]
        if sum(map(len, texts)) <= _LINES:
            break
    for (label, _), lines in zip(rows, texts, strict=True):
        for number, line in enumerate(lines):
            print(f"{'' if number else label + ':':{_LABEL}}{line}")


def _rows(plan: Plan, rule_of_two: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    policy, files = plan.policy, outline.files(plan)

    def short(paths: list[str]) -> list[str]:
        """The workspace's come first."""
        inside = [p for p in paths if within(p, plan.workspace)]
        others = [p for p in paths if not within(p, plan.workspace)]
        return [
            *(
                p.removeprefix(f"{plan.workspace}/") if p != plan.workspace else "the workspace"
                for p in inside
            ),
            *(f"~{p.removeprefix(plan.home)}" if within(p, plan.home) else p for p in others),
        ]

    mode = policy.workspace.value
    yield "Workspace", [plan.workspace + f" ({mode})" * (mode != "direct")]
    if tier := plan.tier:
        emulated = ", emulated" * tier.emulated
        yield (
            "Kernel",
            [f"{tier.kernel}, in a virtual machine{emulated}" if tier.kernel else "gVisor"],
        )
    kept = {"project": "kept for this project", "temporary": "lost when the run ends"}
    yield (
        "Writes",
        [
            *short(files.write),
            "its own /tmp",
            f"its own home ({kept.get(policy.home.value, policy.home.value)})",
        ],
    )
    yield "Held", [f"{name} (for review)" for name in short(files.held)]
    yield "Protected", short(files.protected)
    yield "Reads", [*short(files.read), "the system's folders"]
    yield "Tools", short(files.tools)
    yield "Hidden", [*short(files.hidden), "all that is not listed"]
    yield "Stand-ins", short(files.stand_ins)
    asks = ["others if you approve"] * (policy.gateway.unlisted.value == "ask")
    local = [f"this machine's port {port}" for port in outline.forwarded(policy)]
    yield "Reaches", [*asks, *outline.hosts(policy), *local] or ["no host"]
    yield "Denied", outline.denied_hosts(policy)
    yield "Publishes", [str(port) for port, _ in policy.gateway.publish]
    names = [each.name for each in policy.gateway.credentials]
    yield "Secrets", [f"only placeholders for {names[0]}", *names[1:]] if names else []
    if all(rule_of_two.values()):
        yield "Risk", ["it has untrusted input and private data and acts outside, so it can leak"]
