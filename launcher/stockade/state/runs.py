"""The run store: a folder for each run, which says what ran where and whether it still does."""

import fcntl
import json
import os
import time
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.state import audit
from stockade.state.folder import State

_RECORD = "run.json"
_LOCK = "lock"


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

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "graph" or value}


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
        self._save(**info.to_json())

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


def newest_first(state: State) -> list[Record]:
    names, found = [], []
    with suppress(FileNotFoundError):
        names = os.listdir(state.join("runs"))
    for name in names:
        try:
            found.append(read(state.join("runs", name)))
        except (FileNotFoundError, NotADirectoryError):
            continue  # it is starting, or being removed
        except ValueError:
            state.warn(f"{state.join('runs', name, _RECORD)} is damaged, so that run is left out")
    return sorted(found, key=lambda record: -record.info.started)


def find(state: State, workspace: str, name: str | None, *, live: bool = False) -> Record:
    """A run by its id, or the start or end of it. Without a name, the workspace's latest."""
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
