"""Agents' settings files as data, and back. Their ending tells the format."""

import json
import re

from stockade.typed import Any

MAX_BYTES = 64 * 1024 * 1024  # Claude Code once kept every prompt in its settings
_MAX_SLOW_BYTES = 1024 * 1024  # for the parsers that are written in Python
_MAX_DEPTH = 32
_TOML = ("toml", "npmrc")  # npm reads flat TOML as its own format


def kind_of(path: str) -> str:
    return path.rpartition(".")[2]


def parse(path: str, content: bytes) -> dict[str, Any]:
    """Raises ValueError, with a text that quotes nothing of the file."""
    kind = kind_of(path)
    if len(content) > _MAX_SLOW_BYTES and not kind.startswith("json"):
        raise ValueError(f"it is larger than {_MAX_SLOW_BYTES // 1024} KiB")
    try:
        data = _load(kind, content.decode("utf-8-sig"))
    except (ValueError, OverflowError, RecursionError):
        raise ValueError(f"it is not valid {kind.upper()}") from None
    return data if isinstance(data, dict) else {}


def _load(kind: str, text: str) -> Any:
    if kind in _TOML:
        import tomllib

        return tomllib.loads(text)
    if kind.startswith("json"):
        try:
            return json.loads(text)
        except ValueError:
            return json.loads(_strict_json(text) or "{}")
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # all text, so that the key `yes` stays `yes`
    except yaml.YAMLError:
        raise ValueError from None


def render(path: str, data: dict[str, Any]) -> bytes:
    if kind_of(path) in _TOML:
        import tomli_w

        return tomli_w.dumps(data).encode(errors="replace")
    return json.dumps(data, indent=2, default=str).encode() + b"\n"


def check_size(path: str, data: Any) -> None:
    """In TOML, each table's header spells out all the keys above it again."""
    pending, room = [(data, 0, 0)], 2 * _MAX_SLOW_BYTES
    as_toml = kind_of(path) in _TOML
    while pending:
        value, depth, header = pending.pop()
        if isinstance(value, dict):
            room -= sum(len(key) + 2 for key in value) + (header if as_toml else 0)
            pending += ((part, depth + 1, header + len(key)) for key, part in value.items())
        elif isinstance(value, list):
            room -= len(value)
            pending += ((part, depth + 1, header) for part in value)
        elif isinstance(value, str):
            room -= len(value)
        if room < 0 or depth > _MAX_DEPTH:
            raise ValueError(
                "it is too large or nested too deeply, or its aliases stand for too much"
            )


def _strict_json(text: str) -> str:
    """Without the comments and trailing commas that agents allow."""
    if len(text) > _MAX_SLOW_BYTES:
        raise ValueError
    # What is left open runs to the end, or each later opening would be searched from again.
    string = r'("(?:\\.|[^"\\])*+"?)'
    text = re.sub(rf"(?s){string}|//[^\n]*|/\*.*?(?:\*/|\Z)", r"\1", text)
    return re.sub(rf"{string}|,(?=\s*[\]}}])", r"\1", text).strip()
