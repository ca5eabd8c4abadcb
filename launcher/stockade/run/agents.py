"""What a launch does for an agent: its own sandbox, and a missing log-in."""

import os
import re
from collections.abc import Sequence

from stockade.errors import StockadeError
from stockade.fs.paths import lineage, within
from stockade.git import repos
from stockade.plan.model import Plan
from stockade.policy.sources import PROFILES


def command(plan: Plan, argv: Sequence[str]) -> list[str]:
    """An agent whose own sandbox cannot start fails every command, and still exits with 0."""
    agent = plan.policy.agent_for(argv[0])
    if not agent or plan.policy.seccomp.value.user_namespaces:
        return list(argv)
    folders = [folder for folder in lineage(plan.start) if within(folder, plan.workspace)]
    texts = (
        repos.contents(f"{folder}/{name}") for folder in folders for name in agent.sandbox_files
    )
    switched_on = any(re.search(p.encode(), text) for text in texts for p in agent.sandbox_on_if)
    off, words = agent.sandbox_off_by, "\0".join(argv)
    if any(re.search(p, words) for p in agent.sandbox_refused) or (switched_on and off[0] in argv):
        raise StockadeError(
            f"{argv[0]} would start a sandbox of its own, which cannot work inside this one",
            where=agent.origin,
            hint="leave out the option that asks for it"
            + ", or allow it with --seccomp nested" * (not plan.policy.managed.forbids("seccomp")),
        )
    return [argv[0], *(off if switched_on else ()), *argv[1:]]


def missing_login(plan: Plan, program: str) -> str | None:
    """For a run that has no credential."""
    agent = plan.policy.agent_for(program)
    if not agent or os.isatty(0):
        return None
    home = plan.home_store if not plan.rules.verdict(plan.home).access.visible else plan.home
    if home and any(os.path.lexists(home + path.removeprefix(plan.home)) for path in agent.login):
        return None
    name = os.path.basename(agent.origin.source)
    kept = os.path.exists(os.path.join(PROFILES, "logins", name))
    how = f"login {name.removesuffix('.yaml')}" if kept else f"run {program}"
    return (
        f"{program} has no credential and no terminal to log in on; set its API key or token, "
        f"or log in once with: stockade {how}"
    )
