"""Shows the files of the user's own set-up of an agent, and the scripts that its settings name."""

import os
import re
import shlex
import stat
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from stockade import lazy
from stockade.fs.links import Link, resolve
from stockade.fs.paths import enclosing, lineage, within
from stockade.host.setup import reading
from stockade.plan.access import Access
from stockade.plan.rules import Resolver
from stockade.plan.tools import Search
from stockade.policy.model import Agent, Kind
from stockade.policy.patterns import covers
from stockade.typed import Any

_VARIABLE = lazy.expression(r"\$\{(\w+)(?::-([^{}]*))?\}|\$(\w+)")
_OWN, _SCRATCH = ("/dev", "/proc"), ("/", "/tmp", "/var/tmp")
_MAX_WORDS = 500
_MAX_SIBLINGS = 200


class AgentFiles:
    """All that the agents' set-up adds to a plan."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._setups = [agent.setup for agent in resolver.policy.agents]
        self.variables = dict(pair for each in self._setups for pair in each.variables.items())
        self.left_out = [line for each in self._setups for line in each.left_out]

    def show(self, tools: Search) -> None:
        for agent in self._resolver.policy.agents:
            _Files(agent, self._resolver, tools, self.left_out).show()

    def copies(self) -> Iterator[tuple[str, bytes]]:
        """Those that the private home starts with. Agents save by rename, so none is a mount."""
        for path, content in (pair for each in self._setups for pair in each.seeds.items()):
            if self._resolver.rules.verdict(path).access is Access.PRIVATE:
                yield path, content


class _Files:
    def __init__(self, agent: Agent, resolver: Resolver, tools: Search, left: list[str]) -> None:
        self._origin, self._setup, self._left_out = agent.origin, agent.setup, left
        self._resolver, self._tools = resolver, tools
        self._policy, self._home = resolver.policy, resolver.places.home
        self._shown: list[str] = []

    @cached_property
    def _conventions(self) -> dict[str, Any]:
        return reading.conventions(self._resolver.places, self._resolver.state)

    def show(self) -> None:
        self._resolver.warnings += self._setup.warnings
        for path in self._setup.carry:
            self._show(path)
            for entry in _entries(path):  # skills are often links into a repository of them
                if entry.is_symlink():
                    self._named(entry.path, "")
        for words, setting in self._setup.commands:
            self._command(words, setting)
        for path, setting in self._setup.paths:
            self._named(os.path.join(self._resolver.places.start, self._expanded(path)), setting)
        for inside, outside in self._setup.moved.items():
            moved = {path for path in self._shown if within(path, outside) and outside != inside}
            for path in (each for each in moved if not enclosing(os.path.dirname(each), moved)):
                self._tools.links.append(Link(inside + path.removeprefix(outside), path))

    def _show(self, path: str) -> None:
        if self._resolver.denied(path) or self._resolver.denied(os.path.realpath(path)):
            return
        if found := self._tools.show(path, self._origin):
            self._resolver.carried += [found.path] * found.folder
        if os.path.exists(path):
            self._shown.append(path)

    def _leave(self, setting: str, why: str) -> None:
        self._left_out.append(f"{setting}: {why}" if setting else why)

    def _is_missing(self, path: str) -> bool:
        found = resolve(path)
        shown = self._is_visible(found.path) or enclosing(found.path, self._tools.found)
        return (
            found.exists
            and not shown
            and not enclosing(found.path, _OWN)
            and found.path not in _SCRATCH
        )

    def _is_secret(self, path: str) -> bool:
        rules = [rule for rule in self._policy.paths if rule.kind is Kind.SECRET]
        return any(covers(rule, each) for rule in rules for each in (path, os.path.realpath(path)))

    def _named(self, path: str, setting: str) -> bool:
        """Show what the user's own settings name, as far as a managed policy lets them choose."""
        path = os.path.normpath(path)
        wanted = self._is_missing(path)
        if self._resolver.denied(path):
            return False
        if "filesystem.read" not in self._policy.managed.locks and not self._is_secret(path):
            self._show(path)
        if wanted and self._is_missing(path):
            self._not_visible(path, setting)
            return False
        return True

    def _not_visible(self, path: str, setting: str) -> None:
        real = shlex.quote(os.path.realpath(path))
        advice = self._policy.managed.forbids("filesystem.read") or f"add --read {real}"
        self._leave(setting, f"{path} is not visible inside; {advice}")

    def _expanded(self, word: str) -> str:
        known = {name: self._setup.moved[usual] for name, usual in self._setup.variables.items()}
        known["HOME"], word = self._home, word.removeprefix("file://")
        for _ in range(2):  # a default may name a variable too
            word = _VARIABLE.sub(lambda m: known.get(m[1] or m[3]) or m[2] or m[0], word)
        return self._home + word[1:] if word.split("/")[0] == "~" else word

    def _words(self, text: str, depth: int = 0) -> Iterator[str]:
        """Those of a shell's line too, and of a line that it passes to another shell."""
        if (
            depth > 2
            or os.path.lexists(self._expanded(text)[:4000])
            or not re.search(r"[\s'\"=;]", text)
        ):
            yield self._expanded(text)
            return
        lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(islice(lexer, _MAX_WORDS))
        except ValueError:  # an open quote, which the shell will report
            return
        for word in words:
            yield from self._words(re.sub(r"^[\w-]+=", "", word), depth + 1)

    def _command(self, parts: list[str], setting: str) -> None:
        words = [word for part in parts if "\0" not in part for word in self._words(part)]
        paths = [word for word in words if word.startswith("/")]
        folders = [path for path in paths if os.path.isdir(path)]
        absent = []
        for before, word in zip(["", *words], words, strict=False):
            self._program(os.path.basename(word), setting)
            for path in [word] if word in paths else (f"{folder}/{word}" for folder in folders):
                # What a shell takes in with `source` is often a list of secrets.
                if before not in ("source", ".") and self._is_script(path):
                    self._script(path, setting)
                elif word in paths and ">" not in before:
                    absent.append(path)
        for path in filter(self._is_missing, absent):
            if not (path in folders and any(within(each, path) for each in self._shown)):
                self._not_visible(path, setting)

    def _program(self, name: str, setting: str) -> None:
        forbids = self._policy.managed.forbids
        if name in self._conventions["outsiders"]:
            advice = forbids("filesystem.sockets") or "filesystem.sockets grants one"
            self._leave(setting, f"{name} needs a service of the host's; {advice}")
        registry, profile = self._conventions["fetchers"].get(name, ("", ""))
        if registry and registry not in dict(self._policy.registries):
            advice = forbids("network.registries") or f"add -p {profile}"
            self._leave(setting, f"{name} downloads what it runs; {advice}")

    def _is_script(self, path: str) -> bool:
        mode = resolve(path).mode
        named = path.endswith(tuple(self._conventions["scripts"]))
        return stat.S_ISREG(mode) and (named or bool(mode & 0o111))

    def _script(self, path: str, setting: str) -> None:
        """With its interpreter and the code of its package, but no other file beside it."""
        if not self._named(path, setting) or "filesystem.read" in self._policy.managed.locks:
            return
        if self._resolver.untrusted.planted(resolve(path)):
            return  # the link could lead to any one visible file, and so choose its package
        self._tools.program(path, self._origin, trusted=True)
        real = os.path.realpath(path)
        before, modules, _ = real.partition("/node_modules/")
        if modules:
            self._show(f"{before}/node_modules")
            return
        for top in islice(lineage(os.path.dirname(real)), 3):
            manifests = [f"{top}/{name}" for name in self._conventions["manifests"]]
            if self._tools.too_wide(top) or self._is_secret(top):
                return
            if any(map(os.path.isfile, manifests)) and not self._is_visible(top):
                ending = os.path.splitext(real)[1]
                alike = (
                    e.path
                    for e in _entries(os.path.dirname(real))
                    if ending and e.name.endswith(ending)
                )
                beside = (f"{top}/{name}" for name in self._conventions["beside_manifest"])
                for each in (*manifests, *beside, *islice(alike, _MAX_SIBLINGS)):
                    if not os.path.islink(each) and not self._is_secret(each):
                        self._show(each)
                self._tools.program(f"{top}/.venv/bin/python", self._origin, trusted=True)
                return

    def _is_visible(self, path: str) -> bool:
        return self._resolver.rules.verdict(path).access.visible


def _entries(folder: str) -> list[os.DirEntry[str]]:
    return list(os.scandir(folder)) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
