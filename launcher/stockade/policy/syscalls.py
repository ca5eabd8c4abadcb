"""Reads seccomp policies: the files in `seccomp/`, and users' own in the same format."""

import errno
import re

from stockade.errors import nearest
from stockade.linux import libseccomp
from stockade.policy.document import Node
from stockade.policy.model import Guard, Syscalls
from stockade.policy.sources import SECCOMP, Sources, is_builtin

_KEYS = ("extends", "allow", "refuse", "guards", "lift")
_NUMBER = r"(0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,17})"
_CONDITION = rf"arg([0-5]) *(?:& *{_NUMBER} *(==)|(==|!=|>|<)) *{_NUMBER}"
_ALL_BITS = 2**64 - 1
_USER_NAMESPACES = "user-namespaces"
_CGROUP_NAMESPACES = "cgroup-namespaces"


class _Reader:
    def __init__(self, sources: Sources, root: bool) -> None:
        self._sources = sources
        self._root = root
        self.allowed: dict[str, bool] = {}
        self.guards: dict[str, list[Guard]] = {}
        self.lifted: set[str] = set()

    def read(self, asker: Node) -> None:
        path = self._sources.locate(asker, [SECCOMP])
        if path is None:
            raise asker.error("a seccomp policy cannot be optional", "write ${NAME} without '?'")
        with self._sources.opened(path, asker) as document:
            fields = document.fields(_KEYS)

            def items(key: str) -> list[Node]:
                return fields[key].items() if key in fields else []

            for parent in items("extends"):
                self.read(parent)
            for key in ("allow", "refuse"):
                self.allowed |= dict.fromkeys(_calls(items(key), path), key == "allow")
            for item in items("lift"):
                name = item.choice(*self.guards)
                # Root owns the cgroup files, so a fresh mount of them would be writable.
                if not (self._root and name == _CGROUP_NAMESPACES):
                    del self.guards[name]
                    self.lifted.add(name)
            for name, group in (fields["guards"].fields() if "guards" in fields else {}).items():
                for item in group.items():
                    self.guards.setdefault(name, []).extend(_guards(item, path))


def load(asker: Node, sources: Sources, *, root: bool) -> Syscalls:
    reader = _Reader(sources, root)
    reader.read(asker)
    return Syscalls(
        name=asker.text(),
        allow=tuple(call for call, allowed in reader.allowed.items() if allowed),
        refuse=tuple(call for call, allowed in reader.allowed.items() if not allowed),
        guards=tuple(guard for group in reader.guards.values() for guard in group),
        user_namespaces=_USER_NAMESPACES in reader.lifted - reader.guards.keys(),
    )


def _calls(nodes: list[Node], path: str) -> list[str]:
    """Built-in lists may be newer than libseccomp; a user's typo is an error."""
    for node in () if is_builtin(path) else nodes:
        if not libseccomp.knows(node.text()):
            hint = "write the name as in syscalls(2)"
            raise node.error(f"libseccomp knows no system call '{node.text()}'", hint)
    return [node.text() for node in nodes]


def _guards(node: Node, path: str) -> list[Guard]:
    keys = ("calls", "errno", "when")
    fields = node.fields(keys)
    if len(fields) != len(keys):
        raise node.error("a guard is incomplete", "give it calls, errno and when")
    name = fields["errno"].text()
    if not re.fullmatch("E[A-Z0-9]+", name) or not hasattr(errno, name):
        raise fields["errno"].error(f"unknown errno '{name}'", nearest(name, ("EPERM", "ENOSYS")))
    conditions = []
    for item in fields["when"].items():
        found = re.fullmatch(_CONDITION, item.text())
        if not found:
            hint = "write one such as 'arg0 > 16' or 'arg1 & 0xff == 3'"
            raise item.error(f"'{item.value}' is not a condition", hint)
        argument, mask, masked, plain, value = found.groups()
        bits = int(mask, 0) if mask else _ALL_BITS
        conditions.append((int(argument), masked or plain, bits, int(value, 0)))
    return [
        Guard(call, getattr(errno, name), tuple(conditions))
        for call in _calls(fields["calls"].items(), path)
    ]
