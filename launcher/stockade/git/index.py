"""Reads a hostile index file (gitformat-index(5)), more strictly than git does. No I/O.

Git believes its index: it writes to whatever paths are there, takes a file for unchanged if its
recorded times match, and commits the trees of its cache without building them again.
"""

import struct
from collections.abc import Iterator
from itertools import groupby, pairwise

from stockade import hashing, lazy
from stockade.typed import NamedTuple

GITLINK = 0o160000
_ASSUME_UNCHANGED, _EXTENDED, _NAME_LENGTH = 0x8000, 0x4000, 0xFFF
_SKIP_WORKTREE = 0x4000
# A name may repeat the one before, so a small file could spell out more than fits in memory.
_MAX_NAMES, _MAX_FOLDER = 256 * 1024 * 1024, 16384
_UNSAFE_PATH = lazy.expression(rb"(?i)(?:^|/)(?:\.{0,2}|\.git)(?:/|\Z)")
_TREE_NODE = lazy.expression(rb"([^\0]*)\0(-?[0-9]{1,10}) ([0-9]{1,10})\n")


class Entry(NamedTuple):
    """One path of the index."""

    name: bytes
    stage: int
    mode: int
    id: bytes
    stat: bytes  # as recorded: times, inode, owner and size
    ignored: bool  # assume-unchanged or skip-worktree: git does not look at the file

    @property
    def stamp(self) -> tuple[int, ...]:
        """ctime and mtime, each in seconds and nanoseconds, then the inode and the size."""
        return struct.unpack(">4I4xI12xI", self.stat)

    @property
    def mtime(self) -> int:
        return int.from_bytes(self.stat[8:12])


class Index(NamedTuple):
    """The entries in order, and each extension by its signature."""

    entries: list[Entry]
    extensions: dict[bytes, bytes]


def safe_path(name: bytes) -> bool:
    """Does it stay in the working tree, and out of every git directory?"""
    return not _UNSAFE_PATH.search(name.removesuffix(b"/"))


def parse(data: bytes, object_format: str) -> Index:
    """Raises ValueError wherever git's reading could differ from this one."""
    if not data:
        return Index([], {})
    try:
        return _parse(data, len(hashing.digest(b"", object_format)))
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None


def _parse(data: bytes, id_size: int) -> Index:
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("it is no index")
    fixed = struct.Struct(f">40s{id_size}sH")
    entries, starts, at, name, room = [], [], 12, b"", _MAX_NAMES
    for _ in range(count):
        starts.append(at)
        stat, object_id, flags = fixed.unpack_from(data, at)
        at += fixed.size
        more = int.from_bytes(data[at : at + 2]) if flags & _EXTENDED else 0
        at += 2 if flags & _EXTENDED else 0
        kept, at = _shared_prefix(data, at, name) if version == 4 else (b"", at)
        end = data.index(b"\0", at)
        name = kept + data[at:end]
        if (room := room - len(kept)) < 0:
            raise ValueError("its names are too long")
        if min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("a name has the wrong length")
        at = end + 1 if version == 4 else starts[-1] + ((end - starts[-1] + 8) & ~7)
        ignored = bool(flags & _ASSUME_UNCHANGED or more & _SKIP_WORKTREE)
        mode = int.from_bytes(stat[24:28])
        entries.append(Entry(name, flags >> 12 & 3, mode, object_id, stat, ignored))
    extensions = _extensions(data[at:-id_size])
    _check_offsets(data[:-id_size], extensions, starts, at)
    if b"link" not in extensions and any(a[:2] >= b[:2] for a, b in pairwise(entries)):
        raise ValueError("its entries are out of order")
    return Index(entries, extensions)


def _shared_prefix(data: bytes, at: int, previous: bytes) -> tuple[bytes, int]:
    dropped = data[at] & 127
    while data[at] & 128 and dropped <= len(previous):
        at += 1
        dropped = (dropped + 1) << 7 | data[at] & 127
    if dropped > len(previous):
        raise ValueError("a name is malformed")
    return previous[: len(previous) - dropped], at + 1


def _extensions(data: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    while at < len(data):
        name, size = struct.unpack_from(">4sI", data, at)
        if name in found or at + 8 + size > len(data):
            raise ValueError("an extension is malformed")
        found[name] = data[at + 8 : (at := at + 8 + size)]
    return found


def _check_offsets(
    data: bytes, extensions: dict[bytes, bytes], starts: list[int], end: int
) -> None:
    """With these two extensions git reads in parallel, from wherever they point."""
    for at in (-32, -44):
        if data[at : at + 4] == b"EOIE" and int.from_bytes(data[at + 8 : at + 12]) != end:
            raise ValueError("its table of offsets is wrong")
    number = 0
    for offset, count in struct.iter_unpack(">II", extensions.get(b"IEOT", b"")[4:]):
        if starts[number] != offset:
            raise ValueError("its table of offsets is wrong")
        number += count


def under_false_trees(index: Index, object_format: str) -> Iterator[Entry]:
    """An entry from each folder whose cached tree is not what the entries make."""
    true: dict[bytes, tuple[list[Entry], bytes]] = {}

    def build(folder: bytes, entries: list[Entry]) -> bytes:
        rows = []
        for name, group in groupby(entries, lambda e: _first_name(e.name[len(folder) :])):
            below = list(group)
            if below[0].name == folder + name:  # a file, or a folder of a sparse index
                rows.append(b"%o %s\0%s" % (below[0].mode, name.rstrip(b"/"), below[0].id))
            else:
                rows.append(b"40000 %s\0%s" % (name[:-1], build(folder + name, below)))
        body = b"".join(rows)
        true[folder] = (
            entries,
            hashing.digest(b"tree %d\0%s" % (len(body), body), object_format),
        )
        return true[folder][1]

    if cache := index.extensions.get(b"TREE"):
        try:
            id_size = len(build(b"", index.entries))
        except RecursionError:
            raise ValueError("its paths are nested too deeply") from None
        for folder, count, cached in _cached_trees(cache, id_size):
            entries, made = true.get(folder, ([], b""))
            if entries and (count, cached) != (len(entries), made):
                yield min(entries, key=lambda entry: entry.ignored)


def _first_name(path: bytes) -> bytes:
    return path[: path.find(b"/") + 1] or path


def _cached_trees(data: bytes, id_size: int) -> Iterator[tuple[bytes, int, bytes]]:
    parents, at = [(b"", 1)], 0  # each with the number of its subtrees that are still to come
    while parents:
        parent, left = parents.pop()
        if left:
            if not (node := _TREE_NODE.match(data, at)):
                raise ValueError("its cache of trees is malformed")
            folder, at = parent + node[1] + b"/" if at else b"", node.end()
            if len(folder) > _MAX_FOLDER:
                raise ValueError("its paths are nested too deeply")
            parents += ((parent, left - 1), (folder, int(node[3])))
            if int(node[2]) >= 0:
                yield folder, int(node[2]), data[at : (at := at + id_size)]
