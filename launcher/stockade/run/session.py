"""The one way from a request to an Outcome: a plan, a record, a sandbox, and a command in it."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial

from stockade.errors import EXIT_REFUSED, StockadeError
from stockade.fs import tree
from stockade.host.facts import HostFacts
from stockade.host.untrusted import Untrusted
from stockade.plan.build import build
from stockade.plan.model import Mount, Plan
from stockade.policy.model import Policy
from stockade.run import calls, labels, launch
from stockade.run.context import Context
from stockade.state import audit, events, runs
from stockade.typed import TYPE_CHECKING, NamedTuple
from stockade.workspace.protect import recovery

if TYPE_CHECKING:
    from stockade.run.command import Outcome

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


class Request(NamedTuple):
    """What to run, and under which policy."""

    policy: Policy
    argv: Sequence[str]  # empty for an idle sandbox
    audit: str | None = None  # a file that gets a copy of the log
    resume: runs.Record | None = None
    streams: Mapping[int, int] = {}  # descriptors that stand in for the launcher's own
    mounts: tuple[Mount, ...] = ()  # of folders inside the run's own, by their names there
    finds_downloads: bool = True  # registries may be asked where their downloads come from
    probing: bool = False  # the command is `verify`'s, which needs no tools and runs no git
    report: str | None = None  # a file that the caller writes afterwards, so the sandbox must not
    name: str | None = None
    watched: Callable[[], bool] | None = None  # of a detached run: is anybody attached?
    owner: Sequence[int] = ()  # the run ends as soon as one of these descriptors is readable
    home: str | None = None  # a folder inside the run's own, in which a temporary home is kept

    @property
    def program(self) -> str:
        return self.argv[0] if self.argv else ""


class Run:
    """One run. Its plan can be looked at first, and nothing is stored until it is executed."""

    def __init__(self, request: Request, host: HostFacts) -> None:
        self.request, self._host = request, host
        self.record = request.resume or runs.new(host.state)
        self._log_start = os.path.getsize(self.record.log_path) if request.resume else 0

    @cached_property
    def plan(self) -> Plan:
        request, folder = self.request, self.record.folder
        return build(
            request.policy,
            self._host,
            command="" if request.probing else request.program,
            run=self.record.id,
            audit=None if request.audit in _STREAMS else request.audit,
            report=request.report,
            more=[each._replace(source=f"{folder}/{each.source}") for each in request.mounts],
            uses_git=not request.probing,
            home_store=request.home and f"{folder}/{request.home}",
        )

    def incidents(self) -> Iterator[events.Event]:
        """Of this execution alone."""
        if os.path.exists(self.record.log_path):
            yield from audit.incidents(self.record.log_path, self._host.state.warn, self._log_start)

    def execute(
        self,
        warn: Callable[[str], None],
        on_checked: Callable[[int], object] = lambda _: None,
        hint: Callable[[str], None] = lambda _: None,
    ) -> "Outcome":
        """`on_checked` gets the pid of the checked process, just before it becomes the command."""
        request, record, state = self.request, self.record, self._host.state
        with ExitStack() as stack:
            copies = self._log_copies(stack)  # first, so that the plan can protect the file
            plan = self.plan
            for warning in plan.warnings:
                warn(warning)
            _stand_in(request.streams, stack)
            mode, label = plan.policy.workspace.value, labels.of(request.argv, plan.start)
            info = runs.Info(plan.workspace, request.program, time.time(), mode, command=label)
            info = info._replace(name=request.name, detached=bool(request.watched))
            kept = audit_copies(record, [plan.policy], self._host, stack)
            with runs.naming(state, record, request.name):
                os.makedirs(record.folder, 0o700, exist_ok=True)
                record.hold(stack)
                listener = calls.listen(record.folder, stack)
                log = stack.enter_context(recorded(record, info, kept, copies))
            context = Context(state, record.folder, log, warn, request.finds_downloads, hint)
            context = context._replace(idle=not request.argv, watched=request.watched)
            callers = calls.Calls(listener, plan, context, request.owner)
            command = cache(lambda: _prepared(plan, request.argv))
            try:
                with launch.sandbox(plan, context, command) as sandbox:
                    outcome = command()(sandbox, context, callers, on_checked)
            except Exception:
                with suppress(OSError, StockadeError):
                    recovery.recover(state)  # in case it was the watcher that died
                raise
            end(record, log, outcome.status)
            return outcome

    def _log_copies(self, stack: ExitStack) -> list[int]:
        if not (path := self.request.audit):
            return []
        if path not in _STREAMS:
            Untrusted.of(self.request.policy, *self._host[:2]).follow(path, "--audit")
        descriptor = os.dup(_STREAMS[path]) if path in _STREAMS else audit.open_log(path)
        stack.callback(os.close, descriptor)
        return [descriptor]

    def forget(self) -> bool:
        """Remove a trial's record, unless it has the only copy of a file of the user's."""
        if any(isinstance(event, events.Quarantine) for event in self.incidents()):
            return False
        tree.remove(self.record.folder)
        return True


def _prepared(plan: Plan, argv: Sequence[str]) -> Callable[..., "Outcome"]:
    """What a command needs, and its sandbox does not."""
    from stockade.run import command, starting

    start = starting.event(argv[0] if argv else "", plan.workspace, plan.policy)
    return partial(command.execute, argv, start)


def audit_copies(
    record: runs.Record, policies: Sequence[Policy], host: HostFacts, stack: ExitStack
) -> dict[str, int]:
    """The run's file in each folder that `audit` names, by the folder."""
    opened = {}
    for setting, policy in {each.audit: each for each in policies if each.audit}.items():
        folder = Untrusted.of(policy, *host[:2]).follow(*setting).path
        if folder in opened:
            continue
        try:
            opened[folder] = audit.open_copy(folder, record.id)
        except OSError as error:
            managed = setting.origin.source in policy.managed.files
            raise StockadeError(
                f"cannot keep a copy of the log in {setting.value}: {error.strerror}",
                where=setting.origin,
                hint=f"{'ask the administrator to ' * managed}make it a folder that you can write",
            ) from None
        stack.callback(os.close, opened[folder])
    return opened


@contextmanager
def recorded(
    record: runs.Record, info: runs.Info, kept: Mapping[str, int], copies: Sequence[int] = ()
) -> Iterator[audit.AuditLog]:
    """Begins the record of a run that is held. An error ends it with Stockade's own status."""
    record.begin(info)
    for folder in kept:
        record.note_copy(folder)
    log = audit.AuditLog(record.id, [audit.open_log(record.log_path), *kept.values(), *copies])
    try:
        yield log
    except Exception as error:
        with suppress(OSError):
            end(record, log, EXIT_REFUSED, str(error))
        raise
    finally:
        os.close(log.descriptors[0])


def end(record: runs.Record, log: audit.AuditLog, status: int, error: str | None = None) -> None:
    log.record(events.End(status, error))
    record.end(status)


def _stand_in(streams: Mapping[int, int], stack: ExitStack) -> None:
    """For a caller that prints a report afterwards, since a run gives up the launcher's streams."""
    for stream in range(3) if streams else ():
        stack.callback(os.close, saved := os.dup(stream))
        stack.callback(os.dup2, saved, stream)
    for stream, descriptor in streams.items():
        os.dup2(descriptor, stream)
