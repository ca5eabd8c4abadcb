"""Finds policy files by name or path, and reads each one once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from stockade.errors import StockadeError, nearest
from stockade.fs.files import read_regular
from stockade.fs.links import refuse_broken_link
from stockade.fs.paths import PACKAGE
from stockade.policy import document, values
from stockade.policy.document import Cache, Node
from stockade.policy.model import Places

PROFILES = os.path.realpath(os.path.join(PACKAGE, "profiles"))
SECCOMP = os.path.realpath(os.path.join(PACKAGE, "seccomp"))
REGISTRIES = os.path.join(PROFILES, "registries")
BASE = os.path.join(PROFILES, "base.yaml")
MAX_FILES = 100


def names_in(folder: str) -> dict[str, str]:
    """The policies in a folder, by name."""
    try:
        files = sorted(name for name in os.listdir(folder) if name.endswith((".yaml", ".yml")))
    except (FileNotFoundError, NotADirectoryError):
        refuse_broken_link(folder)
        return {}
    except OSError as error:
        message = f"cannot list {folder}: {error.strerror}"
        raise StockadeError(message, hint="make it readable") from None
    return {os.path.splitext(name)[0]: os.path.join(folder, name) for name in reversed(files)}


def is_builtin(path: str) -> bool:
    return os.path.dirname(path) in (PROFILES, SECCOMP)


class Sources:
    """The files that one policy is read from, within the limits on their number and size."""

    def __init__(self, places: Places, cache: Cache) -> None:
        self._home = places.home
        self._cache = cache
        self._bytes: dict[str, bytes] = {}
        self._open: list[str] = []
        self.read: list[str] = []
        self.size = 0  # of the files that are not built in, each time that one is read

    def contents(self, since: int) -> dict[str, bytes]:
        """The content of the files read since then: the very bytes that were parsed."""
        return {p: self._bytes[p] for p in self.read[since:] if not is_builtin(p)}

    def locate(self, node: Node, folders: list[str]) -> str | None:
        """The file that a name or path stands for, or None where `${NAME?}` drops it."""
        text = values.expand(node, node.text())
        if text is None:
            return None
        # Not the workspace: a repository must not supply what the user's own files extend.
        folder = os.path.dirname(node.origin.source) if node.origin.line else "."
        if "/" in text or text.lower().endswith((".yaml", ".yml", ".json")):
            path = self._home + text[1:] if text.startswith("~/") else os.path.join(folder, text)
            return os.path.abspath(path)
        known: dict[str, str] = {}
        for names in map(names_in, reversed(folders)):
            # A profile that takes a built-in's name can still extend that built-in.
            known |= {n: p for n, p in names.items() if p != node.origin.source or n not in known}
        if text not in known:
            hint = nearest(text, known)
            if os.path.isfile(os.path.join(folder, text)):
                hint = f"for the file, write ./{text}"
            raise node.error(f"nothing is named '{text}'", hint)
        return known[text]

    @contextmanager
    def opened(self, path: str, asker: Node | None) -> Iterator[Node]:
        where = asker.origin if asker else None
        real = os.path.realpath(path)
        if real in self._open:
            cycle = " -> ".join([*self._open[self._open.index(real) :], real])
            raise StockadeError(
                f"extends forms a cycle: {cycle}", where=where, hint="remove this entry"
            )
        if len(self.read) >= MAX_FILES:
            raise StockadeError(
                f"the policy reads more than {MAX_FILES} files", where=where, hint="merge some"
            )
        if path not in self._bytes:
            self._bytes[path] = _read(path, where)
        self.read.append(path)
        parsed = document.parse(self._bytes[path], path, self._cache, repeats=True)
        if parsed.repeats:
            from stockade.policy import importers

            if not importers.recognise(parsed):
                raise parsed.repeats[0].error(path)
        self.size += 0 if is_builtin(path) else parsed.size
        if self.size > document.MAX_SIZE:
            message = f"the policy's files hold more than {document.MAX_SIZE >> 20} MiB together"
            raise StockadeError(message, where=where or path, hint="extend fewer, and each once")
        self._open.append(real)
        yield parsed
        self._open.pop()


def _read(path: str, where: object) -> bytes:
    try:
        return read_regular(path, document.MAX_BYTES)
    except OSError as error:
        hint = "name a readable YAML file"
        if isinstance(error, FileNotFoundError):
            hint = "create the file, or correct the path"
            if others := names_in(os.path.dirname(path)).values():
                names = sorted(map(os.path.basename, others))[:20]
                hint = nearest(os.path.basename(path), names)
        raise StockadeError(
            f"cannot read {path}: {error.strerror}", where=where, hint=hint
        ) from None
