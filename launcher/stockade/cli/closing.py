"""What `run` says when the command has ended."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from stockade.cli import summary
from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing
from stockade.host.untrusted import Untrusted
from stockade.messages import say
from stockade.policy.model import Places, Policy
from stockade.state import audit, held
from stockade.state.events import (
    DENY,
    Commit,
    Cover,
    Decided,
    Event,
    FileEvent,
    Notice,
    Quarantine,
    Relink,
    Remount,
)
from stockade.state.folder import State
from stockade.state.runs import Record
from stockade.workspace.protect import recovery

Tell = Callable[..., None]
Events = Iterable[Event]
_SHOWN = 10
READ_FIRST = "read these changes before you next use git here"
_HEADINGS = {
    Commit: "new commits touch protected paths",
    Notice: READ_FIRST,
    Remount: "replaced from outside during the run, and covered again",
    Cover: "made during the run, taken for yours, and covered after a moment",
    Relink: "protected links were removed, and have been put back",
}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def amounts(changes: int, commits: int) -> str:
    return f"{counted(changes, 'change')} and {counted(commits, 'commit')}"


def some(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN} more"]


def about_network(record: Record, events: Events, tell: Tell) -> int:
    total, lines = summary.refusals(events)
    if lines:
        if any("--allow-host" in line for line in lines):
            lines.append("to keep a host for this project: stockade allow --project HOST")
        tell(*lines, f"log: {record.log_path}")
    return total


def about_registries(
    events: Events, policy: Policy, places: Places, state: State, argv: Sequence[str]
) -> None:
    from stockade.diagnose import hints

    if policy.managed.forbids("network.registries"):
        return
    hosts = {e.host for e in events if isinstance(e, Decided) and e.decision == DENY}
    with suppress(StockadeError):  # a hint must not replace the command's status
        for hint in hints.for_refused(hosts - {r.host for r in policy.allow}, places, state, argv):
            say(hint)


def about_files(record: Record, events: Events, tell: Tell) -> int:
    """Returns the number of quarantined files."""
    found: dict[type, list[str]] = {kind: [] for kind in (Quarantine, *_HEADINGS)}
    for event in events:
        if isinstance(event, Cover):  # it outdates what was said of the file
            name = event.path.removeprefix(f"{record.workspace}/")
            for lines in (found[Quarantine], found[Cover]):
                lines[:] = [line for line in lines if not line.startswith(f"{name} (")]
        if isinstance(event, FileEvent):
            found[type(event)].append(_file_line(event, record.workspace))
    if taken := found[Quarantine]:
        tell(
            f"quarantined {counted(len(taken), 'protected file')}",
            *some(taken),
            f"to see: stockade diff {record.id}",
            f"to bring back: stockade apply --protected {record.id}",
        )
    for kind, heading in _HEADINGS.items():
        if found[kind]:
            tell(heading, *some(list(dict.fromkeys(found[kind]))))
    return len(taken)


def _file_line(event: FileEvent, workspace: str) -> str:
    if isinstance(event, Commit):
        names = (path.removeprefix(f"{workspace}/") for path in event.paths)
        return f"{event.commit[:12]}: {', '.join(names)}"
    name = event.path.removeprefix(f"{workspace}/")
    if isinstance(event, Cover):
        return f"{name} ({event.access})"
    if isinstance(event, Quarantine | Notice):
        from stockade.cli import layout

        return f"{name} ({layout.cited(event.rule)})"
    return name


def about_crashes(state: State) -> None:
    """Have the runs that a crash left unswept finished, and say what that found."""
    for record, faults in recovery.recover(state):
        for fault in faults:
            say(fault)
        about_files(record, audit.incidents(record.log_path, state.warn), say)


def about_review(record: Record, state: State, tell: Tell) -> None:
    if not record.begun or record.info.mode != "review":
        return
    counts = held.noted_counts(record.folder)
    if not counts and held.exists(record.folder):  # the watcher did not get that far
        from stockade.workspace.review import held_changes

        counts = held_changes.holdings(record, state)
    if counts:
        ignored = f"and {counted(counts.ignored, 'change')} to files that the project ignores"
        left = f"and {counted(counts.leftovers, 'thing')} that cannot be applied"
        tell(
            f"run {record.id} holds {amounts(counts.changes, counts.commits)} for review",
            *[ignored] * bool(counts.ignored),
            *[left] * bool(counts.leftovers),
            "next: stockade diff, then stockade apply or stockade discard",
        )


def about_interrupted_apply(record: Record) -> None:
    say(f"an apply of run {record.id} was interrupted", "to finish it: stockade apply")


def why_absent(name: str, policy: Policy, state: State) -> list[str]:
    import shutil

    if not (path := shutil.which(name)):
        return [] if "/" in name else ["it is not on your PATH outside either"]
    found, untrusted = resolve(os.path.abspath(path)), Untrusted(state.writable.load())
    advice = (
        policy.managed.forbids("filesystem.read") or "grant it, or its interpreter, with --read"
    )
    lines = [f"the host has it at {found.path}; {advice}"]
    if link := untrusted.planted(found):
        place = enclosing(link.path, untrusted.places)
        lines.append(f"the link {link.path} was not followed: a sandbox could write {place}")
        lines.append(f"once you have checked that folder: stockade clean --forget {place}")
    return lines
