"""What outlasts one attempt at a graph: results, and hand-offs that wait for a person.

It lies in the folder of a run that stands for the whole graph. Each fact is one file, written
atomically, so a crash loses none and `stockade approve` needs no lock.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.state import runs
from stockade.state.folder import digest

FORMAT = 1
# Python calls these printable, yet they show as nothing, and a run of them can spell a message.
_INVISIBLE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


class Finished(NamedTuple):
    result: str
    task: str
    run: str
    carries: list[str]


class Handoff(NamedTuple):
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

    def facts(self) -> dict[str, Any]:
        inputs = {
            name: {"text": text, "sha256": digest(text.encode())}
            for name, text in self.inputs.items()
        }
        about = {"agent": self.agent, "command": self.argv, "inputs": inputs}
        return {"id": self.id, "kind": "hand-off", "run": self.record.id, **about}

    def lines(self) -> list[str]:
        lines = [f"{self.id}: the inputs of {self.agent} (run {self.record.id})"]
        for name, text in self.inputs.items():
            data = text.encode()
            lines.append(f"  {name}.json ({len(data)} bytes, sha256 {digest(data)})")
            shown = _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text.removesuffix("\n"))
            lines.append(f"    > {shown}")
        return lines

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


def finished(record: runs.Record, agent: str) -> Finished | None:
    found = _read(record, "finished", agent)
    return Finished(**found) if found else None


def finish(record: runs.Record, agent: str, done: Finished) -> None:
    _write(record, "finished", agent, **done._asdict())


def _path(record: runs.Record, kind: str, name: str) -> str:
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
