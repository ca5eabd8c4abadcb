"""What outlasts one attempt at a graph: results, and hand-offs that wait for a person.

It lies in the folder of a run that stands for the whole graph. Each fact is one file, written
atomically, so a crash loses none and `stockade approve` needs no lock.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.messages import printable
from stockade.state import runs
from stockade.state.folder import digest
from stockade.typed import Any, NamedTuple

FORMAT = 1


class Finished(NamedTuple):
    """An agent's result, kept for a later attempt at the graph."""

    result: str
    task: str
    run: str
    carries: list[str]
    inputs: str = ""  # the digest of those that it was given


class Handoff(NamedTuple):
    """The inputs of an agent, which a person has to approve."""

    record: runs.Record
    agent: str
    argv: list[str]
    inputs: dict[str, str]  # the very text of each file that the agent would be given

    @property
    def digest(self) -> str:
        return digest(json.dumps([self.record.id, *self[1:]], sort_keys=True))

    @property
    def id(self) -> str:
        return f"{self.agent}-{self.digest[:16]}"

    def hold(self) -> None:
        _write(self.record, "held", self.agent, argv=self.argv, inputs=self.inputs)

    def answer(self, approved: bool) -> None:
        _write(self.record, "answers", self.digest, approved=approved)

    def verdict(self) -> bool | None:
        """What a person has said about these very bytes, if anything."""
        found = _read(self.record, "answers", self.digest)
        return bool(found["approved"]) if found else None


def waiting(record: runs.Record) -> Iterator[Handoff]:
    """For `stockade approve`. Any run may be asked."""
    folder = os.path.join(record.folder, "graph", "held")
    files = []
    with suppress(FileNotFoundError):
        files = os.listdir(folder)
    for file in sorted(files):
        name = file.removesuffix(".json")
        if name != file and (found := _read(record, "held", name)):
            handoff = Handoff(record, name, **found)
            if handoff.verdict() is None:
                yield handoff


def found_items(record: runs.Record) -> dict[str, list[str]]:
    """What each folder pattern matched when the run first met it."""
    found = _read(record, "items", "patterns")
    return dict(found["items"]) if found else {}


def keep_items(record: runs.Record, items: dict[str, list[str]]) -> None:
    if items:
        _write(record, "items", "patterns", items=found_items(record) | items)


def output_path(run: runs.Record) -> str:
    """In an agent's own run."""
    return os.path.join(run.folder, "output.txt")


def keep_output(run: runs.Record, lines: Iterable[str]) -> None:
    """Escaped, since a person will print the file."""
    text = "".join(f"{printable(line.expandtabs())}\n" for line in lines)
    write_atomically(output_path(run), text.encode())


def kept_output(run: runs.Record) -> list[str]:
    with suppress(FileNotFoundError), open(output_path(run), encoding="utf-8") as file:
        return file.read().splitlines()
    return []


def forget(record: runs.Record, agent: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_path(record, "finished", agent))


def finished(record: runs.Record, agent: str) -> Finished | None:
    found = _read(record, "finished", agent)
    return Finished(**found) if found else None


def finish(record: runs.Record, agent: str, done: Finished) -> None:
    _write(record, "finished", agent, **done._asdict())


def _path(record: runs.Record, kind: str, name: str) -> str:
    if "[" in name:  # an item can be any text
        name = f"{name.partition('[')[0]}+{digest(name)[:32]}"
    return os.path.join(record.folder, "graph", kind, f"{name}.json")


def _write(record: runs.Record, kind: str, name: str, **facts: object) -> None:
    write_atomically(_path(record, kind, name), json.dumps({"format": FORMAT, **facts}).encode())


def _read(record: runs.Record, kind: str, name: str) -> dict[str, Any] | None:
    path = _path(record, kind, name)
    # A power cut can leave a file empty, and then the work or the question is simply repeated.
    with suppress(FileNotFoundError, json.JSONDecodeError), open(path, "rb") as file:
        facts: dict[str, Any] = json.load(file)
        if facts.pop("format") != FORMAT:
            raise StockadeError(f"{path} is of another format", hint="upgrade Stockade")
        return facts
    return None
