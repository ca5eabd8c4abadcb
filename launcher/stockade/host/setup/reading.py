"""Reads each agent's set-up into the policy."""

import glob
import os
import re
from functools import cached_property

from stockade.fs.files import read_in_place, read_regular
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.host.locations import project_key
from stockade.host.setup import formats, settings
from stockade.host.setup.variables import Variables
from stockade.host.untrusted import Untrusted
from stockade.policy import templates
from stockade.policy.document import as_data
from stockade.policy.model import Agent, Credential, Kind, Places, Policy, Setup
from stockade.policy.patterns import covers
from stockade.policy.sources import PROFILES, Sources
from stockade.state.folder import State
from stockade.typed import Any

_MAX_INSTRUCTIONS = 1024 * 1024
_BOUNDARY = f"{PROFILES}/agents/instructions.md"


def conventions(places: Places, state: State) -> dict[str, Any]:
    with Sources(places, state).opened(f"{PROFILES}/agents/commands.yaml", None) as document:
        return dict(as_data(document.value))


def add(policy: Policy, places: Places, state: State, *, personal: bool) -> Policy:
    credentials = list(policy.gateway.credentials)
    readers = (_Reader(agent, policy, places, state, credentials) for agent in policy.agents)
    agents = tuple(reader.read(personal) for reader in readers)
    gateway = policy.gateway._replace(credentials=tuple(credentials))
    return policy._replace(agents=agents, gateway=gateway)


class _Reader:
    """A profile names each file at its usual place, which is where it is inside."""

    def __init__(
        self,
        agent: Agent,
        policy: Policy,
        places: Places,
        state: State,
        credentials: list[Credential],
    ) -> None:
        self._agent, self._policy, self._credentials = agent, policy, credentials
        self._places, self._state = places, state
        self._untrusted = Untrusted.of(policy, places, state)
        denials = [rule for rule in policy.paths if rule.kind is Kind.DENY]
        self._denials = [*denials, *(r._replace(base=resolve(r.base).path) for r in denials)]
        folders = {
            n: usual for n, usual in agent.data.get("folders", {}).items() if os.environ.get(n)
        }
        variables = {name: self._path(usual) for name, usual in folders.items()}
        moved = {usual: self._path(os.environ[name]) for name, usual in variables.items()}
        self._setup = Setup(variables, moved, [], [], [], {}, [], [], [])

    @cached_property
    def _hosts(self) -> dict[str, str]:
        return dict(conventions(self._places, self._state)["hosts"])

    def _path(self, text: str) -> str:
        text = self._places.home + text[1:] if text.split("/")[0] == "~" else text
        return os.path.normpath(os.path.join(self._places.start, text))

    def _outside(self, usual: str) -> str:
        path = self._path(usual)
        inside = enclosing(path, self._setup.moved)
        return self._setup.moved[inside] + path.removeprefix(inside) if inside else path

    def _inside(self, path: str) -> str:
        for inside, outside in self._setup.moved.items():
            if path.startswith(f"{outside}/") and not within(self._places.workspace, outside):
                return inside + path.removeprefix(outside)
        return path

    def _denied(self, *paths: str) -> bool:
        return any(covers(rule, path) for rule in self._denials for path in paths)

    def _leave(self, path: str, why: str) -> None:
        home = self._places.home
        self._setup.left_out.append(
            f"{'~' + path.removeprefix(home) if within(path, home) else path}: {why}"
        )

    def _content(self, path: str, limit: int) -> tuple[bytes, bool]:
        """And whether no sandbox could have written it."""
        found = resolve(path)
        if not found.exists or self._denied(path, found.path, self._inside(path)):
            return b"", False
        if link := self._untrusted.planted(found):
            self._leave(path, f"a sandbox could have made the link {link.path}")
            return b"", False
        try:
            if not self._untrusted.holds(found.path):
                return read_regular(found.path, limit), True
            return read_in_place(found.path, limit), False
        except OSError as error:
            self._leave(path, f"it cannot be read: {error.strerror}")
            return b"", False

    def read(self, personal: bool) -> Agent:
        data, setup = self._agent.data, self._setup
        carried = (*data.get("carry", ()), *(data.get("code", ()) if personal else ()))
        setup.carry.extend(self._outside(p) for p in carried if not self._denied(self._path(p)))
        for entry in data.get("settings", ()):
            for usual in self._files(entry):
                self._settings(usual, entry, personal)
        if "instructions" in data:
            self._instructions(data["instructions"])
        if personal and self._policy.workspace.value != "none":
            for entry in data.get("history", ()):
                setup.history.append((self._outside(entry["in"]), self._path(entry["in"]), entry))
        return self._agent._replace(setup=setup)

    def _instructions(self, entry: dict[str, Any]) -> None:
        """The user's own, and after them what the agent should know of the boundary."""
        text = b""
        for path in map(self._outside, entry.get("from", [entry["file"]])):
            text, trusted = self._content(path, _MAX_INSTRUCTIONS)
            for name in re.findall(rb"(?:^|\s)@([^\s\0]+\.md)\b", text) if trusted else ():
                for folder in {os.path.dirname(path), os.path.dirname(os.path.realpath(path))}:
                    self._setup.paths.append(
                        (os.path.join(folder, os.path.expanduser(os.fsdecode(name))), "")
                    )
            if text:
                break
        boundary = read_regular(_BOUNDARY, _MAX_INSTRUCTIONS)
        self._setup.seeds[self._path(entry["file"])] = text + b"\n\n" * bool(text) + boundary

    def _files(self, entry: dict[str, Any]) -> list[str]:
        """The first whose variables are set, or one in each folder of `each`."""
        if "each" in entry:
            names = glob.glob("*/", root_dir=self._outside(entry["each"]))
            return [f"{entry['each']}/{name}{entry['file']}" for name in sorted(names)]
        choices = entry["file"] if isinstance(entry["file"], list) else [entry["file"]]
        error = self._agent.origin.error
        filled = (templates.fill(each, self._setup.variables, error, False) for each in choices)
        return [each for each in filled if each][:1]

    def _settings(self, usual: str, entry: dict[str, Any], personal: bool) -> None:
        path = self._outside(usual)
        content, trusted = self._content(path, formats.MAX_BYTES)
        variables = Variables(
            self._policy, self._credentials, os.path.realpath(path), trusted, lambda: self._hosts
        )
        workspace = self._places.workspace
        copier = settings.Copier(
            entry, (workspace, project_key(workspace)), variables, self._inside, personal
        )
        try:
            data = copier.wanted(formats.parse(path, content)) if content else {}
            formats.check_size(path, data)
        except ValueError as error:
            self._setup.warnings.append(f"{path} is not carried in: {error}")
            data = {}
        if any(data.get(key) != value for key, value in entry.get("when", {}).items()):
            return
        data = copier.copy(data)
        for key, changes in entry.get("unless_has", {}).items():
            settings.change(data, {} if data.get(key) else changes)
        nested = self._policy.seccomp.value.user_namespaces
        settings.change(
            data, entry.get("set", {}) | ({} if nested else entry.get("unless_nested", {}))
        )
        if (data or content) and "each" not in entry:
            self._setup.seeds[self._path(usual)] = formats.render(path, data)
        commands, paths, left_out = copier.found
        for line in left_out:
            self._leave(path, line)
        if trusted:
            self._setup.commands.extend(commands)
            self._setup.paths.extend(paths)
        elif commands or paths:
            locked = self._policy.managed.forbids("filesystem.read")
            fate = "is not shown" if locked else "needs --read"
            self._leave(path, f"a sandbox could have written it, so what it names {fate}")
