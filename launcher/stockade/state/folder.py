"""The state folder: its format version, its cache, and the places sandboxes could write."""

import json
import marshal
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache

from stockade import hashing
from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.typed import NamedTuple, TypeVar, cast

FORMAT = "1"
_CUT_SHORT = rb'"(?:[ !#-[\]-~]|\\.?)*+'

T = TypeVar("T")


def digest(data: bytes | str) -> str:
    return hashing.digest(os.fsencode(data)).hex()


@lru_cache(1)  # a start asks several times
def _places(path: str, text: bytes) -> frozenset[str]:
    lines = text.split(b"\n")
    with suppress(ValueError, TypeError):  # all at once is ten times as fast
        whole = [*filter(None, lines)]
        if len(found := json.loads(b"[%s]" % b",".join(whole))) == len(whole):
            return frozenset(found)
    places = set()
    for number, line in enumerate(lines, 1):
        try:
            places.add(json.loads(line))
        except ValueError:
            # A line that a full disk cut short belongs to a run that never started.
            if line and not re.fullmatch(_CUT_SHORT, line):
                raise StockadeError(
                    "this list of the folders that sandboxes could write is damaged",
                    where=f"{path}:{number}",
                    hint="write the folder there in double quotes, or remove the line",
                ) from None
    return frozenset(places)


class WritablePlaces(NamedTuple):
    """Everywhere that any run could write. What lies there stays untrusted after that run."""

    path: str  # of a file with one JSON string a line

    def load(self) -> frozenset[str]:
        try:
            with open(self.path, "rb") as file:
                return _places(self.path, file.read())
        except FileNotFoundError:
            return frozenset()

    def add(self, places: Iterable[str]) -> None:
        if new := sorted(set(places) - self.load()):
            with open(self.path, "a") as file:
                file.write("".join(f"\n{json.dumps(place)}" for place in new))

    def forget(self, place: str) -> None:
        if place not in (places := self.load()):
            hint = "name that very folder"
            raise StockadeError(f"no run was granted {place} for writing", hint=hint)
        write_atomically(self.path, "\n".join(map(json.dumps, sorted(places - {place}))).encode())


class State:
    """The user's state folder. `warn` is told of each damaged record that is passed over."""

    def __init__(self, path: str, warn: Callable[[str], None]) -> None:
        os.makedirs(path, 0o700, exist_ok=True)
        self.named = path
        self.path = os.path.realpath(path)
        self.warn = cache(warn)  # records are read several times
        self.writable = WritablePlaces(self.join("writable.jsonl"))
        status = os.stat(self.path)
        if status.st_uid != os.getuid():
            raise StockadeError(
                f"the state folder {path} belongs to another user",
                hint="set HOME or XDG_STATE_HOME to a folder of your own",
            )
        if status.st_mode & 0o077:
            os.chmod(self.path, 0o700)
        self._check_format()

    def join(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def _check_format(self) -> None:
        marker = self.join("format")
        try:
            with open(marker, errors="replace") as file:
                found = file.read(20).strip()
        except FileNotFoundError:
            write_atomically(marker, f"{FORMAT}\n".encode())
            return
        if found != FORMAT:
            raise StockadeError(
                f"{marker} says format '{found}', and this Stockade reads format {FORMAT}",
                hint="upgrade Stockade, or set XDG_STATE_HOME to another folder",
            )

    def cached(
        self, key: object, compute: Callable[[], T], keep: Callable[[T], bool] | None = None
    ) -> T:
        """The result of `compute`, which is plain data and depends on the key alone."""
        code = os.stat(compute.__code__.co_filename)  # an upgrade outdates what it computed
        name = digest(repr((key, sys.hexversion, code.st_ino, code.st_mtime_ns)))
        path = self.join("cache", name)
        with suppress(FileNotFoundError), open(path, "rb") as file:
            checksum, _, data = file.read().partition(b"\n")
            if checksum == digest(data).encode():
                return cast(T, marshal.loads(data))
        value = compute()
        if keep and not keep(value):
            return value
        data = marshal.dumps(value)  # type: ignore[arg-type]
        write_atomically(path, digest(data).encode() + b"\n" + data)
        return value

    def prune_cache(self, cutoff: float) -> None:
        with suppress(FileNotFoundError):
            for entry in os.scandir(self.join("cache")):
                if "." not in entry.name and entry.stat().st_mtime < cutoff:
                    os.unlink(entry.path)

    def unswept(self) -> list[str]:
        """A file for each run whose last sweep is still to come."""
        folder = self.join("unswept")
        try:
            return [f"{folder}/{name}" for name in os.listdir(folder) if "." not in name]
        except FileNotFoundError:
            return []
