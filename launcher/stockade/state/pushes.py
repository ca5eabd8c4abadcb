"""Pushes that wait in a run's folder for `stockade approve`, also after the run has ended."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.git import packs, protocol

MAX_PUSHES = 20


def _id(remote: str, body: bytes) -> str:
    """Named after its bytes, so that approving a name approves nothing else."""
    digest = hashlib.sha256(f"{remote}\0".encode())
    digest.update(body)
    return f"push-{digest.hexdigest()[:20]}"


def objects(body: bytes, commands: protocol.Commands) -> dict[str, packs.Object]:
    pack = body[commands.end :]
    return packs.unpack(pack, len(commands.updates[0].new) // 2) if pack else {}


class Push(NamedTuple):
    id: str
    path: str  # of its body
    facts: dict[str, Any]  # where it goes, and how to authenticate: never a credential's value

    def body(self) -> bytes:
        with open(self.path, "rb") as file:
            body = file.read()
        if _id(self.facts["remote"], body) != self.id:
            raise StockadeError(f"{self.path} has changed", hint="delete it, and push again")
        return body

    def describe(self, contents: bool) -> dict[str, Any]:
        commands = protocol.parse_commands(body := self.body())
        return {
            "remote": self.facts["remote"],
            "updates": [update._asdict() for update in commands.updates],
            **packs.describe(objects(body, commands), contents=contents),
        }

    def remove(self) -> None:
        os.unlink(f"{self.path}.json")
        os.unlink(self.path)


def stored(folder: str) -> Iterator[Push]:
    """Oldest first."""
    held = os.path.join(folder, "pushes")
    paths = []
    with suppress(FileNotFoundError):
        paths = [f"{held}/{name}" for name in os.listdir(held)]
    for path in sorted((p for p in paths if p.endswith(".json")), key=os.path.getmtime):
        with open(path) as file:
            yield Push(os.path.basename(path)[:-5], path[:-5], json.load(file))


def store(folder: str, facts: dict[str, Any], body: bytes) -> str:
    name = _id(facts["remote"], body)
    waiting = [push.id for push in stored(folder)]
    if name not in waiting:
        if len(waiting) >= MAX_PUSHES:
            raise ValueError(f"{MAX_PUSHES} pushes are held already")
        write_atomically(path := os.path.join(folder, "pushes", name), body)
        write_atomically(f"{path}.json", json.dumps(facts).encode())
    return name
