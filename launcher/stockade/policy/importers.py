"""Reads Claude Code's settings.json and srt's settings file as profiles.

Each entry keeps its line. Whatever has no equivalent is named in a warning.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.fs.paths import PACKAGE, within
from stockade.policy import domains, globs, values
from stockade.policy.document import MAX_BYTES, Node, Tree, as_data, as_tree, measured_tree
from stockade.policy.hosts import host_rule
from stockade.policy.lost_denials import (
    DENIALS,
    refuse_lost_denial,
    refuse_misspelled_rule,
    refuse_overwritten,
)
from stockade.policy.model import WILDCARD, Kind, Origin, PathRule, Places
from stockade.policy.patterns import covers
from stockade.typed import Any

MAX_RULES = 4000  # each grant is compared with each denial
_MAX_PATH = 4096
_WILDCARDS = "only * and ** are wildcards here"
_NAMED = 3  # in one line of a run's warnings
_EVERYWHERE = ("", "/", "/tmp", "/run", "/var/run")
_DEVICES = r"/dev(/(null|zero|full|u?random|tty|ptmx|std(in|out|err)|(fd|pts|shm)(/.*)?))?"
_PATH_KEYS = {
    "allowRead": "read",
    "allowWrite": "write",
    "denyRead": "deny",
    "denyWrite": "protect",
}
_GRANTS = {"Read": "read", "Edit": "write"}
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


def _claude_credentials() -> dict[str, Any]:
    """The entries of the built-in profile, by name."""
    path = os.path.join(PACKAGE, "profiles", "claude.yaml")
    profile = as_data(measured_tree(read_regular(path, MAX_BYTES), path)[0][0])
    return {entry["name"]: entry for entry in profile["credentials"]}


def _entries(node: Node) -> Iterator[Node]:
    return (item for item in node.items(tilde=True) if item.value != "")


class Converter:
    """Turns one settings file into a profile's tree."""

    def __init__(
        self, document: Node, kind: str, places: Places, credentials: Collection[str] | None = None
    ) -> None:
        """`credentials` names those of the layers so far. None is for a profile to be printed."""
        self.warnings: list[str] = []
        self._without: dict[str, list[tuple[Node, str, str]]] = {}  # no equivalent, by the hint
        self._held = credentials
        # Claude Code's rules bind its commands, and not itself. Here it is inside with them.
        self._keys = _claude_credentials() if kind == "claude" and credentials != set() else {}
        if credentials is not None:
            self._keys = {name: each for name, each in self._keys.items() if name in credentials}
        self._unspellable: list[Node] = []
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
        for repeat in getattr(document, "repeats", ()):
            refuse_overwritten(repeat, self._source)
            where = Origin(self._source, repeat.earlier_line)
            self.warnings.append(f"{where}: '{repeat.key}' is set again on line {repeat.line}")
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
        self._keep_host_denials_on_top()

    def brief(self) -> list[str]:
        """For each start. Settings hold hundreds of rules for prompts, so they share lines."""
        lines = dict(zip(self.warnings, self.warnings, strict=True))
        for hint, ((node, _, line), *others) in self._without.items():
            if others:
                names = [f"'{name[:60]}'" for _, name, _ in self._without[hint][:_NAMED]]
                rest = len(others) + 1 - _NAMED
                more = f" and {rest} more, which 'stockade import' lists," * (rest > 0)
                lines |= {each: "" for _, _, each in others}
                lines[line] = f"{node.origin}: {', '.join(names)}{more} have no equivalent{hint}"
        return list(filter(None, lines.values()))

    def _warn(self, node: Node, text: str) -> None:
        self.warnings.append(f"{node.origin}: {text}")

    def _no_equivalent(self, node: Node, name: str, nearest: str) -> None:
        hint = f": {nearest}" * bool(nearest)
        self._warn(node, f"'{name}' has no equivalent{hint}")
        self._without.setdefault(hint, []).append((node, name, self.warnings[-1]))

    def _unmatched(self, node: Node, otherwise: str = "") -> None:
        refuse_lost_denial(node)
        nearest = _NEAREST.get(node.name.rpartition(".")[2], otherwise)
        if node.name != "$schema":
            self._no_equivalent(node, node.name, nearest)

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
                    for item in _entries(node):
                        self._sandbox_path(_PATH_KEYS[key], item)
                elif key in ("allowedDomains", "deniedDomains", "deniedResolvedAddresses"):
                    for item in _entries(node):
                        self._host("allow" if key[0] == "a" else "deny", item.text(), item, ":*")
                elif block == "credentials" and key in ("envVars", "files"):
                    for item in node.items():
                        self._credential(item, variable=key == "envVars")
                else:
                    self._unmatched(node)
        for key, node in fields.items():
            if key != "enabled" or node.value != "true":
                self._unmatched(node, "the boundary is always on" * (key == "enabled"))

    def _sandbox_path(self, key: str, item: Node) -> None:
        text = self._sandbox_text(item)
        if key == "deny" and self._keys and re.fullmatch(r"~/?|~/\*\*", text):
            # As a rule, it would also keep the agent's own settings out.
            self._warn(item, f"{text} needs no denial: the home is hidden, but for what is granted")
        else:
            self._paths(key, text, self._anchored, item)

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
        if key in ("deny", "protect"):
            # Neither spelling means anything there, but it is plain what was to be hidden.
            meant = (re.sub(r":\*$", "*", re.sub(r"^\$(HOME|\{HOME\})/", "~/", t)) for t in texts)
            texts = list(dict.fromkeys((*texts, *meant)))
        for each in texts:
            self._path(key, place(each), node)

    def _path(self, key: str, path: str, node: Node) -> None:
        path = re.sub("^/+", "/", os.path.normpath(path))
        if key in ("read", "write"):
            path = re.sub(r"/\*\*/\*$", "/**", path)  # one grant, and not one for each file
            why = self._not_granted(key, path)
        else:
            why = None
            if within(path, "/proc") or within(path, "/dev"):
                self._warn(node, f"{path} is only the host's: the sandbox has its own")
        if why:
            self._warn(node, f"{path} is not granted: {why}")
        else:
            inside = within(path, self._places.workspace)
            text = os.path.relpath(path, self._places.workspace) if inside else path
            if inside and (text[0] in "~$" or ("*" in text and "/" not in text)):
                text = f"./{text}"  # neither the home, nor a variable, nor for any depth
            self._add(f"filesystem.{key}", text, node)

    def _not_granted(self, key: str, path: str) -> str | None:
        folder, home = re.sub(r"(/\*\*?)+$", "", path), self._places.home
        if folder in _EVERYWHERE:
            return "name folders; the sandbox has its own /tmp and /run"
        if within(folder, "/proc") or re.fullmatch(_DEVICES, folder):
            return "the sandbox has its own"
        if within(folder, "/dev"):
            return "list it under filesystem.devices"
        rule = self._located(path)
        own = within(rule.base, home) and covers(rule, f"{home}/.claude")
        if key == "read" and self._keys and own:
            return "the agent could then save nothing; name the folders in it"
        return None

    def _host(self, key: str, host: str, node: Node, any_port: str) -> None:
        if key == "deny":
            self._deny_host(host.strip(), node)
            return
        text = host if re.search(r"^[^:]*:(\d+|\*)$|\]:\d+$|://", host) else host + any_port
        if re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1\]|::1)(:\*)?", host):
            self._warn(node, f"{host} needs a port: list it under network.forward")
            return
        try:
            host_rule(node, text, deny=False)
        except StockadeError as error:
            self._warn(node, f"'{host}' is left out: {error.hint}")
        else:
            self._add("network.allow", text, node)

    def _deny_host(self, host: str, node: Node) -> None:
        wider = domains.covering(host)
        if not wider or (wider == "*" and self._keys):  # that would cut the agent off its model
            self._unspellable.append(Node(host, node.origin, node.name))
            return
        if wider != host:
            self._warn(node, f"the denial of {host} is widened to {wider}")
        self._add("network.deny", wider, node)

    def _credential(self, item: Node, *, variable: bool) -> None:
        fields = item.fields()
        named, mode = fields.pop("name" if variable else "path", item), fields.pop("mode", item)
        subject = named.text() if variable else self._anchored(self._sandbox_text(named))
        hosts = (
            [h.text() for h in fields.pop("injectHosts").items()] if "injectHosts" in fields else []
        )
        if variable and mode.choice("deny", "mask") and subject in self._keys:
            if self._held is None:
                self._add("credentials", self._keys[subject], item)
            self._warn(item, f"{subject} stays outside, and the agent logs in with a placeholder")
            return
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
                for item in _entries(node):
                    self._permit("write", self._sandbox_text(item), self._anchored, item)
            elif key in ("allow", "deny", "ask"):
                for item in _entries(node):
                    self._rule(key, item)
            else:
                self._unmatched(node, "it is about the agent's own prompts")

    def _permit(self, key: str, text: str, place: Callable[[str], str], item: Node) -> None:
        before = len(entries := self._lists.setdefault(("filesystem", key), []))
        self._paths(key, text, place, item)
        self._permitted += ((key, entry) for entry in entries[before:])

    def _rule(self, key: str, item: Node) -> None:
        if key == "deny":
            refuse_misspelled_rule(item)
        tool, _, argument = item.text().strip().removesuffix(")").partition("(")
        argument = re.sub(
            r"\\([()\\])", r"\1", argument.strip()
        )  # the rule's escapes, then the pattern's
        if tool in DENIALS and argument.startswith("!"):
            self._warn(item, f"'{item.value}' is left out: a rule has no exceptions here")
        elif key == "deny" and tool in DENIALS and argument:
            self._paths(DENIALS[tool], argument, lambda path: self._rule_path(path, True), item)
        elif key == "allow" and tool in _GRANTS and argument:
            self._permit(_GRANTS[tool], argument, lambda path: self._rule_path(path, False), item)
        elif key == "allow" and tool in DENIALS and argument:
            self._warn(item, f"'{item.value}' grants nothing, as in Claude Code: write Edit(...)")
        elif key != "ask" and tool == "WebFetch" and argument.startswith("domain:"):
            self._host(key, argument.removeprefix("domain:"), item, "")
        else:
            hints = (hint for words, hint in _BASH.items() if re.match(words, argument))
            nearest = next(hints, "rules are about files and hosts, whichever program uses them")
            if key == "ask":
                nearest = "--review and 'unlisted: ask' wait for a person"
            self._no_equivalent(item, item.value, nearest)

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

    def _located(self, text: str) -> PathRule:
        marked = self._absolute(text).replace("*", WILDCARD)
        return values.located(marked, Kind.DENY, "/", "", Origin(self._source))

    def _covering(self, key: str) -> list[PathRule]:
        return [self._located(path) for path, _ in self._lists.get(("filesystem", key), ())]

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

    def _keep_host_denials_on_top(self) -> None:
        """A denial that can be no rule here still takes back what these settings allow."""
        allowed = self._lists.get(("network", "allow"), [])
        for node in self._unspellable:
            allowed[:] = [each for each in allowed if not domains.matches(node.value, each[0])]
            self._warn(
                node,
                f"the denial of {node.value} only removes such hosts from these settings; "
                "to overrule a wildcard or another profile, name hosts under network.deny",
            )

    def node(self) -> Node:
        top: dict[str, tuple[Tree, int]] = {k: ((v, 1), 1) for k, v in self._scalars.items()}
        for (*blocks, key), entries in self._lists.items():
            parent = top.setdefault(blocks[0], (({}, 1), 1))[0][0] if blocks else top
            if entries:
                spelled = values.escaped if blocks == ["filesystem"] else lambda value: value
                first: dict[str, tuple[Any, int]] = {}  # several of theirs can mean one rule here
                for entry in entries:
                    first.setdefault(repr(entry[0]), entry)
                items = [
                    as_tree(spelled(value), line, literal=value not in self._keys.values())
                    for value, line in first.values()
                ]
                parent[key] = ((items, entries[0][1]), entries[0][1])
        return Node(top, Origin(self._source, 1), "")
