"""The line that continues an agent's conversation. The agent's own would look on the host."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from stockade.plan.model import Plan
from stockade.state import held
from stockade.state.runs import Record

_MAX_FILES = 20_000


def line(plan: Plan, record: Record, argv: Sequence[str]) -> str | None:
    """None if this run has left no conversation."""
    agent, typed = plan.policy.agent_for(argv[0]), sys.argv[1:]
    if not agent or not plan.home_store or typed[-len(argv) :] != list(argv):
        return None
    entry = agent.data["continue"]
    top = plan.home_store if entry["written"].startswith("~/") else plan.workspace
    changed = {}
    names = glob.iglob(entry["written"].removeprefix("~/"), root_dir=top)
    for _, name in zip(range(_MAX_FILES), names, strict=False):
        with suppress(OSError):
            if (moment := os.lstat(f"{top}/{name}").st_mtime) >= record.info.started:
                changed[moment] = name
    if not changed:
        return None
    # The name is the sandbox's choice, so only an id's own letters are taken from it.
    found = re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", changed[max(changed)])
    words = [word.replace("{id}", found[0]) if found else word for word in entry["with"]]
    options = typed[: -len(argv)]
    resumed = any(word.partition("=")[0] == "--resume" for word in options)
    if record.info.mode == "review" and held.exists(record.folder) and not resumed:
        options.insert(1, f"--resume={record.id}")
    return None if "{id}" in words else shlex.join(["stockade", *options, argv[0], *words])
