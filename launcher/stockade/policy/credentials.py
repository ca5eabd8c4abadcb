"""The entries of `credentials`."""

import re

from stockade.errors import nearest
from stockade.policy import urlpaths, values
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, host_rules, split_url
from stockade.policy.model import Credential, HostRule, Source

_KEYS = ("name", "from", "hosts", "optional", "exclusive", "file", "template")
# Each kind, with the keys that it has beside those.
_OWN_KEYS = {"token": ("query",), "oauth": ("query", "token_url", "field"), "aws": ("reveal",)}
_AWS_NAME = "AWS_SECRET_ACCESS_KEY"
_KINDS = ("env", "file", "command")
# Sources that no profile can name: a stored log-in, and one that `stockade login` is making.
LOGIN_KINDS = STORED_LOGIN, NEW_LOGIN = "login", "new-login"
MARK = re.compile(r"\{\{\s*([A-Za-z_][\w.-]*)\s*\}\}")  # in a template, a credential's placeholder


def parse(node: Node, folder: str, home: str) -> Credential | None:
    """None where `${NAME?}` drops its source."""
    special = {key for keys in _OWN_KEYS.values() for key in keys}
    fields = node.fields((*_KEYS, "kind", *sorted(special)))
    kind = fields["kind"].choice(*_OWN_KEYS) if "kind" in fields else "token"
    wrong = special - set(_OWN_KEYS[kind]) | ({"file", "template"} if kind == "aws" else set())
    for key in sorted(wrong & fields.keys()):
        others = " or ".join(name for name, keys in _OWN_KEYS.items() if key in keys)
        hint = f"it is for kind: {others}" if others else "the placeholders are in variables"
        raise fields[key].error(f"a credential of kind {kind} has no {key}", hint)
    if "name" not in fields or "hosts" not in fields or not fields["hosts"].items():
        hint = "write {name: GITHUB_TOKEN, hosts: [api.github.com]}"
        raise node.error("a credential needs a name and hosts", hint)
    name = values.variable_name(fields["name"], fields["name"].text(), pattern=False)
    hosts = tuple(host_rules(fields["hosts"], keys=("methods", "paths", "encoded_slashes")))
    if any(rule.host == "*" or (rule.network and not rule.network.prefixlen) for rule in hosts):
        raise fields["hosts"].error(f"{name} would be sent to anyone", "name its hosts")
    if "template" in fields and "file" not in fields:
        raise fields["template"].error("a template needs a place", "add file: PATH")
    source: Source | None = Source("env", (name,))
    if kind == "aws":
        source = _aws_source(fields)
    elif "from" in fields:
        source = _source(fields["from"], folder, home)
    if kind == "oauth":
        if "token_url" not in fields:
            hint = "add token_url: https://id.example.com/token"
            raise node.error("a credential of kind oauth needs a token_url", hint)
        if not (url := token_url(fields["token_url"])):
            return None
        hosts = (*hosts, url)
    field = "refresh_token" if "REFRESH" in name.upper() else "client_secret"
    if "field" in fields:
        field = fields["field"].choice("client_secret", "refresh_token")
    return source and Credential(
        name,
        source,
        hosts,
        node.origin,
        optional="optional" in fields and values.boolean(fields["optional"]),
        exclusive="exclusive" in fields and values.boolean(fields["exclusive"]),
        file=values.file_path(fields["file"], folder, home) if "file" in fields else None,
        template=fields["template"].text() if "template" in fields else None,
        kind=kind,
        query=tuple(map(_parameter, fields["query"].items())) if "query" in fields else (),
        field=field if kind == "oauth" else "",
        reveal=tuple(map(_operation, fields["reveal"].items())) if "reveal" in fields else (),
    )


def token_url(node: Node) -> HostRule | None:
    """The one request that a token server takes."""
    if (text := values.expand(node, node.text())) is None:
        return None
    scheme, _, rest = split_url(text.strip()) or ("", "", "")
    rule = host_rule(node, text, deny=False, whole_host=True) if scheme else None
    if not rule or scheme not in ("http", "https") or "*" in text or "/" in rule.host:
        raise node.error(f"'{text}' is not one URL", "write https://id.example.com/token")
    path = urlpaths.pattern(node, re.split("[?#]", rest)[0] or "/")
    return rule._replace(methods=("POST",), paths=(path,))


def _parameter(node: Node) -> str:
    if not re.fullmatch(r"[\w.$\[\]-]{1,64}", node.text(), re.ASCII):
        hint = "write the names alone, as in [key, api_key]"
        raise node.error(f"'{node.text()}' is not the name of a parameter", hint)
    return node.text()


def _operation(node: Node) -> str:
    from stockade.policy.aws import MINTING

    known = {f"{s}:{name}".lower(): f"{s}:{name}" for s in MINTING for name in MINTING[s]}
    if not (found := known.get(node.text().lower())):
        message = f"'{node.text()}' is no AWS operation that returns credentials"
        raise node.error(message, nearest(node.text(), known))
    return found


def _aws_source(fields: dict[str, Node]) -> Source | None:
    if fields["name"].text() != _AWS_NAME:
        hint = f"write name: {_AWS_NAME}; AWS_ACCESS_KEY_ID gets a placeholder with it"
        raise fields["name"].error("AWS clients read their keys from other variables", hint)
    if "from" not in fields or not (given := fields["from"].fields(("profile",)).get("profile")):
        return Source("aws", ("",))
    profile = values.expand(given, given.text())
    return None if profile is None else Source("aws", (profile,))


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
