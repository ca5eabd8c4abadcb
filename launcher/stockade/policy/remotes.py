"""The entries of `git`, and the requests that each allows."""

import re

from stockade.policy import urlpaths, values
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_url
from stockade.policy.model import HostRule, Remote, SshAddress

_FORM = "write its URL, such as https://github.com/acme/app.git or git@github.com:acme/app.git"
LFS_CALLS = ("info/lfs/objects/batch", "info/lfs/locks/verify")
_KEYS = ("remote", "push", "hold", "force", "credential")
_SSH_START = r"(?:(?P<user>\w[\w.+@-]*)@)?(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_SSH_FORMS = (
    rf"(?:ssh|git\+ssh|ssh\+git)://{_SSH_START}(?::(?P<port>\d+))?(?:/(?=~)|(?=/))(?P<path>.+)",
    rf"(?!https?:){_SSH_START}:(?P<port>)(?!//)(?P<path>.+)",
)


def parse(node: Node) -> Remote | None:
    """None where `${NAME?}` drops it."""
    fields = node.fields(_KEYS) if isinstance(node.value, dict) else {"remote": node}
    if "remote" not in fields:
        raise node.error("this entry names no remote", _FORM)
    given = fields["remote"]
    text = values.expand(given, given.text())
    if text is None:
        return None
    remote = over_ssh(given, text.strip()) or _over_http(given, text.strip())
    if remote.host.host.startswith("*"):
        raise given.error("a remote has one host", _FORM)
    if remote.ssh and "credential" in fields:
        hint = "remove it: your own ssh logs in, outside the sandbox"
        raise fields["credential"].error("a remote over SSH takes no credential", hint)
    return remote._replace(
        push=tuple(map(_branch, fields["push"].items())) if "push" in fields else (),
        hold="hold" in fields and values.boolean(fields["hold"]),
        force="force" not in fields or values.boolean(fields["force"]),
        credential=fields["credential"].text() if "credential" in fields else None,
    )


def over_ssh(given: Node, text: str) -> Remote | None:
    """One that may only be fetched. None if the text has another form."""
    found = next(filter(None, (re.fullmatch(form, text, re.ASCII) for form in _SSH_FORMS)), None)
    if not found:
        return None
    user, path = found["user"] or "", found["path"]
    name = path.strip("/").removesuffix(".git")
    # The path goes to the server's shell in single quotes, and must not pass for an option.
    if not name or not re.fullmatch(r"[\w~/.][\w~/.@+=, -]*", path):
        hint = "write one repository's path, of letters, digits, spaces and ~/.@+=,_-"
        raise given.error(f"'{path}' is not a plain path", hint)
    host = host_rule(given, f"{found['host']}:{found['port'] or 22}", deny=False)
    destination = f"{user}@" * bool(user) + found["host"].strip("[]")
    address = SshAddress(text, destination, host.ports[0] if found["port"] else 0, path)
    return Remote(host, f"/{name}", (), False, None, user, ssh=address)


def _over_http(given: Node, text: str) -> Remote:
    scheme, _, path = split_url(text) or ("", "", "")
    login = re.match(r"[\w+]+://([^/]*)@", text)
    if login and ":" in login[1]:
        raise given.error("the remote holds a password", "name a credential in its place")
    path = urlpaths.normalise(path.rstrip("/").removesuffix(".git")) or ""
    if scheme not in ("https", "http") or not path or re.search(r"[*?]", path):
        raise given.error("only one repository over HTTPS or SSH can be gated", _FORM)
    host = host_rule(given, text, deny=False, whole_host=True)
    return Remote(host, path, (), False, None, login[1] if login else "x-access-token")


def _branch(node: Node) -> str:
    name = (values.expand(node, node.text()) or "").removeprefix("refs/heads/")
    if not name or name.startswith("refs/") or re.search(r"[\s~^:?\[\\]|\.\.", name):
        raise node.error(f"'{node.value}' is not a branch", 'write a name, or one like "agent/*"')
    return name


def endpoints(remote: Remote, *names: str) -> tuple[str, ...]:
    return tuple(f"{remote.path}{ending}/{name}" for name in names for ending in (".git", ""))


def rules(remote: Remote) -> list[HostRule]:
    """None for a remote over SSH, to which the sandbox makes no connection of its own."""
    if remote.ssh:
        return []
    posts = endpoints(remote, "git-upload-pack", *["git-receive-pack"] * bool(remote.push))
    posts += endpoints(remote, *LFS_CALLS)
    return [
        remote.host._replace(methods=("GET",), paths=endpoints(remote, "info/refs")),
        remote.host._replace(methods=("POST",), paths=posts),
    ]
