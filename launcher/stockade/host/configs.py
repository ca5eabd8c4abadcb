"""Other tools' settings files as flat lists, so that a recipe can pick from them by key.

A key is the names on the way to a value, joined by `/`. An item of a list is named by its own
`name` or `id`, or else by a number: `index/corp/url`, `settings/mirrors/mirror/0/url`.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.typed import Any, NamedTuple

MAX_BYTES = 256 * 1024
_ITEM = "\0"  # between a list's name and its item's
_MAX_DEPTH, _MAX_VALUES = 16, 20_000
_QUOTES = "\"'"
_PIECE = re.compile(r"""(?s)(/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{};\n])""")
_PLACE = re.compile(r"https?://|^\s*(url|setUrl)\b")


class Value(NamedTuple):
    """One setting."""

    path: tuple[str, ...]
    value: Any

    @property
    def key(self) -> str:
        return "/".join(self.path).replace(_ITEM, "/")


class Invalid(StockadeError):
    """Never quotes the file, which may hold a password."""


def load(path: str, kind: str, prefix: str = "") -> list[Value]:
    """The prefix keeps the numbered items of several files apart."""
    data = read_regular(path, MAX_BYTES)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\r\n", "\n")
    try:
        return _parse(text, kind, prefix)
    except Exception:  # each parser has errors of its own
        hint = "repair it: its tool cannot read it either"
        raise Invalid(f"{path} is not valid {kind.upper()}", hint=hint) from None


def _parse(text: str, kind: str, prefix: str) -> list[Value]:
    if kind == "lines":
        pairs = re.findall(
            r"""(?m)^[ \t]*"?([^\s#;="][^\s="]*)"?[ \t]*[= ][ \t]*(.*?)\s*?$""", text
        )
        last = {key: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for key, value in pairs}
        return [Value((key,), value) for key, value in last.items()]
    if kind == "netrc":
        return list(_netrc(text))
    if kind == "script":
        return list(_script(text, prefix))
    if kind == "toml":
        import tomllib

        tree = tomllib.loads(text)
    elif kind == "yaml":
        import yaml

        tree = yaml.safe_load(text) or {}
    else:
        from xml.etree import ElementTree

        tree = _of_elements([ElementTree.fromstring(text.lstrip())])
    values = []
    for value in _flat((), tree, prefix):
        values.append(value)
        if len(values) > _MAX_VALUES:
            raise ValueError("aliases stand for too much")
    return values


def _flat(path: tuple[str, ...], tree: Any, prefix: str) -> Iterator[Value]:
    if len(path) > _MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(tree, dict):
        for name, each in tree.items():
            yield from _flat((*path, str(name)), each, prefix)
    elif isinstance(tree, list) and path and _ITEM not in path[-1]:
        for number, each in enumerate(tree):
            label = isinstance(each, dict) and (each.get("id") or each.get("name"))
            label = label if isinstance(label, str) else f"{prefix}{number}"
            yield from _flat((*path[:-1], f"{path[-1]}{_ITEM}{label}"), each, prefix)
    elif not isinstance(tree, list):
        yield Value(path, tree)


def _of_elements(elements: Iterable[Any]) -> dict[str, Any]:
    """An element is a list's item if its parent's name is its plural, as in Maven's files."""
    tree: dict[str, Any] = {}
    for element in elements:
        name = element.tag.rpartition("}")[2]
        if not len(element):
            tree[name] = (element.text or "").strip()
        elif (item := element[0].tag.rpartition("}")[2])[:-1] == name[
            : len(item) - 1
        ] and name.endswith("s"):
            tree[name] = {item: [_of_elements([each]).popitem()[1] for each in element]}
        else:
            tree[name] = _of_elements(element)
    return tree


def _netrc(text: str) -> Iterator[Value]:
    words = iter(re.findall(r'"[^"\n]*"|\S+', re.sub(r"(?m)^\s*#.*", "", text)))
    host = ""
    for word in words:
        if word == "default":
            host = ""
        elif word == "machine":
            host = next(words, "")
        elif word in ("login", "password", "account"):
            value = next(words, "").strip('"')
            if host:
                yield Value((host, word), value)


def _script(text: str, prefix: str) -> Iterator[Value]:
    """Code and strings, by the innermost block that holds a URL and the statement so far.

    A string's key also has its quotation mark. Comments are dropped.
    """
    pieces: list[tuple[tuple[int, ...], str, str]] = []
    blocks: tuple[int, ...] = (0,)
    statement = ""
    for number, piece in enumerate(filter(None, _PIECE.split(text)), 1):
        if piece.startswith(("//", "/*")):
            continue
        blocks = (*blocks, number) if piece == "{" else blocks
        pieces.append((blocks, statement, piece))
        blocks = (blocks[:-1] or blocks) if piece == "}" else blocks
        if piece in "{};" or (piece == "\n" and not statement.rstrip().endswith(("=", "(", ":"))):
            statement = ""
        else:
            statement = (statement + ('""' if piece[0] in _QUOTES else piece))[-500:]
    places = {blocks[-1] for blocks, before, piece in pieces if _PLACE.search(before + piece)}
    for number, (blocks, statement, piece) in enumerate(pieces):
        block = prefix + str(next((each for each in blocks[::-1] if each in places), 0))
        if len(piece) > 1 and piece[0] == piece[-1] in _QUOTES:
            yield Value((block, statement, piece[0], str(number)), piece[1:-1])
        else:
            yield Value((block, statement, str(number)), piece)


def dump(values: Iterable[Value], kind: str) -> str:
    if kind == "lines":
        return "".join(f"{each.key}={each.value}\n" for each in values)
    if kind == "yarnrc":
        return "".join(f"{json.dumps(each.key)} {json.dumps(each.value)}\n" for each in values)
    if kind == "script":
        return "".join(
            value if len(path) == 3 else f"{path[2]}{value}{path[2]}" for path, value in values
        )
    tree: dict[str, Any] = {}
    for path, value in values:
        branch = tree
        for name in path[:-1]:
            branch = branch.setdefault(name, {})
        branch[path[-1]] = value
    if kind == "netrc":
        pairs = ((host, " ".join(map(" ".join, each.items()))) for host, each in tree.items())
        return "".join(f"machine {host} {rest}\n" for host, rest in pairs)
    if kind == "xml":
        return _xml(tree)
    if kind == "toml":
        import tomli_w

        return tomli_w.dumps(_with_lists(tree))
    return json.dumps(_with_lists(tree), indent=2, default=str) + "\n"  # which is YAML too


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    result: dict[str, Any] = {}
    for key, each in tree.items():
        name, item, _ = key.partition(_ITEM)
        if item:
            result.setdefault(name, []).append(_with_lists(each))
        else:
            result[name] = _with_lists(each)
    return result


def _xml(tree: Any) -> str:
    from html import escape

    if not isinstance(tree, dict):
        return escape(str(tree))
    named = ((key.partition(_ITEM)[0], each) for key, each in tree.items())
    return "".join(f"<{name}>{_xml(each)}</{name}>\n" for name, each in named)
