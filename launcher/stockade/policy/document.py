"""YAML bytes become a tree that remembers lines.

Scalars stay text, so `NO`, `010` and `1.10` mean what was typed. The tree is built from
parser events because a loader would accept repeated keys and recurse without limit.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from stockade.errors import StockadeError, nearest
from stockade.policy.model import Origin
from stockade.typed import Any, NamedTuple, Protocol, TypeVar

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_SIZE = 1024 * 1024  # with aliases written out: its text, and a fixed amount for each value
_VALUE_SIZE = 16

# The value is None, text, a list of trees, or a mapping from text to (tree, the key's line).
Tree = tuple[Any, int]


T = TypeVar("T")


class Cache(Protocol):
    """Keeps results between runs. The caller supplies it, because this package writes no file."""

    def cached(self, key: object, compute: Callable[[], T]) -> T: ...


class Node:
    """One value of a document, read as the shape that its key expects."""

    def __init__(self, value: Any, origin: Origin, name: str) -> None:
        self.value = value
        self.origin = origin
        self.name = name

    def error(self, message: str, hint: str) -> StockadeError:
        return self.origin.error(message, hint)

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            hint = "give it a value, or remove it"
            if self.value:
                hint = "write one value, in quotes if it holds ': ', '[' or '{'"
            raise self.error(f"{self.name} needs one value here", hint)
        if "\0" in self.value:
            raise self.error(f"{self.name} holds a NUL character", "remove it")
        return self.value

    def choice(self, *choices: str) -> str:
        word = self.text().lower()
        if word not in choices:
            raise self.error(f"{self.name} cannot be '{self.value}'", nearest(word, choices))
        return word

    def items(self, *, tilde: bool = False) -> list["Node"]:
        """A list. One value stands for a list of one; `~` is null unless it can be a path."""
        if self.value is None or (self.value == "~" and not tilde):
            return []
        if not isinstance(self.value, list):
            return [self]
        source = self.origin.source
        return [Node(value, Origin(source, line), self.name) for value, line in self.value]

    def fields(self, known: Iterable[str] | None = None) -> dict[str, "Node"]:
        if self.value is None or self.value == "~":
            return {}
        if not isinstance(self.value, dict):
            keys = f", with keys from: {', '.join(known)}" if known else ""
            raise self.error(
                f"{self.name or 'a profile'} must be a mapping", f"write 'key: value' lines{keys}"
            )
        fields = {}
        for key, ((value, _), line) in self.value.items():
            name = f"{self.name}.{key}" if self.name else key
            node = fields[key] = Node(value, Origin(self.origin.source, line), name)
            if known is not None and key not in known:
                raise node.error(f"unknown key '{name}'", nearest(key, known))
        return fields


class Repeat(NamedTuple):
    """A key that a mapping has twice."""

    key: str
    line: int
    earlier: Tree
    earlier_line: int

    def error(self, source: str) -> StockadeError:
        hint = f"merge it with the one on line {self.earlier_line}"
        return Origin(source, self.line).error(f"the key '{self.key}' is repeated", hint)


class Document(Node):
    """The top value of a file."""

    size = 0  # as MAX_SIZE counts
    repeats: tuple[Repeat, ...] = ()


def parse(data: bytes, path: str, cache: Cache, *, repeats: bool = False) -> Document:
    """With `repeats`, a key's last value counts in JSON, and the caller must judge the others."""
    if is_json := path.lower().endswith(".json"):
        data = _without_comments(data)
    found: list[Any] | None = [] if repeats and is_json else None
    # Importing the parser takes a sixth of a start, so trees are kept by content.
    ((value, line), size), repeated = cache.cached(
        (data, found is None), lambda: (measured_tree(data, path, found), found)
    )
    if value is None:
        raise StockadeError(
            "the file is empty",
            where=Origin(path, 1),
            hint="write 'version: 1' for a profile that adds nothing",
        )
    document = Document(value, Origin(path, line), "")
    document.size, document.repeats = size, tuple(Repeat(*each) for each in repeated or ())
    return document


def _without_comments(data: bytes) -> bytes:
    """YAML would read a comment as the start of the next value. Lines keep their numbers."""

    def blank(found: re.Match[bytes]) -> bytes:
        return found[1] or b" " + b"\n" * found[0].count(b"\n")

    # What is left open runs to the end, or each later opening would be searched from again.
    string = rb"""("(?:\\.|[^"\\])*+"?|'[^'\n]*+'?)"""
    bare = re.sub(rb"(?s)%s|(?<!:)//[^\r\n]*|/\*.*?(?:\*/|\Z)" % string, blank, data)
    return bare if bare.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") else data


def measured_tree(data: bytes, path: str, repeats: list[Any] | None = None) -> tuple[Tree, int]:
    import yaml

    builder = _Builder(yaml.parse(_joined_surrogates(data), yaml.CSafeLoader), path, repeats)
    try:
        return builder.document(), builder.size
    except UnicodeDecodeError:  # libyaml does not check all that a tag's %-escapes spell
        hint = "put text that starts with ! in quotes, and remove any %TAG line"
        raise StockadeError("not valid YAML: a broken tag", where=path, hint=hint) from None
    except yaml.MarkedYAMLError as error:
        marks = [mark.line for mark in (error.context_mark, error.problem_mark) if mark]
        lines = data.decode(errors="replace").splitlines()
        line = min(marks[-1], len(lines) - 1)
        hint = _syntax_hint(lines[line])
        raise StockadeError(
            f"not valid YAML: {error.problem}", where=Origin(path, line + 1), hint=hint
        ) from None
    except yaml.reader.ReaderError as error:
        raise StockadeError(
            f"not readable as text: {error.reason}",
            where=Origin(path, data.count(b"\n", 0, error.position) + 1),
            hint="save the file as UTF-8",
        ) from None


def _joined_surrogates(data: bytes) -> bytes:
    """JSON may hold what YAML refuses: an emoji escaped as two halves, and control characters."""
    import json

    def joined(found: re.Match[bytes]) -> bytes:
        return b"\\U%08x" % ord(json.loads(b'"%s"' % found[0])) if found[1] else found[0]

    try:
        json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return data  # in YAML, a backslash is not always an escape
    controls = rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]"
    return re.sub(rb"\\\\|(\\u[dD][89abAB]..\\u[dD][c-fC-F]..|%s)" % controls, joined, data)


def _syntax_hint(line: str) -> str:
    if unquoted := re.search(r"(?:^|[\s\[,])(\*[^\s,\]]*|\$\{[^\s,\]]*)", line):
        return f'add quotes: "{unquoted[1]}"'
    if line.lstrip("\ufeff ").startswith("```"):
        return "remove the ``` lines, which belong to Markdown"
    if "\t" in line:
        return "indent with spaces, not tabs"
    return "check the indentation, brackets and quotes on this line and the one before"


def _too_deep(where: Origin | None) -> StockadeError:
    message = f"nested too deeply: {MAX_DEPTH} levels is the most"
    return StockadeError(message, where=where, hint="no key needs more than five levels")


class _Builder:
    def __init__(self, events: Iterator[Any], path: str, repeats: list[Any] | None) -> None:
        self._repeats = repeats
        self._events = events
        self._path = path
        self._anchors: dict[str, tuple[Tree, int, int]] = {}  # each with its size and height
        self._deepest = 0
        self.size = 0

    def _error(self, event: Any, message: str, hint: str) -> StockadeError:
        return StockadeError(
            message, where=Origin(self._path, event.start_mark.line + 1), hint=hint
        )

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := next(self._events)).__name__ != end:
            yield event

    def document(self) -> Tree:
        tree: Tree = (None, 1)
        next(self._events)
        for start in self._until("StreamEndEvent"):
            [found] = [self._tree(event, 0) for event in self._until("DocumentEndEvent")]
            if found[0] is not None:
                if tree[0] is not None:
                    raise self._error(start, "a second YAML document", "remove the '---' line")
                tree = found
        return tree

    def _count(self, event: Any, size: int, depth: int) -> None:
        """An alias counts as what it stands for, because whoever reads the tree follows it."""
        self.size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _too_deep(Origin(self._path, event.start_mark.line + 1))
        if self.size > MAX_SIZE:
            message = f"larger than {MAX_SIZE >> 20} MiB with its aliases written out"
            hint = f"use fewer aliases or entries: each counts {_VALUE_SIZE} bytes beside its text"
            raise self._error(event, message, hint)

    def _tree(self, event: Any, depth: int) -> Tree:
        kind = type(event).__name__
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                hint = f'add quotes: "*{event.anchor}"'
                raise self._error(event, "YAML reads a leading * as an alias", hint)
            tree, size, height = self._anchors[event.anchor]
            self._count(event, size, depth + height)
            return tree
        before, deepest, self._deepest = self.size, self._deepest, 0
        self._count(event, _VALUE_SIZE + len(getattr(event, "value", "")), depth)
        if event.tag:
            raise self._error(event, "YAML reads a leading ! as a tag", "add quotes, or remove it")
        value: Any
        if kind == "ScalarEvent":
            null = not event.style and event.value in ("", "null", "Null", "NULL")
            value = None if null else event.value
        elif kind == "SequenceStartEvent":
            value = [self._tree(item, depth + 1) for item in self._until("SequenceEndEvent")]
        else:
            value = self._mapping(depth + 1)
        tree = (value, event.start_mark.line + 1)
        if event.anchor:
            self._anchors[event.anchor] = (tree, self.size - before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return tree

    def _mapping(self, depth: int) -> dict[str, tuple[Tree, int]]:
        entries: dict[str, tuple[Tree, int]] = {}
        for event in self._until("MappingEndEvent"):
            key, line = self._tree(event, depth)
            if not isinstance(key, str):
                raise self._error(event, "a key must be a word", "put the value in quotes")
            if key in entries:
                repeat = Repeat(key, line, *entries[key])
                if self._repeats is None:
                    raise repeat.error(self._path)
                self._repeats.append(tuple(repeat))
            entries[key] = (self._tree(next(self._events), depth), line)
        return entries


def as_tree(data: object, line: int, *, literal: bool = False, depth: int = 0) -> Tree:
    """From Python's own values. In `literal` text, `${` starts no variable."""

    def part(value: object) -> Tree:
        return as_tree(value, line, literal=literal, depth=depth + 1)

    if depth > MAX_DEPTH:
        raise _too_deep(None)
    if isinstance(data, Mapping):
        return {str(key): (part(value), line) for key, value in data.items()}, line
    if isinstance(data, list | tuple):
        return list(map(part, data)), line
    text = None if data is None else str(data).lower() if isinstance(data, bool) else str(data)
    return text.replace("${", "$${") if text and literal else text, line


def as_data(value: Any) -> Any:
    """A tree's value without its lines."""
    if isinstance(value, dict):
        return {key: as_data(tree[0]) for key, (tree, _) in value.items()}
    return [as_data(tree[0]) for tree in value] if isinstance(value, list) else value
