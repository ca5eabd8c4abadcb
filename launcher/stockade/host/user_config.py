"""Adds a host or port to a profile's `network`, leaving its comments and layout as they are."""

import json
import os
from contextlib import suppress

import yaml

from stockade.errors import StockadeError
from stockade.fs.files import read_regular, write_atomically
from stockade.fs.links import present
from stockade.policy.document import MAX_BYTES, as_data, measured_tree
from stockade.typed import Any


def save(path: str, key: str, entry: str, new: str = "") -> None:
    """`new` is the text that a file starts with."""
    path = os.path.realpath(path)  # a dotfile manager's link stays a link
    try:
        text = read_regular(path, MAX_BYTES).decode("utf-8-sig") if present(path) else new
        edited = with_host(text, entry, key)
    except ValueError:
        hint = f"add {json.dumps(entry)} under network.{key} yourself"
        raise StockadeError(f"cannot add a rule to {path}", hint=hint) from None
    write_atomically(path, edited.encode())


def with_host(text: str, host: str, key: str = "allow") -> str:
    """Raises ValueError unless the result means the same as before, plus that host."""
    # Our own reader goes first, since PyYAML's sets no limit on aliases or nesting.
    with suppress(AttributeError, StockadeError, yaml.YAMLError):
        wanted = _or(_meaning(text), {})
        network = _or(wanted.get("network"), {})
        listed = _or(network.get(key), [])
        listed = listed if isinstance(listed, list) else [listed]
        if host in listed:
            return text
        wanted["network"] = network | {key: [host, *listed]}
        edited = _insert(text, key, json.dumps(host))
        if len(edited.encode()) <= MAX_BYTES and _meaning(edited) == wanted:
            return edited
    raise ValueError("an unusual layout")


def _meaning(text: str) -> Any:
    (value, _), _ = measured_tree(text.encode(), "")
    return as_data(value)


def _or(value: Any, empty: Any) -> Any:
    return empty if value in (None, "~") else value


def _insert(text: str, listed: str, entry: str) -> str:
    node = yaml.compose(text, yaml.SafeLoader)
    if node is None:
        return f"{text}\nnetwork:\n  {listed}:\n    - {entry}\n".lstrip("\n")
    values = (f"{{{listed}: [{entry}]}}", f"[{entry}]")
    for key, value in zip(("network", listed), values, strict=True):
        child = next((child for name, child in node.value if name.value == key), None)
        if child is None:
            return _first_in(text, node, f"{key}: {value}")
        node = child
        if node.tag.endswith(":null"):
            return f"{text[: node.start_mark.index]} {value}{text[node.end_mark.index :]}"
    if isinstance(node, yaml.SequenceNode):
        return _first_in(text, node, entry if node.flow_style else f"- {entry}")
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError("neither a list nor one entry")
    start, end = node.start_mark.index, node.end_mark.index
    return f"{text[:start]}[{entry}, {json.dumps(node.value)}]{text[end:]}"


def _first_in(text: str, node: Any, item: str) -> str:
    at = node.start_mark.index
    if node.flow_style:
        return f"{text[: at + 1]}{item}{', ' * bool(node.value)}{text[at + 1 :]}"
    return f"{text[:at]}{item}\n{' ' * node.start_mark.column}{text[at:]}"
