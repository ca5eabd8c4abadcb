"""Reads an untrusted git pack (gitformat-pack(5)) within a budget, and says what it carries."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

from stockade.git.protocol import Commands
from stockade.typed import Any, NamedTuple

MAX_BYTES = 256 * 1024 * 1024  # unpacked
_MAX_STEPS = 2_000_000  # through trees; a long path takes several
_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_OFFSET_DELTA, _NAMED_DELTA = 6, 7
_SHORTEST_DELTA = 4
_STEP = 16384
_OVERHEAD = 256  # charged for each object, so that empty ones are limited too


class Object(NamedTuple):
    """A commit, tree, blob or tag, with any delta applied."""

    kind: str
    data: bytes


def _number(digits: bytes) -> int:
    return sum((byte & 127) << 7 * n for n, byte in enumerate(digits))


class _Pack:
    def __init__(self, data: bytes, id_size: int) -> None:
        self.data, self.at = data, 12
        self._id_size = id_size
        self._room = MAX_BYTES

    def spend(self, size: int) -> None:
        self._room -= size + _OVERHEAD
        if self._room < 0:
            raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20} MiB")

    def _byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def entry(self) -> tuple[int, int | str | None, bytes]:
        """Its type, the offset or id of its base, and its content."""
        start, byte = self.at, self._byte()
        kind, size, shift = byte >> 4 & 7, byte & 15, 4
        while byte & 128 and shift < 64:
            size, shift = size | ((byte := self._byte()) & 127) << shift, shift + 7
        base: int | str | None = None
        if kind == _OFFSET_DELTA:
            distance = (byte := self._byte()) & 127
            while byte & 128 and distance < start:
                distance = (distance + 1) << 7 | (byte := self._byte()) & 127
            base = start - distance
        elif kind == _NAMED_DELTA:
            base = self.data[self.at : self.at + self._id_size].hex()
            self.at += self._id_size
        self.spend(size)
        inflater, content = zlib.decompressobj(), bytearray()
        while not inflater.eof and len(content) <= size and self.at < len(self.data):
            step = self.data[self.at : self.at + _STEP]
            content += inflater.decompress(step, size + 1 - len(content))
            self.at += len(step) - len(inflater.unused_data)
        if not inflater.eof or len(content) != size:
            raise ValueError("an object has the wrong size")
        return kind, base, bytes(content)

    def patched(self, base: bytes, delta: bytes) -> bytes:
        """As strict as git, so that what is searched and shown is what a server would store."""
        sizes = re.match(rb"([\x80-\xff]{0,8}[\0-\x7f])" * 2, delta)
        if not sizes or len(delta) < _SHORTEST_DELTA or _number(sizes[1]) != len(base):
            raise ValueError("a delta is malformed")
        self.spend(size := _number(sizes[2]))
        result, at = bytearray(), sizes.end()
        while at < len(delta) and len(result) < size:
            code, at = delta[at], at + 1
            if not code:
                raise ValueError("a delta is malformed")
            if code < 128:
                result += delta[at : at + code]
                at += code
                continue
            number = 0
            for n in (n for n in range(7) if code >> n & 1):
                number, at = number | delta[at] << 8 * n, at + 1
            offset, length = number & 0xFFFFFFFF, number >> 32 or 0x10000
            if offset + length > len(base):
                raise ValueError("a delta is malformed")
            result += base[offset : offset + length]
        if len(result) != size or at != len(delta):
            raise ValueError("a delta is malformed")
        return bytes(result)


def unpack(data: bytes, id_size: int) -> dict[str, Object]:
    """Every object by its id, in the pack's order. ValueError unless all of it can be read."""
    algorithm = "sha1" if id_size == 20 else "sha256"
    checksum = hashlib.new(algorithm, memoryview(data)[:-id_size]).digest()
    if data[:8] != b"PACK\0\0\0\2" or data[-id_size:] != checksum:
        raise ValueError("not a git pack")
    pack = _Pack(data, id_size)
    waiting: dict[int | str | None, list[tuple[int, int, bytes]]] = {}
    found: dict[int, tuple[str, Object]] = {}
    try:
        for _ in range(int.from_bytes(data[8:12])):
            start = pack.at
            kind, base, content = pack.entry()
            waiting.setdefault(base, []).append((start, kind, content))
        ready = [(at, Object(_KINDS[kind], content)) for at, kind, content in waiting.pop(None, ())]
        while ready:
            at, each = ready.pop()
            header = b"%s %d\0" % (each.kind.encode(), len(each.data))
            found[at] = (hashlib.new(algorithm, header + each.data).hexdigest(), each)
            for start, _, delta in (*waiting.pop(at, ()), *waiting.pop(found[at][0], ())):
                ready.append((start, Object(each.kind, pack.patched(each.data, delta))))
    except (LookupError, zlib.error):
        raise ValueError("the pack is malformed") from None
    if waiting:
        raise ValueError("it builds on objects that it does not carry; push with --no-thin")
    if pack.at != len(data) - id_size:
        raise ValueError("there is more than a pack in it")
    return dict(found[at] for at in sorted(found))


def commits(data: bytes, id_size: int) -> Iterator[tuple[str, bytes]]:
    """Those that can be read from the start of a pack, which may be thin or cut short."""
    pack, algorithm = _Pack(data, id_size), "sha1" if id_size == 20 else "sha256"
    bases: dict[int | str | None, bytes] = {}
    with suppress(LookupError, ValueError, zlib.error):
        for _ in range(int.from_bytes(data[8:12])):
            start = pack.at
            kind, base, content = pack.entry()
            if base in bases:
                content = pack.patched(bases[base], content)
            elif _KINDS.get(kind) != "commit":
                continue
            name = hashlib.new(algorithm, b"commit %d\0%s" % (len(content), content)).hexdigest()
            bases[start] = bases[name] = content
            yield name, content


def of_push(body: bytes, commands: Commands) -> dict[str, Object]:
    pack = body[commands.end :]
    return unpack(pack, len(commands.updates[0].new) // 2) if pack else {}


def _entries(tree: bytes, id_size: int) -> Iterator[tuple[str, str]]:
    """Each starts where the last one ended: a search for them would skip what it cannot read."""
    form, at = re.compile(rb"(?s)[0-7]{1,7} ([^\0]{1,4096})\0(.{%d})" % id_size), 0
    while at < len(tree):
        if not (found := form.match(tree, at)):
            raise ValueError("a tree is malformed")
        yield found[1].decode(errors="replace"), found[2].hex()
        at = found.end()


def describe(objects: dict[str, Object], *, contents: bool) -> dict[str, Any]:
    """Each commit, oldest first, with the files that it brings; then what no commit leads to."""
    seen: set[tuple[str, str]] = set()
    steps = 0

    def file(path: str, name: str) -> dict[str, Any]:
        data = objects[name].data
        text = {"text": data.decode(errors="backslashreplace")} if contents else {}
        return {"path": path, "id": name, "size": len(data), **text}

    def walk(top: str) -> Iterator[dict[str, Any]]:
        nonlocal steps
        pending = [("", top)]
        while pending:
            path, name = place = pending.pop()
            if name not in objects or place in seen:
                continue
            seen.add(place)
            if objects[name].kind != "tree":
                yield file(path, name)
                continue
            below = []
            for entry, child in _entries(objects[name].data, len(name) // 2):
                below.append((whole := f"{path}/{entry}".lstrip("/"), child))
                steps += 1 + len(whole) // 128
                if steps > _MAX_STEPS or len(whole) > 4096:
                    raise ValueError("its trees are too large to show")
            pending += reversed(below)

    commits = []
    for name, each in reversed(objects.items()):
        if each.kind == "commit":
            head, _, message = each.data.decode(errors="replace").partition("\n\n")
            fields = dict(line.partition(" ")[::2] for line in reversed(head.split("\n")))
            author = fields.get("author", "").rsplit(" ", 2)[0]
            files = list(walk(fields.get("tree", "")))
            commits.append({"id": name, "author": author, "message": message, "files": files})
    shown = {name for _, name in seen} | {commit["id"] for commit in commits}
    others = [file(f"{o.kind} {name}", name) for name, o in objects.items() if name not in shown]
    return {"commits": commits, "others": others}
