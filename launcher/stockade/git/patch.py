"""A change in the format of `git diff --binary`, which `git apply` takes."""

import base64
import difflib
import hashlib
import io
import os
import stat
import string
import zlib
from collections.abc import Iterator

_MAX_COMPARED_LINES = 20_000  # the comparison is quadratic at worst
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_ABSENT = "0" * 40


def git_mode(mode: int) -> str:
    """Empty for a folder, or for nothing."""
    if stat.S_ISREG(mode):
        return "100755" if mode & stat.S_IXUSR else "100644"
    return "120000" if stat.S_ISLNK(mode) else ""


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]


def _quoted(name: str) -> str:
    raw = os.fsencode(name)
    text = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in raw)
    return text if text == name and " " not in name else f'"{text}"'


def _blob(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def lines(
    name: str, old: tuple[str, bytes], new: tuple[str, bytes], *, binary: bool
) -> Iterator[bytes]:
    """Each side is a git mode and its content. Without `binary`, such content is only named."""
    if old == new:
        return
    if old[0] and new[0] and old[0][:2] != new[0][:2]:
        yield from lines(name, old, ("", b""), binary=binary)
        yield from lines(name, ("", b""), new, binary=binary)
        return
    left, right = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    header = [f"diff --git {left} {right}"]
    if not old[0] or not new[0]:
        header.append(f"new file mode {new[0]}" if new[0] else f"deleted file mode {old[0]}")
    elif old[0] != new[0]:
        header += (f"old mode {old[0]}", f"new mode {new[0]}")
    body: Iterator[bytes] = iter(())
    if is_binary(old[1]) or is_binary(new[1]):
        if old[1] != new[1] and binary:
            ids = (_blob(content) if mode else _ABSENT for mode, content in (old, new))
            header += (f"index {'..'.join(ids)}", "GIT binary patch")
            body = _literal(new[1])
        elif old[1] != new[1]:
            header.append(f"Binary file, {len(old[1])} -> {len(new[1])} bytes")
    elif old[1] != new[1]:
        header.append(f"--- {left if old[0] else '/dev/null'}")
        header.append(f"+++ {right if new[0] else '/dev/null'}")
        body = _hunks(io.BytesIO(old[1]).readlines(), io.BytesIO(new[1]).readlines())
    yield from (f"{line}\n".encode() for line in header)
    yield from body


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        heading = b"@@ -%d,%d +%d,%d @@\n" % (bool(old), len(old), bool(new), len(new))
        found = [heading, *(b"-" + line for line in old), *(b"+" + line for line in new)]
    else:
        found = list(difflib.diff_bytes(difflib.unified_diff, old, new))[2:]
    for line in found:
        yield from (
            [line] if line.endswith(b"\n") else (line + b"\n", b"\\ No newline at end of file\n")
        )


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for start in range(0, len(packed), 52):
        piece = packed[start : start + 52]
        yield _LENGTHS[len(piece) - 1 : len(piece)] + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"
