"""The run store: a folder for each run, which says what ran where and whether it still does."""

import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.state import audit
from stockade.state.folder import State
from stockade.typed import Any, NamedTuple

_RECORD = "run.json"
_LOCK = "lock"
_REVIEWS, _COMPLETE = "reviews", "complete"
LAUNCHER_SOCKET = "launcher"
_OPTIONAL = ("graph", "name", "detached")
_ID = r"\d{8}-\d{6}-[0-9a-f]{6}"


class Info(NamedTuple):
    """What run.json says of a run."""

    workspace: str
    program: str
    started: float
    mode: str  # the workspace's, or `graph`
    status: int | None = None  # None until it has ended, and if it was killed
    graph: str | None = None  # the file, for a run that stands for a whole graph
    command: str | None = None  # without any word that could be a secret
    ended: float | None = None
    name: str | None = None
    detached: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            key: value for key, value in self._asdict().items() if value or key not in _OPTIONAL
        }


class Record(NamedTuple):
    """One run's folder."""

    id: str
    folder: str
    facts: dict[str, Any]  # run.json as it is stored; empty until the run has begun

    @property
    def info(self) -> Info:
        return Info(**{name: self.facts[name] for name in Info._fields if name in self.facts})

    @property
    def begun(self) -> bool:
        return bool(self.facts)

    @property
    def workspace(self) -> str:
        return self.info.workspace

    @property
    def log_path(self) -> str:
        return os.path.join(self.folder, audit.FILE_NAME)

    @property
    def live(self) -> bool:
        with open(os.path.join(self.folder, _LOCK), "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def wait(self) -> None:
        """Until it is not live."""
        with open(os.path.join(self.folder, _LOCK), "a") as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def goes_by(self, name: str) -> bool:
        return bool(name) and (self.id.startswith(name) or self.id.endswith(name))

    def note_copy(self, folder: str) -> None:
        """Later events go there too, such as those of a push that is approved after the run."""
        self._save(audit=[*dict.fromkeys((*self.facts.get("audit", ()), folder))])

    def reopen_log(self, stack: ExitStack) -> audit.AuditLog:
        """With its copies. Raises OSError unless all of them can be written."""
        descriptors = [audit.open_log(self.log_path)]
        stack.callback(os.close, descriptors[0])
        for folder in self.facts.get("audit", ()):
            descriptors.append(audit.open_copy(folder, self.id))
            stack.callback(os.close, descriptors[-1])
        return audit.AuditLog(self.id, descriptors)

    def begin(self, info: Info) -> None:
        self.facts.pop("detached", None)  # of the run that this one resumes, whose name stays
        self._save(**info.to_json())
        if info.mode == "review":
            _enter(os.path.join(os.path.dirname(os.path.dirname(self.folder)), _REVIEWS), self.id)

    def end(self, status: int) -> None:
        self._save(status=status, ended=time.time())

    def _save(self, **facts: object) -> None:
        self.facts.update(facts)
        write_atomically(os.path.join(self.folder, _RECORD), json.dumps(self.facts).encode())

    def hold(self, stack: ExitStack) -> None:
        """Mark it live until the stack closes, or this process dies."""
        file = stack.enter_context(open(os.path.join(self.folder, _LOCK), "a"))  # noqa: SIM115
        if self.live:
            raise StockadeError(f"run {self.id} is in use", hint="wait for it to end, or stop it")
        fcntl.flock(file, fcntl.LOCK_EX)


def new(state: State) -> Record:
    """Nothing is on disk until it is held and begun."""
    name = audit.new_run_id()
    return Record(name, state.join("runs", name), {})


def read(folder: str) -> Record:
    with open(os.path.join(folder, _RECORD)) as file:
        return Record(os.path.basename(folder), folder, json.load(file))


def _stored(state: State, wanted: Callable[[str], object] = bool) -> Iterator[Record]:
    """From the latest id down, each read only when it is reached."""
    names = []
    with suppress(FileNotFoundError):
        names = os.listdir(state.join("runs"))
    return _read_each(state, names, wanted)


def _read_each(
    state: State, names: Iterable[str], wanted: Callable[[str], object]
) -> Iterator[Record]:
    top = state.join("runs")
    for name in sorted(names, reverse=True):
        try:
            if wanted(folder := f"{top}/{name}"):
                yield read(folder)
        except (FileNotFoundError, NotADirectoryError):
            continue  # it is starting, or being removed
        except ValueError:
            state.warn(f"{folder}/{_RECORD} is damaged, so that run is left out")


def newest_first(state: State, wanted: Callable[[str], object] = bool) -> list[Record]:
    """`wanted` picks runs by their folders, which is quicker than reading them."""
    return sorted(_stored(state, wanted), key=lambda record: -record.info.started)


def _enter(index: str, name: str) -> None:
    os.makedirs(index, 0o700, exist_ok=True)
    open(f"{index}/{name}", "a").close()


def ended_reviews(state: State, holds: Callable[[str], object]) -> list[Record]:
    """Those whose folder `holds` work, newest first. An index spares a start the reading of all."""
    index, found = state.join(_REVIEWS), list[Record]()
    if not os.path.exists(f"{index}/{_COMPLETE}"):  # 0.1.0 kept none
        for record in _stored(state, holds):
            _enter(index, record.id)
        _enter(index, _COMPLETE)
    for run in set(os.listdir(index)) - {_COMPLETE}:
        with suppress(FileNotFoundError):
            if Record(run, folder := state.join("runs", run), {}).live:
                continue
            if holds(folder):
                found += (r for r in _read_each(state, [run], bool) if r.info.mode == "review")
                continue
        with suppress(FileNotFoundError):
            os.unlink(f"{index}/{run}")
    return sorted(found, key=lambda record: -record.info.started)


def named(state: State, name: str) -> Record | None:
    """By its whole id, or the name that it was given: the live one, or else the latest."""
    if re.fullmatch(_ID, name):
        with suppress(FileNotFoundError, ValueError):
            return read(state.join("runs", name))
    ended = []
    for record in (each for each in _stored(state) if each.facts.get("name") == name):
        if record.live:
            return record
        ended.append(record)
    return max(ended, key=lambda record: record.info.started, default=None)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name) or re.fullmatch(f"latest|{_ID}", name):
        raise StockadeError(
            f"'{name[:80]}' cannot be a run's name",
            hint="use up to 64 letters, digits, dots, dashes and underscores, such as fix-login",
        )


@contextmanager
def naming(state: State, record: Record, name: str | None) -> Iterator[None]:
    """Around the beginning of a run. No two live ones have the same name."""
    if name is None and not record.facts.get("name"):  # one that is resumed keeps its own
        yield
        return
    if name is not None:
        check_name(name)
    os.makedirs(index := state.join("named"), 0o700, exist_ok=True)
    with open(state.join("names.lock"), "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        for other in _still_live(state, index):
            if other.info.name == name:
                raise StockadeError(
                    f"the live run {other.id} is already named {name}",
                    hint=f"choose another name, or: stockade stop {name}",
                )
        _enter(index, record.id)
        yield


def _still_live(state: State, index: str) -> Iterator[Record]:
    """Of the runs in an index, which spares a start the reading of all. The others leave it."""
    for run in os.listdir(index):
        with suppress(FileNotFoundError, ValueError):
            if (record := read(state.join("runs", run))).info.status is None and record.live:
                yield record
                continue
        os.unlink(f"{index}/{run}")


def find(state: State, workspace: str, name: str | None, *, live: bool = False) -> Record:
    """A run by its name or id, or the start or end of that. With none, the workspace's latest."""
    if name and (record := named(state, name)):
        if live and not record.live:
            raise StockadeError(
                f"'{name}' names no live run: it has ended", hint="see: stockade runs"
            )
        return record
    records = [record for record in newest_first(state) if not live or record.live]
    if name is None:
        records = [record for record in records if record.workspace == workspace][:1]
    else:
        records = [record for record in records if record.goes_by(name)]
    if len(records) == 1:
        return records[0]
    what = "live run" if live else "run"
    if name is None:
        raise StockadeError(f"{workspace} has no {what}", hint="see: stockade runs --all")
    how_many = "more than one" if records else "no"
    raise StockadeError(f"'{name}' names {how_many} {what}", hint="see: stockade runs --all")
