"""Reads Claude Code's settings.json and srt's settings file as profiles.

Each entry keeps its line. Whatever has no equivalent is named in a warning.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from stockade.fs.paths import within
from stockade.policy import globs, values
from stockade.policy.document import Node, Tree, as_tree
from stockade.policy.model import WILDCARD, Kind, Origin, PathRule, Places
from stockade.policy.patterns import covers

MAX_RULES = 4000  # each grant is compared with each denial
_MAX_PATH = 4096
_WILDCARDS = "only * and ** are wildcards here"
_PATH_KEYS = {
    "allowRead": "read",
    "allowWrite": "write",
    "denyRead": "deny",
    "denyWrite": "protect",
}
_GRANTS = {"Read": "read", "Edit": "write"}
# Claude Code consults only Read and Edit. A denial under another tool's name is kept all the same.
_DENIALS = {"Read": "deny"} | dict.fromkeys(
    ("Edit", "Write", "MultiEdit", "NotebookEdit"), "protect"
)
_RESTRICTING = {
    "deny": "permissions.deny",
    "denyread": "filesystem.denyRead",
    "denywrite": "filesystem.denyWrite",
    "denieddomains": "network.deniedDomains",
}
_NEAREST = {
    "excludedCommands": "nothing runs outside; grant what those commands need",
    "allowUnsandboxedCommands": "nothing runs outside",
    "allowAllUnixSockets": "list each socket under filesystem.sockets",
    "allowUnixSockets": "Linux ignores it there; to grant one, list it under filesystem.sockets",
    "allowLocalBinding": "loopback works inside; network.publish and network.forward open ports",
    "httpProxyPort": "set HTTPS_PROXY for the launcher",
    "socksProxyPort": "set HTTPS_PROXY for the launcher",
    "parentProxy": "set HTTPS_PROXY for the launcher",
    "allowGitConfig": "list .git/config under filesystem.unprotect",
    "allowNestedUserNamespaces": "use 'seccomp: nested'",
    "enableWeakerNestedSandbox": "there is no weaker mode; see 'stockade doctor'",
    "ignoreViolations": "-q leaves out the summary",
    "tlsTerminate": "TLS is ended where a rule needs it; see network.inspect and network.ca",
    "env": "use env.set",
}
_BASH = {
    r"git push": "a 'git' entry limits pushes",
    r"curl|wget|ssh|nc\b": "network.allow limits every program",
    r"rm|mv": "filesystem.protect or --review limits every program",
}


def recognise(document: Node) -> str | None:
    if not document.origin.source.lower().endswith(".json") or not isinstance(document.value, dict):
        return None
    fields = document.fields()
    inner = {key for n in fields.values() if isinstance(n.value, dict) for key in n.value}
    if fields.keys() & {"sandbox", "permissions"}:
        return "claude"
    if inner & {"allowedDomains", "deniedDomains", *_PATH_KEYS}:
        return "srt"
    return "claude" if re.search(r"/settings(\.local)?\.json$", document.origin.source) else None


def _refuse_lost_denial(node: Node, depth: int = 0) -> None:
    """A list of denials under a key that is misspelled or out of place would be passed over."""
    key = node.name.rpartition(".")[2]
    letters = re.sub(r"[^a-z]", "", key.lower())
    meant = next((name for word, name in _RESTRICTING.items() if letters.endswith(word)), None)
    if meant and isinstance(node.value, list) and node.value and not re.match(r"(//|_) ?\w+$", key):
        hint = f"write it as {meant}" + ", inside sandbox for Claude Code" * (meant[0] != "p")
        raise node.error(f"the denials under '{node.name}' would not apply", hint)
    for inner in node.fields().values() if isinstance(node.value, dict) and depth < 2 else ():
        _refuse_lost_denial(inner, depth + 1)


def _refuse_misspelled_rule(item: Node) -> None:
    text = item.text().strip()
    tools = {name.lower(): name for name in (*_DENIALS, "WebFetch")}
    shape = re.fullmatch(r"(?s)([\w*:.-]+)(?:\((.*)\))?", text)
    if text.startswith(("// ", "# ")) and "(" not in text:
        return  # a comment, as JSON can have one
    if not shape or (shape[2] is None and "." in text):
        hint = "write one such as Read(./secrets/**), in straight quotes"
    elif re.search(rf"\)[\s,;]*+({'|'.join(tools.values())})\(", text):
        hint = "write each rule as a string of its own"
    elif tools.get(shape[1].lower(), shape[1]) != shape[1]:
        hint = f"write {tools[shape[1].lower()]}{text.removeprefix(shape[1])}"
    elif shape[1] == "WebFetch" and shape[2] not in (None, "*") and shape[2][:7] != "domain:":
        hint = "write WebFetch(domain:HOST)"
    else:
        return
    raise item.error(f"'{text}' would deny nothing", hint)


class Converter:
    """Turns one settings file into a profile's tree."""

    def __init__(self, document: Node, kind: str, places: Places) -> None:
        self.warnings: list[str] = []
        self._places = places
        self._source = document.origin.source
        self._lists: dict[tuple[str, ...], list[tuple[Any, int]]] = {}
        self._permitted: list[tuple[str, tuple[Any, int]]] = []
        self._scalars: dict[str, str] = {}
        self._rules = 0
        # Relative paths in a project's settings start at the project, and in a user's beside them.
        folder = os.path.dirname(self._source)
        project = os.path.basename(folder) == ".claude" and os.path.dirname(folder) != places.home
        self._anchor = os.path.dirname(folder) if project else folder
        fields = document.fields()
        if kind == "srt":
            self._anchor = places.workspace
            self._sandbox(fields)
            self._srt_defaults(document)
        else:
            self._sandbox(fields.pop("sandbox").fields() if "sandbox" in fields else {})
            self._permissions(fields.pop("permissions").fields() if "permissions" in fields else {})
            for node in fields.values():
                self._unmatched(node, "it is the agent's own setting")
            self._keep_read_denials_on_top()
        self._keep_denials_on_top()

    def _warn(self, node: Node, text: str) -> None:
        self.warnings.append(f"{node.origin}: {text}")

    def _unmatched(self, node: Node, otherwise: str = "") -> None:
        _refuse_lost_denial(node)
        nearest = _NEAREST.get(node.name.rpartition(".")[2], otherwise)
        if node.name != "$schema":
            self._warn(node, f"'{node.name}' has no equivalent" + f": {nearest}" * bool(nearest))

    def _add(self, key: str, value: object, node: Node, rules: int = 1) -> None:
        self._rules += rules
        if self._rules > MAX_RULES:
            hint = "name whole folders and domains in place of their parts"
            raise node.error(f"these settings give more than {MAX_RULES} rules", hint)
        self._lists.setdefault(tuple(key.split(".")), []).append((value, node.origin.line))

    def _sandbox(self, fields: dict[str, Node]) -> None:
        for block in ("network", "filesystem", "credentials"):
            for key, node in (fields.pop(block).fields() if block in fields else {}).items():
                if block == "filesystem" and key in _PATH_KEYS:
                    for item in node.items(tilde=True):
                        self._paths(_PATH_KEYS[key], self._sandbox_text(item), self._anchored, item)
                elif key in ("allowedDomains", "deniedDomains", "deniedResolvedAddresses"):
                    for item in node.items():
                        self._host("allow" if key[0] == "a" else "deny", item.text(), item, ":*")
                elif block == "credentials" and key in ("envVars", "files"):
                    for item in node.items():
                        self._credential(item, variable=key == "envVars")
                else:
                    self._unmatched(node)
        for key, node in fields.items():
            if key != "enabled" or node.value != "true":
                self._unmatched(node, "the boundary is always on" * (key == "enabled"))

    def _sandbox_text(self, item: Node) -> str:
        parts = item.fields() if isinstance(item.value, dict) else {}
        text = parts.pop("path", item).text()
        for other in parts.values():
            self._unmatched(other)
        return text

    def _anchored(self, text: str) -> str:
        return text if text.startswith("~") else os.path.join(self._anchor, text)

    def _paths(self, key: str, text: str, place: Callable[[str], str], node: Node) -> None:
        """No file that a sandbox could make has a say in what a denial stands for."""
        if len(text) > _MAX_PATH:
            raise node.error(f"a path of more than {_MAX_PATH} characters", "shorten it")
        texts = [globs.literal(text)]
        if not globs.is_exact(text):
            if key in ("deny", "protect"):
                texts = globs.covering(text)
                self._warn(node, f"{_WILDCARDS}, so {text} is widened to {', '.join(texts)}")
            elif "*" in texts[0] or not os.path.lexists(self._absolute(place(texts[0]))):
                self._warn(node, f"{_WILDCARDS}, so {text} is left out")
                return
        for each in texts:
            self._path(key, place(each), node)

    def _path(self, key: str, path: str, node: Node) -> None:
        path = re.sub("^/+", "/", os.path.normpath(path))
        granting = key in ("read", "write")
        if granting and path.removesuffix("/**") in ("", "/", "/tmp"):
            self._warn(node, f"{path} is not granted: name folders; the sandbox has its own /tmp")
        else:
            inside = within(path, self._places.workspace)
            text = os.path.relpath(path, self._places.workspace) if inside else path
            if inside and (text[0] in "~$" or ("*" in text and "/" not in text)):
                text = f"./{text}"  # neither the home, nor a variable, nor for any depth
            self._add(f"filesystem.{key}", text, node)

    def _host(self, key: str, host: str, node: Node, any_port: str) -> None:
        has_port = re.search(r"^[^:]*:\d+$|\]:\d+$", host)
        if key == "allow" and not has_port and host in ("localhost", "127.0.0.1", "[::1]"):
            self._warn(node, f"{host} needs a port: list it under network.forward")
        else:
            self._add(
                f"network.{key}", host if has_port or key == "deny" else host + any_port, node
            )

    def _credential(self, item: Node, *, variable: bool) -> None:
        fields = item.fields()
        named, mode = fields.pop("name" if variable else "path", item), fields.pop("mode", item)
        subject = named.text() if variable else self._anchored(self._sandbox_text(named))
        hosts = (
            [h.text() for h in fields.pop("injectHosts").items()] if "injectHosts" in fields else []
        )
        if mode.choice("deny", "mask") == "mask" and not fields:
            # Without injectHosts it goes to every allowed host, which are known by now.
            allowed = [host for host, _ in self._lists.get(("network", "allow"), ())]
            hosts = [f"{host}:*" for host in hosts] or allowed
            if hosts and not any(host.startswith("*:") for host in hosts):
                name = subject if variable else f"CREDENTIAL_FILE_{item.origin.line}"
                place = {} if variable else {"from": {"file": subject}, "file": subject}
                entry = {"name": name, **place, "hosts": hosts, "optional": True}
                self._add("credentials", entry, item, len(hosts))
                return
        if mode.value == "mask":
            why = f"'{min(fields)}' has no equivalent" if fields else "it names no hosts"
            self._warn(item, f"{subject} is hidden, not masked, as {why}: see credentials")
        if variable:
            self._add("env.deny", subject, item)
        else:
            self._paths("deny", self._sandbox_text(named), self._anchored, item)

    def _permissions(self, fields: dict[str, Node]) -> None:
        for key, node in fields.items():
            if key == "additionalDirectories":
                for item in node.items(tilde=True):
                    self._permit("write", self._sandbox_text(item), self._anchored, item)
            elif key in ("allow", "deny", "ask"):
                for item in node.items():
                    self._rule(key, item)
            else:
                self._unmatched(node, "it is about the agent's own prompts")

    def _permit(self, key: str, text: str, place: Callable[[str], str], item: Node) -> None:
        before = len(entries := self._lists.setdefault(("filesystem", key), []))
        self._paths(key, text, place, item)
        self._permitted += ((key, entry) for entry in entries[before:])

    def _rule(self, key: str, item: Node) -> None:
        if key == "deny":
            _refuse_misspelled_rule(item)
        tool, _, argument = item.text().strip().removesuffix(")").partition("(")
        argument = re.sub(r"\\([()\\])", r"\1", argument)  # the rule's escapes, then the pattern's
        if tool in _DENIALS and argument.startswith("!"):
            self._warn(item, f"'{item.value}' is left out: a rule has no exceptions here")
        elif key == "deny" and tool in _DENIALS and argument:
            self._paths(_DENIALS[tool], argument, lambda path: self._rule_path(path, True), item)
        elif key == "allow" and tool in _GRANTS and argument:
            self._permit(_GRANTS[tool], argument, lambda path: self._rule_path(path, False), item)
        elif key == "allow" and tool in _DENIALS and argument:
            self._warn(item, f"'{item.value}' grants nothing, as in Claude Code: write Edit(...)")
        elif key != "ask" and tool == "WebFetch" and argument.startswith("domain:"):
            self._host(key, argument.removeprefix("domain:"), item, "")
        else:
            hints = (hint for words, hint in _BASH.items() if re.match(words, argument))
            nearest = next(hints, "rules are about files and hosts, whichever program uses them")
            if key == "ask":
                nearest = "--review and 'unlisted: ask' wait for a person"
            self._warn(item, f"'{item.value}' has no equivalent: {nearest}")

    def _rule_path(self, text: str, deny: bool) -> str:
        """These follow .gitignore: one slash is the settings' own folder, and two are the root."""
        if text == "~" or text.startswith(("//", "~/")):
            return text
        if text.startswith("/"):
            return self._anchor + text
        anywhere = deny and "/" not in text.removeprefix("./").removesuffix("/**").rstrip("/")
        return os.path.join(self._places.workspace, "**" * anywhere, text)

    def _absolute(self, text: str) -> str:
        path = os.path.join(self._places.workspace, os.path.expanduser(text))
        return os.path.normpath(path).removesuffix("/**")

    def _covering(self, key: str) -> list[PathRule]:
        paths = (self._absolute(path) for path, _ in self._lists.get(("filesystem", key), ()))
        marked = (path.replace("*", WILDCARD) for path in paths)
        return [values.located(path, Kind.DENY, "/", "", Origin(self._source)) for path in marked]

    def _srt_defaults(self, document: Node) -> None:
        self._warn(document, "srt lets everything be read; here, add folders to filesystem.read")
        writes = self._lists.get(("filesystem", "write"), ())
        if not any(within(self._places.workspace, self._absolute(path)) for path, _ in writes):
            self._scalars["workspace"] = "read-only"

    def _keep_read_denials_on_top(self) -> None:
        """In permission rules a denial beats any allow rule, and the project needs none."""
        denied = self._covering("deny")
        for key, entry in self._permitted:
            path = self._absolute(entry[0])
            base = os.path.dirname(path.partition("*")[0]) if "*" in path else None
            clash = any(covers(each, path) or (base and within(each.base, base)) for each in denied)
            if clash or within(path, self._places.workspace):
                self._lists["filesystem", key].remove(entry)
            if clash:
                where = Origin(self._source, entry[1])
                self.warnings.append(f"{where}: {entry[0]} is left out, as a denial covers it")

    def _keep_denials_on_top(self) -> None:
        """There a write denial beats any grant. Here a deeper grant would win."""
        protected = self._covering("protect")
        for path, line in list(writes := self._lists.get(("filesystem", "write"), [])):
            absolute = self._absolute(path)
            if any(covers(rule, absolute) for rule in protected):
                writes.remove((path, line))
                self._lists.setdefault(("filesystem", "read"), []).append((path, line))
        if any(covers(rule, self._places.workspace) for rule in protected):
            self._scalars["workspace"] = "read-only"

    def node(self) -> Node:
        top: dict[str, tuple[Tree, int]] = {k: ((v, 1), 1) for k, v in self._scalars.items()}
        for (*blocks, key), entries in self._lists.items():
            parent = top.setdefault(blocks[0], (({}, 1), 1))[0][0] if blocks else top
            if entries:
                spelled = values.escaped if blocks == ["filesystem"] else lambda value: value
                items = [as_tree(spelled(value), line, literal=True) for value, line in entries]
                parent[key] = ((items, entries[0][1]), entries[0][1])
        return Node(top, Origin(self._source, 1), "")
