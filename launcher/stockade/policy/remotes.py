"""The entries of `git`, and the requests that each allows."""

import re

from stockade.policy import urlpaths, values
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_url
from stockade.policy.model import HostRule, Remote

_FORM = "write its HTTPS URL, such as https://github.com/acme/app.git"


def parse(node: Node) -> Remote | None:
    """None where `${NAME?}` drops it."""
    whole = isinstance(node.value, dict)
    fields = node.fields(("remote", "push", "hold", "credential")) if whole else {"remote": node}
    if "remote" not in fields:
        raise node.error("this entry names no remote", _FORM)
    given = fields["remote"]
    text = values.expand(given, given.text())
    if text is None:
        return None
    scheme, _, path = split_url(text := text.strip()) or ("", "", "")
    path = urlpaths.normalise(path.rstrip("/").removesuffix(".git")) or ""
    if scheme not in ("https", "http") or not path or re.search(r"[*?]", path):
        raise given.error("only one repository over HTTPS can be gated", _FORM)
    login = re.match(r"\w+://([^/]*)@", text)
    if login and ":" in login[1]:
        raise given.error("the remote holds a password", "name a credential in its place")
    host = host_rule(given, text, deny=False, whole_host=True)
    if host.host.startswith("*"):
        raise given.error("a remote has one host", _FORM)
    return Remote(
        host,
        path,
        tuple(map(_branch, fields["push"].items())) if "push" in fields else (),
        "hold" in fields and values.boolean(fields["hold"]),
        fields["credential"].text() if "credential" in fields else None,
        login[1] if login else "x-access-token",
    )


def _branch(node: Node) -> str:
    name = (values.expand(node, node.text()) or "").removeprefix("refs/heads/")
    if not name or name.startswith("refs/") or re.search(r"[\s~^:?\[\\]|\.\.", name):
        raise node.error(f"'{node.value}' is not a branch", 'write a name, or one like "agent/*"')
    return name


def endpoints(remote: Remote, *names: str) -> tuple[str, ...]:
    return tuple(f"{remote.path}{ending}/{name}" for name in names for ending in (".git", ""))


def rules(remote: Remote) -> list[HostRule]:
    posts = endpoints(remote, "git-upload-pack", *["git-receive-pack"] * bool(remote.push))
    return [
        remote.host._replace(methods=("GET",), paths=endpoints(remote, "info/refs")),
        remote.host._replace(methods=("POST",), paths=posts),
    ]
