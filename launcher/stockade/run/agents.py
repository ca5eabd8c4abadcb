"""What a launch does for an agent: its settings, its own sandbox, and a missing log-in."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.fs.paths import lineage, within
from stockade.git import repos
from stockade.plan.model import Plan
from stockade.state.folder import digest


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
            hint="leave out the option that asks for it, or allow it with --seccomp nested",
        )
    return [argv[0], *(off if switched_on else ()), *argv[1:]]


def missing_login(plan: Plan, program: str) -> str | None:
    """For a plan whose absent credentials have been dropped."""
    agent = plan.policy.agent_for(program)
    if not agent or os.isatty(0) or plan.policy.gateway.credentials:
        return None
    home = plan.home_store if not plan.rules.verdict(plan.home).access.visible else plan.home
    if home and any(os.path.lexists(home + path.removeprefix(plan.home)) for path in agent.login):
        return None
    return (
        f"{program} has no credential and no terminal to log in on; set its API key or token, "
        f"or log in once with: stockade run {program}"
    )


def seed(plan: Plan, gate: int) -> None:
    """What the agent saves there lasts until the user's own file changes."""
    for path, content in plan.seeds:
        stamp = plan.home_store and f"{os.path.dirname(plan.home_store)}/seeded/{digest(path)}"
        *parents, name = path.split("/")[1:]
        with ExitStack() as stack:
            folder = tree.hold(f"/proc/{gate}/root/", os.O_PATH, stack)
            try:
                for parent in parents:
                    with suppress(FileExistsError):
                        os.mkdir(parent, 0o700, dir_fd=folder)
                    folder = tree.hold(tree.by_descriptor(folder, parent), tree.FOLDER, stack)
                target = tree.by_descriptor(folder, name)
                if stamp and repos.contents(stamp) == content and os.path.lexists(target):
                    continue
                write_atomically(target, content)
            except OSError as error:
                raise StockadeError(
                    f"cannot write {path} in the private home: {error.strerror}",
                    hint=f"remove what is in its way there, under {plan.home_store}",
                ) from None
        if stamp:
            write_atomically(stamp, content)
