import errno
import os
import signal
from collections.abc import Callable
from typing import Any

import click

from stockade.cli import closing, options
from stockade.errors import EXIT_BLOCKED, StockadeError
from stockade.messages import say
from stockade.records import audit as audit_log
from stockade.records import runs
from stockade.runtime import session
from stockade.state import State
from stockade.workspace import held, layout


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.policy_options
@click.option("-c", "line", metavar="STRING", help="Run a shell line.")
@click.option("--audit", metavar="FILE", help="Append the audit log to FILE as well.")
@click.option("--resume", metavar="RUN", help="Go on from the changes that a review run holds.")
@click.option(
    "--fail-on-block", is_flag=True, help="Exit 123, not 0, if anything was refused or quarantined."
)
@click.option("-q", "--quiet", is_flag=True, help="Print no warnings and no summary.")
@click.argument("words", metavar="[--] COMMAND...", nargs=-1)
def command(
    line: str | None,
    audit: str | None,
    resume: str | None,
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
    state = options.open_state()
    for crashed in session.recover(state):
        closing.about_files(crashed, audit_log.events(crashed.log_path), say)
    resumed = None if resume is None else _resumable(state, resume, given)
    policy, places, state = options.load(given, argv[0])
    run = session.Run(state, resumed)
    try:
        outcome = run.execute(policy, places, argv, audit and os.path.abspath(audit), tell)
    finally:
        refused = closing.about_network(run.record, run.events(), tell)
        # Files have been moved, so not even -q keeps quiet about that.
        refused += closing.about_files(run.record, run.events(), say)
        closing.about_review(run.record, state, tell)
    if outcome.exec_error == errno.ENOENT:
        say(f"{argv[0]}: not found inside the sandbox", *closing.why_absent(argv[0], state))
    elif outcome.exec_error:
        say(f"{argv[0]}: {os.strerror(outcome.exec_error)}")
    elif outcome.timed_out and policy.time:
        say(f"the time limit of {policy.time.value:g}s ended the run ({policy.time.origin})")
    elif outcome.interrupted and os.getsid(0) != os.getpid():
        # A shell leaves its loop or script only if it sees the command die of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.killpg(0, signal.SIGINT)
    return EXIT_BLOCKED if fail_on_block and refused and outcome.status == 0 else outcome.status


def _resumable(state: State, name: str, given: dict[str, Any]) -> runs.Record:
    record = runs.find(state, "", name)
    if record.facts["mode"] != "review" or not held.exists(record.folder):
        raise StockadeError(
            f"run {record.id} holds no review", hint="start a new one with --review"
        )
    given["review"] = True
    if layout.locate(given["workspace"]).workspace != record.workspace:
        if given["workspace"]:
            raise StockadeError(f"run {record.id} was in {record.workspace}", hint="leave out -C")
        given["workspace"] = record.workspace
    return record
