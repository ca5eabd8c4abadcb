import errno
import os
from collections.abc import Callable
from typing import Any

import click

from stockade.cli import options
from stockade.errors import EXIT_BLOCKED
from stockade.messages import say
from stockade.records import audit as audit_log
from stockade.runtime import session


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.policy_options
@click.option("-c", "line", metavar="STRING", help="Run a shell line.")
@click.option("--audit", metavar="FILE", help="Append the audit log to FILE as well.")
@click.option("--fail-on-block", is_flag=True, help="Exit 123, not 0, if anything was refused.")
@click.option("-q", "--quiet", is_flag=True, help="Print no warnings and no summary.")
@click.argument("words", metavar="[--] COMMAND...", nargs=-1)
def command(
    line: str | None,
    audit: str | None,
    fail_on_block: bool,
    quiet: bool,
    words: tuple[str, ...],
    **given: Any,
) -> int:
    """Run a command in a sandbox.

    Options end at the first word of the command.
    """
    if (line is None) == (not words):
        raise click.UsageError("give either a command or -c STRING")
    argv = words if line is None else ("/bin/sh", "-c", "--", line)
    tell: Callable[..., None] = (lambda *_: None) if quiet else say
    policy, places, state = options.load(given, argv[0])
    run = session.Run(state)
    try:
        outcome = run.execute(policy, places, argv, audit and os.path.abspath(audit), tell)
    finally:
        refused = _summarise(run.log_path, tell)
    if outcome.exec_error == errno.ENOENT:
        say(f"{argv[0]}: not found inside the sandbox", *_why_absent(argv[0]))
    elif outcome.exec_error:
        say(f"{argv[0]}: {os.strerror(outcome.exec_error)}")
    elif outcome.timed_out and policy.time:
        say(f"the time limit of {policy.time.value:g}s ended the run ({policy.time.origin})")
    return EXIT_BLOCKED if fail_on_block and refused and outcome.status == 0 else outcome.status


def _summarise(path: str, tell: Callable[..., None]) -> int:
    if not os.path.exists(path):
        return 0
    from stockade.records import summary

    total, lines = summary.refusals(audit_log.events(path))
    if lines:
        tell(*lines, f"log: {path}")
    return total


def _why_absent(name: str) -> list[str]:
    import shutil

    if found := shutil.which(name):
        real = os.path.realpath(found)
        return [f"the host has it at {real}; grant it, or its interpreter, with --read"]
    return []
