"""A change in the format of `git diff --binary`, which `git apply` takes."""

import base64
import difflib
import hashlib
import io
import os
import re
import stat
import string
import zlib
from collections.abc import Iterator

from stockade.typed import NamedTuple

_MAX_COMPARED_LINES = 20_000  # the comparison is quadratic at worst
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_ABSENT = "0" * 40
_CONTEXT = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_PLAIN_NAME = re.compile(r"[!#-[\]-~]*")

_Edit = tuple[int, int, int, int]  # the lines that go, from and to, and those that come


class Side(NamedTuple):
    """A file before or after a change."""

    name: str
    mode: str  # as git has it; empty if there is no file
    content: bytes


def git_mode(mode: int) -> str:
    """Empty for a folder, or for nothing."""
    if stat.S_ISREG(mode):
        return "100755" if mode & stat.S_IXUSR else "100644"
    return "120000" if stat.S_ISLNK(mode) else ""


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]


def _quoted(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return name
    raw = os.fsencode(name)
    text = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in raw)
    return f'"{text}"'


def _blob(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class Patch(NamedTuple):
    """One file's part of a diff, and how many lines it adds and removes."""

    text: bytes
    added: int = 0
    removed: int = 0
    unshown: str = ""  # why the new content is not in it


def heading(old: str, new: str) -> str:
    return f"diff --git {_quoted(f'a/{old}')} {_quoted(f'b/{new}')}\n"


def between(old: Side, new: Side, *, binary: bool) -> Patch:
    """Without `binary`, such content is only named."""
    if old == new:
        return Patch(b"")
    if old.mode and new.mode and old.mode[:2] != new.mode[:2]:
        gone = between(old, Side(old.name, "", b""), binary=binary)
        made = between(Side(new.name, "", b""), new, binary=binary)
        return Patch(gone.text + made.text, made.added, gone.removed, made.unshown)
    header, body = heading(old.name, new.name), Patch(b"")
    if not old.mode or not new.mode:
        header += f"new file mode {new.mode}\n" if new.mode else f"deleted file mode {old.mode}\n"
    elif old.mode != new.mode:
        header += f"old mode {old.mode}\nnew mode {new.mode}\n"
    if old.name != new.name:
        header += f"rename from {_quoted(old.name)}\nrename to {_quoted(new.name)}\n"
    if old.content == new.content:
        pass
    elif not (is_binary(old.content) or is_binary(new.content)):
        header += f"--- {_quoted(f'a/{old.name}') if old.mode else '/dev/null'}\n"
        header += f"+++ {_quoted(f'b/{new.name}') if new.mode else '/dev/null'}\n"
        body = _hunks(io.BytesIO(old.content).readlines(), io.BytesIO(new.content).readlines())
    elif binary:
        ids = (_blob(side.content) if side.mode else _ABSENT for side in (old, new))
        header += f"index {'..'.join(ids)}\nGIT binary patch\n"
        body = Patch(b"".join(_literal(new.content)))
    else:
        header += f"Binary file, {len(old.content)} -> {len(new.content)} bytes\n"
        was_text = old.content and not is_binary(old.content)
        body = Patch(b"", unshown=("NO LONGER TEXT" if was_text else "binary") * bool(new.content))
    return body._replace(text=header.encode() + body.text)


def _edits(old: list[bytes], new: list[bytes]) -> list[_Edit]:
    """The slow comparison gets only what lies between the first change and the last."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(left) + len(right) > _MAX_COMPARED_LINES or set(left).isdisjoint(right):
        return [(head, head + len(left), head, head + len(right))]
    return [
        (head + a, head + b, head + c, head + d)
        for tag, a, b, c, d in difflib.SequenceMatcher(None, left, right).get_opcodes()
        if tag != "equal"
    ]


def _hunks(old: list[bytes], new: list[bytes]) -> Patch:
    edits, groups = _edits(old, new), list[list[_Edit]]()
    for edit in edits:
        if not groups or edit[0] - groups[-1][-1][1] > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(edit)
    found = []
    for group in groups:
        first, last = group[0], group[-1]
        before, after = min(first[0], _CONTEXT), min(len(old) - last[1], _CONTEXT)
        ranges = (_range(first[n] - before, last[n + 1] + after) for n in (0, 2))
        found.append(b"@@ -%s +%s @@\n" % tuple(ranges))
        position = first[0] - before
        for a, b, c, d in group:
            found += [b" " + line for line in old[position:a]]
            found += [b"-" + line for line in old[a:b]] + [b"+" + line for line in new[c:d]]
            position = b
        found += [b" " + line for line in old[position : position + after]]
    text = b"".join(line if line[-1] == 10 else line + _NO_NEWLINE for line in found)
    return Patch(text, sum(d - c for _, _, c, d in edits), sum(b - a for a, b, _, _ in edits))


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for start in range(0, len(packed), 52):
        piece = packed[start : start + 52]
        yield _LENGTHS[len(piece) - 1 : len(piece)] + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"
