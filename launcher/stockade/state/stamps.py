"""How the host's files stood when a layer was made.

The file `stamps` is written once: the count, a packed stamp for each name, and the names, each
ended by a zero byte. It is read only when needed. Later changes are in the layer's own record.
"""

import os
import struct
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, starmap
from operator import attrgetter

from stockade.fs.files import write_atomically

Stamp = list[int]
Batch = tuple[list[str], bytes | list[Stamp]]
_FIELDS = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ino", "st_ctime_ns")
_PACKED, _COUNT = struct.Struct("<QQqQq"), struct.Struct("<Q")


def stamp(status: os.stat_result) -> Stamp:
    return list(_FIELDS(status))


def batch(paths: list[str], statuses: list[os.stat_result]) -> Batch:
    try:
        return paths, b"".join(starmap(_PACKED.pack, map(_FIELDS, statuses)))
    except struct.error:  # a time that is centuries away
        return paths, list(map(stamp, statuses))


class Stamps(MutableMapping[str, Stamp]):
    """By path below the layer's target. `changed` has None for a name that has been removed."""

    def __init__(self, layer_folder: str, changed: dict[str, Stamp | None]) -> None:
        self._path, self.changed = f"{layer_folder}/stamps", changed

    @cached_property
    def _table(self) -> tuple[list[str], bytes]:
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            packed = file.read(_COUNT.unpack(file.read(_COUNT.size))[0] * _PACKED.size)
            return os.fsdecode(file.read()).split("\0")[:-1], packed
        return [], b""

    @cached_property
    def _places(self) -> dict[str, int]:
        names, packed = self._table
        return dict(zip(names, range(0, len(packed), _PACKED.size), strict=True))

    def fill(self, batches: list[Batch]) -> None:
        """For a new layer."""
        names, parts = [], []
        for paths, found in batches:
            if isinstance(found, bytes):
                names += paths
                parts.append(found)
            else:
                self.changed.update(zip(paths, found, strict=True))
        self._table = names, b"".join(parts)
        listed = os.fsencode("\0".join((*names, "")))
        write_atomically(self._path, _COUNT.pack(len(names)) + self._table[1] + listed)

    def newest_first(self) -> Iterator[str]:
        """As they were at first, by their ctimes."""
        names, packed = self._table
        times = memoryview(packed).cast("q")[4::5].tolist()
        order = sorted(range(len(names)), key=times.__getitem__, reverse=True)
        return filter(self.__contains__, map(names.__getitem__, order))

    def __getitem__(self, name: str) -> Stamp:
        if name not in self.changed:
            return list(_PACKED.unpack_from(self._table[1], self._places[name]))
        if (found := self.changed[name]) is None:
            raise KeyError(name)
        return found

    def __contains__(self, name: object) -> bool:
        return bool(self.changed.get(name, name in self._places))  # type: ignore[call-overload]

    def __setitem__(self, name: str, value: Stamp) -> None:
        self.changed[name] = value

    def __delitem__(self, name: str) -> None:
        self.changed[name] = None

    def __iter__(self) -> Iterator[str]:
        if not self.changed:
            return iter(self._table[0])
        first = (name for name in self._table[0] if name not in self.changed)
        return chain(first, (name for name, found in self.changed.items() if found))

    def __len__(self) -> int:
        return sum(1 for _ in self)
