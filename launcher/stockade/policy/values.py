"""The small languages inside profile values: variables, paths, durations and names."""

import os
import re

from stockade import lazy
from stockade.errors import nearest
from stockade.policy import templates
from stockade.policy.document import Node
from stockade.policy.model import ANY_DEPTH, WILDCARD, Entry, Kind, Origin, PathRule

NAME = lazy.expression(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
ESCAPE = r"\\([][?{}])"  # other tools' wildcards, where a name holds the very characters
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MAX_SECONDS = 365 * 86400
_MAX_PATH, _MAX_NAMES = 4096, 256


def expand(node: Node, text: str, *, empty: bool = False) -> str | None:
    """The text with the launcher's variables filled in. A flag's are the shell's business."""
    return templates.fill(text, os.environ, node.error, empty) if node.origin.line else text


def escaped(path: str) -> str:
    return re.sub(r"[][?]|(?<!\$)\{(?=[^/]*,)", r"\\\g<0>", path)


def unescaped(text: str) -> str:
    return re.sub(ESCAPE, r"\1", text) if "\\" in text else text


def located(path: str, kind: Kind, folder: str, home: str, origin: Origin) -> PathRule:
    """The rule for a path that has WILDCARD for `*`."""
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    names = [name for name in os.path.join(folder, path).split("/") if name not in ("", ".")]
    literal = next((n for n, name in enumerate(names) if WILDCARD in name), len(names))
    pattern = names[literal:]
    while pattern and pattern[-1] == ANY_DEPTH:
        pattern.pop()  # everything in a folder is the folder
    base = "/" + "/".join(names[:literal]) if folder or path.startswith("/") else ""
    return PathRule(kind, base, tuple(pattern), origin)


def path_entry(node: Node, kind: Kind, folder: str, home: str) -> Entry | None:
    text = node.text()
    if node.origin.line and (bare := re.match(r"\$([A-Za-z_]\w*)(/|$)", text)):
        raise node.error(f"'{text}' looks like a variable", f"write ${{{bare[1]}}}, or ./{text}")
    path = expand(node, text.replace("*", WILDCARD))
    if path is None:
        return None
    if path.startswith("~") and path != "~" and not path.startswith("~/"):
        raise node.error(f"'{text}' is ambiguous", f"write the full path, or ./{text}")
    rule = located(unescaped(path), kind, folder, home, node.origin)
    if len(unescaped(path)) > _MAX_PATH or rule.base.count("/") + len(rule.pattern) > _MAX_NAMES:
        message = f"a path may have {_MAX_PATH} characters and {_MAX_NAMES} names"
        raise node.error(message, "name a folder above it")
    if ".." in rule.pattern:
        raise node.error(f"'{text}' has '..' after a wildcard", "write the path without it")
    return Entry(rule, path, folder)


def path_rule(node: Node, kind: Kind, folder: str, home: str) -> PathRule | None:
    entry = path_entry(node, kind, folder, home)
    return entry.rule if entry else None


def file_path(node: Node, folder: str, home: str) -> str | None:
    """One file's absolute path, or None where `${NAME?}` drops it."""
    rule = path_rule(node, Kind.READ, folder, home)
    if rule and rule.pattern:
        raise node.error(f"{node.name} takes no pattern", "name each file")
    return rule.base if rule else None


def boolean(node: Node) -> bool:
    return node.choice("true", "false", "yes", "no") in ("true", "yes")


def duration(node: Node) -> float:
    text = re.sub(r"\s", "", node.text().lower())
    part = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|[dhms]|$)"
    seconds = 0.0
    if re.fullmatch(f"(?:{part}){{1,5}}", text) and not re.search(r"[a-z][0-9.]+$", text):
        seconds = sum(float(n) * _SECONDS[unit or "s"] for n, unit in re.findall(part, text))
    if not 0 < seconds <= _MAX_SECONDS:
        raise node.error(
            f"'{node.value}' is not a time limit", "write one such as 90s, 15m or 1h30m, up to 365d"
        )
    return seconds


def size(node: Node) -> int:
    found = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([kmgt])(?:i?b)?", node.text().lower())
    amount = int(float(found[1]) * 1024 ** ("kmgt".index(found[2]) + 1)) if found else 0
    if amount < 1024**2:
        raise node.error(
            f"'{node.value}' is not a size", "write one such as 512M or 4G, from 1M up"
        )
    return amount


def count(node: Node) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", node.text()):
        raise node.error(f"'{node.value}' is not a count", "write a whole number such as 1024")
    return int(node.text())


def cpus(node: Node) -> float:
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,2}", text := node.text()) or not float(text):
        raise node.error(
            f"'{node.value}' is not a number of processors", "write one such as 2 or 0.5"
        )
    return float(text)


def home_choice(node: Node) -> str:
    text = node.text()
    if text.lower() in ("project", "temporary"):
        return text.lower()
    kind, _, name = text.partition(":")
    if kind.lower() != "shared":
        choices = ("project", "temporary", "shared:NAME")
        raise node.error(f"{node.name} cannot be '{text}'", nearest(text, choices))
    if not NAME.fullmatch(name):
        raise node.error(
            f"'{name}' cannot name a home", "write shared:NAME, with letters, digits, '.', '_', '-'"
        )
    return f"shared:{name}"


def variable_name(node: Node, name: str, *, pattern: bool) -> str:
    if not re.fullmatch(r"[A-Za-z_*][\w*.-]*" if pattern else r"[A-Za-z_][\w.-]*", name, re.ASCII):
        # What follows an equals sign may be a secret.
        raise node.error(
            f"'{name.partition('=')[0]}' is not a variable's name"
            if "=" not in name
            else f"{node.name} takes names without values",
            "write the bare name, such as CI; values go under env.set",
        )
    return name
