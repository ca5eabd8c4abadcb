"""Other tools' settings files as flat lists, so that a recipe can pick from them by key.

A key is the names on the way to a value, joined by `/`. An item of a list is named by its own
`name` or `id`, or else by a number: `index/corp/url`, `settings/mirrors/mirror/0/url`.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stockade.errors import StockadeError
from stockade.fs.files import read_regular

MAX_BYTES = 256 * 1024
_ITEM = "\0"  # between a list's name and its item's
_MAX_DEPTH, _MAX_VALUES = 16, 20_000
_LITERAL = re.compile(r"""(?s)(/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""")


class Value(NamedTuple):
    """One setting."""

    path: tuple[str, ...]
    value: Any

    @property
    def key(self) -> str:
        return "/".join(self.path).replace(_ITEM, "/")


def load(path: str, kind: str) -> list[Value]:
    """Its messages never quote the file, which may hold a password."""
    import codecs

    data = read_regular(path, MAX_BYTES)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\r\n", "\n")
    try:
        return parse(text, kind)
    except Exception:  # each parser has errors of its own
        hint = "repair it: its tool cannot read it either"
        raise StockadeError(f"{path} is not valid {kind.upper()}", hint=hint) from None


def parse(text: str, kind: str) -> list[Value]:
    if kind == "lines":
        pairs = re.findall(
            r"""(?m)^[ \t]*"?([^\s#;="][^\s="]*)"?[ \t]*[= ][ \t]*(.*?)\s*?$""", text
        )
        last = {key: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for key, value in pairs}
        return [Value((key,), value) for key, value in last.items()]
    if kind == "netrc":
        return list(_netrc(text))
    if kind == "script":
        return list(_script(text))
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
    for value in _flat((), tree):
        values.append(value)
        if len(values) > _MAX_VALUES:
            raise ValueError("aliases stand for too much")
    return values


def _flat(path: tuple[str, ...], tree: Any) -> Iterator[Value]:
    if len(path) > _MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(tree, dict):
        for name, each in tree.items():
            yield from _flat((*path, str(name)), each)
    elif isinstance(tree, list) and _ITEM not in path[-1]:
        for number, each in enumerate(tree):
            label = isinstance(each, dict) and (each.get("id") or each.get("name"))
            label = label if isinstance(label, str) else number
            yield from _flat((*path[:-1], f"{path[-1]}{_ITEM}{label}"), each)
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


def _script(text: str) -> Iterator[Value]:
    """Code, and each string in it under the name before it. Comments are dropped."""
    parts = _LITERAL.split(text)
    for number, part in enumerate(parts):
        if number % 2 == 0:
            yield Value(("code", str(number)), part)
        elif part[0] != "/":
            name = re.search(r"(\w*)\W*$", parts[number - 1][-200:])
            yield Value((name[1] if name else "", part[0], str(number)), part[1:-1])


def dump(values: Iterable[Value], kind: str) -> str:
    if kind == "lines":
        return "".join(f"{each.key}={each.value}\n" for each in values)
    if kind == "yarnrc":
        return "".join(f"{json.dumps(each.key)} {json.dumps(each.value)}\n" for each in values)
    if kind == "script":
        return "".join(
            value if len(path) == 2 else f"{path[1]}{value}{path[1]}" for path, value in values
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
