"""Copies of an agent's settings files, without their secrets."""

import json
import re
from collections.abc import Iterator
from typing import Any

from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.plan.access import Access
from stockade.plan.rules import Resolver
from stockade.policy.model import Carried

_MAX_BYTES = 1024 * 1024
_MAX_DEPTH = 32
_SECRET_KEY = re.compile(r"(?i)(token|secret|password|api.?key|authorization|headers|^env)$")
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")


def seeds(resolver: Resolver) -> Iterator[tuple[str, bytes]]:
    """Each file that the private home starts with. Agents save by rename, so none is a mount."""
    nested = resolver.policy.seccomp.value.user_namespaces
    for carried in (each for agent in resolver.policy.agents for each in agent.settings):
        access = resolver.rules.verdict(carried.file).access
        if access is not Access.PRIVATE:
            continue
        found, content = resolve(carried.file), b""
        if (
            found.exists
            and not resolver.untrusted.planted(found)
            and not resolver.denied(found.path)
        ):
            try:
                content = read_regular(found.path, _MAX_BYTES)
            except OSError as error:
                resolver.warnings.append(f"{carried.file} is not carried in: {error.strerror}")
        if content or carried.set or carried.unless_nested:
            text, fault = resolver.state.cached(
                (carried, content, nested),
                lambda: _convert(carried, content, nested),  # noqa: B023
            )
            if fault:
                resolver.warnings.append(f"{carried.file} is not carried in: {fault}")
            yield carried.file, text


def _convert(carried: Carried, content: bytes, nested: bool) -> tuple[bytes, str]:
    import tomllib

    import tomli_w
    import yaml

    kind, data, fault = carried.file.rpartition(".")[2], None, ""
    as_toml = kind in ("toml", "npmrc")  # npm reads flat TOML as its own format
    try:
        text = content.decode("utf-8-sig")
        if kind == "toml":
            data = tomllib.loads(text)
        elif kind.startswith("json"):
            data = json.loads(_strict_json(text) or "{}")
        else:
            data = yaml.load(text, yaml.BaseLoader)  # all text, so that the key `yes` stays `yes`
    except (ValueError, OverflowError, yaml.YAMLError, RecursionError):
        fault = f"it is not valid {kind.upper()}"
    if not _fits(data, as_toml):
        data, fault = None, "it is nested too deeply, or its aliases stand for too much"
    clean = _scrubbed(data if isinstance(data, dict) else {}, carried.drop)
    for key, value in (carried.set | ({} if nested else carried.unless_nested)).items():
        *parents, name = key.split(".")
        table = clean
        for parent in parents:
            if not isinstance(table.get(parent), dict):
                table[parent] = {}
            table = table[parent]
        table[name] = {"true": True, "false": False}.get(value, value)
    if as_toml:
        return tomli_w.dumps(clean).encode(errors="replace"), fault
    return json.dumps(clean, indent=2, default=str).encode() + b"\n", fault


def _fits(data: Any, as_toml: bool) -> bool:
    """In TOML, each table's header spells out all the keys above it again."""
    pending, room = [(data, 0, 0)], 2 * _MAX_BYTES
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
            return False
    return True


def _strict_json(text: str) -> str:
    """Without the comments and trailing commas that agents allow."""
    # What is left open runs to the end, or each later opening would be searched from again.
    string = r'("(?:\\.|[^"\\])*+"?)'
    text = re.sub(rf"(?s){string}|//[^\n]*|/\*.*?(?:\*/|\Z)", r"\1", text)
    return re.sub(rf"{string}|,(?=\s*[\]}}])", r"\1", text).strip()


def _scrubbed(value: Any, dropped: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {
            key: _scrubbed(each)
            for key, each in value.items()
            if key not in dropped and not _SECRET_KEY.search(str(key))
        }
    if isinstance(value, list):
        return list(map(_scrubbed, value))
    return _USER_INFO.sub("", value) if isinstance(value, str) else value
