"""Launches a plan for `verify` or `learn`, which have a report to print afterwards."""

import os
from collections.abc import Callable, Mapping, Sequence

from stockade.messages import say
from stockade.plan.model import Plan
from stockade.run import launch, session


def run(
    plan: Plan,
    argv: Sequence[str],
    this: session.Run,
    streams: Mapping[int, int],
    at_gate: Callable[[int], None],
    *,
    probe: bool = False,
) -> launch.Outcome:
    """`streams` stand in for the launcher's own, which a launch would give up."""
    saved = [os.dup(stream) for stream in range(3)]
    try:
        for stream, descriptor in streams.items():
            os.dup2(descriptor, stream)
        return this.launch(plan, argv, say, at_gate=at_gate, probe=probe)
    finally:
        for stream, descriptor in enumerate(saved):
            os.dup2(descriptor, stream)
            os.close(descriptor)
