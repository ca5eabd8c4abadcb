"""Pushes that wait in a run's folder for `stockade approve`, also after the run has ended."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.policy.model import Source
from stockade.typed import NamedTuple

FORMAT = 2  # the first had no SSH and no large files, and is still written where it will do
MAX_PUSHES = 20
_MAX_LARGE_FILES = 4 * 1024**3


def _id(remote: str, body: bytes) -> str:
    """Named after its bytes, so that approving a name approves nothing else."""
    digest = hashlib.sha256(f"{remote}\0".encode())
    digest.update(body)
    return f"push-{digest.hexdigest()[:20]}"


class Login(NamedTuple):
    """A credential that a held push uses: where to read it again, and never its value."""

    name: str
    placeholder: str
    source: Source


class Destination(NamedTuple):
    """Where a held push goes, and how to authenticate both ends."""

    remote: str
    host: str
    port: int
    address: str  # where the name led during the run
    path: str
    secure: bool
    headers: list[tuple[str, str]]
    credentials: list[Login]
    system: str | None  # the file of the system's certificate authorities
    authorities: list[str]  # the others, as DER in hex
    # The run's denied networks with their ports and origin: the name may lead there by then.
    denied: list[tuple[str, tuple[int, ...], str]]
    ssh: bool = False  # then `remote` is the entry's, and the user's ssh does the rest
    large_files: Sequence[str] = ()  # the held LFS objects that its pointers name


class Push(NamedTuple):
    """A held push: the request's body in a file, and its destination beside it."""

    id: str
    path: str  # of its body
    destination: Destination

    def body(self) -> bytes:
        with open(self.path, "rb") as file:
            body = file.read()
        if _id(self.destination.remote, body) != self.id:
            raise StockadeError(f"{self.path} has changed", hint="delete it, and push again")
        return body

    def large_file(self, oid: str) -> str:
        return f"{os.path.dirname(self.path)}/lfs/{oid}"

    def remove(self) -> None:
        os.unlink(f"{self.path}.json")
        os.unlink(self.path)
        others = stored(os.path.dirname(os.path.dirname(self.path)))
        needed = {oid for push in others for oid in push.destination.large_files}
        for oid in set(self.destination.large_files) - needed:
            with suppress(FileNotFoundError):
                os.unlink(self.large_file(oid))


def holds_large_file(folder: str, oid: str) -> bool:
    return os.path.exists(f"{folder}/pushes/lfs/{oid}")


def hold_large_file(folder: str, oid: str, size: int, parts: Iterable[bytes]) -> None:
    """For an object whose id has been checked. It waits for a push that names it."""
    os.makedirs(held := f"{folder}/pushes/lfs", 0o700, exist_ok=True)
    if size + sum(e.stat().st_size for e in os.scandir(held) if e.name != oid) > _MAX_LARGE_FILES:
        raise ValueError(f"a run holds at most {_MAX_LARGE_FILES >> 30} GiB of large files")
    with open(draft := f"{held}/draft", "wb") as file:
        file.writelines(parts)
    os.replace(draft, f"{held}/{oid}")


def stored(folder: str) -> Iterator[Push]:
    """Oldest first."""
    held = os.path.join(folder, "pushes")
    paths = []
    with suppress(FileNotFoundError):
        paths = [f"{held}/{name}" for name in os.listdir(held)]
    for path in sorted((p for p in paths if p.endswith(".json")), key=os.path.getmtime):
        yield Push(os.path.basename(path)[:-5], path[:-5], _read(path))


def _read(path: str) -> Destination:
    with open(path) as file:
        fields = {"v": 1, "denied": [], **json.load(file)}
    if fields.pop("v") not in (1, FORMAT):
        raise StockadeError(f"{path} is from a newer Stockade", hint="approve it with that one")
    for number, login in enumerate(fields["credentials"]):
        kind, words, field, ttl = login.pop("source")
        source = Source(kind, tuple(words), tuple(field), ttl)
        fields["credentials"][number] = Login(**login, source=source)
    return Destination(**fields)


def store(folder: str, destination: Destination, body: bytes) -> str:
    name = _id(destination.remote, body)
    waiting = [push.id for push in stored(folder)]
    if name not in waiting:
        if len(waiting) >= MAX_PUSHES:
            raise ValueError(f"{MAX_PUSHES} pushes are held already")
        logins = [login._asdict() for login in destination.credentials]
        fields = {"v": FORMAT, **destination._asdict(), "credentials": logins}
        if not (destination.ssh or destination.large_files):
            fields = {k: v for k, v in fields.items() if k not in Destination._field_defaults}
            fields["v"] = 1
        write_atomically(path := os.path.join(folder, "pushes", name), body)
        write_atomically(f"{path}.json", json.dumps(fields).encode())
    return name
