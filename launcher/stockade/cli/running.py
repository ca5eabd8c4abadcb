"""The `run` command, once its options have been read."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stockade.cli import closing, flags, loading
from stockade.errors import EXIT_BLOCKED, StockadeError
from stockade.host import locations
from stockade.messages import say
from stockade.run import session
from stockade.state import events, held, runs
from stockade.state.folder import State
from stockade.typed import Any


def run(given: dict[str, Any]) -> int:
    report, made = None, list[session.Run]()
    if given["report"] is not None:
        from stockade.cli.reporting import Report

        report = Report(given["report"], given["workspace"])
    try:
        with _own_failures():
            status, interrupted = _run(given, report.file if report else None, made.append)
    except (Exception, KeyboardInterrupt) as error:
        if report:
            report.of_failure(made[0] if made else None, error)
        raise
    if report:
        report.write(made[0], status)
    if interrupted:
        from stockade.run import jobs

        jobs.die_of_interrupt()
    return status


@contextmanager
def _own_failures() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # Not 141, which would look like the command's own status.
        raise StockadeError("a helper or the audit log's reader has gone") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise StockadeError(
            f"cannot write {error.filename or 'the records of the run'} ({error.strerror})",
            hint="make room, as with 'stockade clean', or set XDG_STATE_HOME to another disk",
        ) from None


def _run(
    given: dict[str, Any], report: str | None, on_made: Callable[[session.Run], None]
) -> tuple[int, bool]:
    """The status, and whether Ctrl-C ended the command."""
    argv, name = flags.argv(given), given["name"]
    audit, resume = given["audit"], given["resume"]
    if name is not None:
        runs.check_name(name)
    tell: Callable[..., None] = (lambda *_: None) if given["quiet"] else say
    state = loading.open_state()
    closing.about_crashes(state)
    resumed = None if resume is None else _resumable(state, resume, given)
    policy, host = loading.load(given, argv[0] if argv else "")
    audit = audit and os.path.abspath(audit)
    request = session.Request(policy, argv, audit, resumed, report=report, name=name)
    on_made(run := session.Run(request, host))
    if policy.workspace.value == "review" and not (resumed or given["quiet"]):
        from stockade.cli import waiting

        waiting.mention(host.places.workspace, state)
    said: list[str] = []
    on_checked = _detach(run) if given["detach"] else lambda _: None

    def hint(text: str) -> None:
        said.append(text)
        tell(text)

    try:
        outcome = run.execute(tell, on_checked, hint)
    finally:
        refused = closing.about_network(run.record, run.incidents(), tell)
        if refused and not given["quiet"]:
            closing.about_registries(run.incidents(), policy, host.places, state, argv)
        # Files have been moved, so not even -q keeps quiet about that.
        refused += closing.about_files(run.record, run.incidents(), say)
        closing.about_review(run.record, state, tell)
    hints = [event for event in run.incidents() if isinstance(event, events.Hint)]
    if (hints or outcome.status) and not (given["quiet"] or outcome.exec_error):
        from stockade.cli import mending

        status = 0 if outcome.timed_out or outcome.stopped or not argv else outcome.status
        if not mending.advise(run, status, hints, said, tell) and not refused:
            mending.offer_learn(run, status, given, state, tell)
    if policy.agents and argv and os.isatty(2):
        from stockade.cli import continuing

        if line := continuing.line(run.plan, run.record, argv):
            tell(f"to continue the conversation: {line}")
    if outcome.exec_error == errno.ENOENT:
        say(f"{argv[0]}: not found inside the sandbox", *closing.why_absent(argv[0], policy, state))
    elif outcome.exec_error:
        say(f"{argv[0]}: {os.strerror(outcome.exec_error)}")
    elif outcome.timed_out and policy.time:
        say(f"the time limit of {policy.time.value:g}s ended the run ({policy.time.origin})")
    elif outcome.stopped:
        say("'stockade stop' ended the run")
    blocked = given["fail_on_block"] and refused and outcome.status == 0
    return (
        EXIT_BLOCKED if blocked else outcome.status,
        outcome.interrupted and not outcome.timed_out,
    )


def _detach(run: session.Run) -> Callable[[int], None]:
    """Returns in the background, with what to call once the boundary is checked."""
    from stockade.run.detached import Detaching

    detaching = Detaching(run.record.folder)
    if (status := detaching.fork()) is not None:
        if not status:
            print(run.record.id, flush=True)
        os._exit(status)  # the summary and the report are the launcher's
    run.request = run.request._replace(watched=detaching.watched)
    return lambda _: detaching.checked()


def _holds_a_review(record: runs.Record) -> bool:
    return record.info.mode == "review" and held.exists(record.folder)


def _latest_review(state: State, workspace: str) -> runs.Record:
    for record in runs.newest_first(state, held.exists):
        if record.workspace == workspace and _holds_a_review(record) and not record.live:
            return record
    raise StockadeError(
        f"no run in {workspace} holds a review that waits", hint="start a new one with --review"
    )


def _resumable(state: State, name: str, given: dict[str, Any]) -> runs.Record:
    here = locations.locate(given["workspace"]).workspace
    record = _latest_review(state, here) if name == "latest" else runs.find(state, "", name)
    if not _holds_a_review(record):
        raise StockadeError(
            f"run {record.id} holds no review", hint="start a new one with --review"
        )
    given["review"] = True
    if here != record.workspace:
        if given["workspace"]:
            raise StockadeError(f"run {record.id} was in {record.workspace}", hint="leave out -C")
        given["workspace"] = record.workspace
    return record
