"""The entries of `credentials`."""

import re

from stockade.policy import values
from stockade.policy.document import Node
from stockade.policy.hosts import host_rules
from stockade.policy.model import Credential, Source

_KEYS = ("name", "from", "hosts", "optional", "exclusive", "file", "template")
_KINDS = ("env", "file", "command")
# Sources that no profile can name: a stored log-in, and one that `stockade login` is making.
LOGIN_KINDS = STORED_LOGIN, NEW_LOGIN = "login", "new-login"
MARK = re.compile(r"\{\{\s*([A-Za-z_][\w.-]*)\s*\}\}")  # in a template, a credential's placeholder


def parse(node: Node, folder: str, home: str) -> Credential | None:
    """None where `${NAME?}` drops its source."""
    fields = node.fields(_KEYS)
    if "name" not in fields or "hosts" not in fields or not fields["hosts"].items():
        hint = "write {name: GITHUB_TOKEN, hosts: [api.github.com]}"
        raise node.error("a credential needs a name and hosts", hint)
    name = values.variable_name(fields["name"], fields["name"].text(), pattern=False)
    hosts = tuple(host_rules(fields["hosts"], keys=("methods", "paths")))
    if any(rule.host == "*" or (rule.network and not rule.network.prefixlen) for rule in hosts):
        raise fields["hosts"].error(f"{name} would be sent to anyone", "name its hosts")
    if "template" in fields and "file" not in fields:
        raise fields["template"].error("a template needs a place", "add file: PATH")
    source = _source(fields["from"], folder, home) if "from" in fields else Source("env", (name,))
    return source and Credential(
        name,
        source,
        hosts,
        node.origin,
        optional="optional" in fields and values.boolean(fields["optional"]),
        exclusive="exclusive" in fields and values.boolean(fields["exclusive"]),
        file=values.file_path(fields["file"], folder, home) if "file" in fields else None,
        template=fields["template"].text() if "template" in fields else None,
    )


def _source(node: Node, folder: str, home: str) -> Source | None:
    fields = node.fields((*_KINDS, "field", "ttl"))
    kinds = [kind for kind in _KINDS if kind in fields]
    if len(kinds) != 1:
        hint = "write one of {env: NAME}, {file: PATH} and {command: [PROGRAM, ARGUMENT]}"
        raise node.error("a credential has one source", hint)
    [kind] = kinds
    given = fields[kind]
    words: list[str | None]
    if kind == "env":
        words = [values.variable_name(given, given.text(), pattern=False)]
    elif kind == "file":
        words = [values.file_path(given, folder, home)]
    elif isinstance(given.value, list) and given.value:
        words = [values.expand(item, item.text()) for item in given.items()]
        words = [home + word[1:] if word and word.startswith("~/") else word for word in words]
    else:
        raise given.error("a command is a list of words", "write [gh, auth, token]")
    source = Source(kind, tuple(filter(None, words)))
    if "field" in fields:
        keys = tuple(item.text() for item in fields["field"].items())
        dotted = isinstance(fields["field"].value, str) and keys
        source = source._replace(field=tuple(keys[0].split(".")) if dotted else keys)
    if "ttl" in fields:
        if kind != "command":
            raise fields["ttl"].error("only a command has a ttl", "a file is read when it changes")
        source = source._replace(ttl=values.duration(fields["ttl"]))
    return None if None in words else source
