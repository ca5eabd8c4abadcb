"""Finds the installations behind PATH, the command and the project's venv.

What a sandbox could have written (a link, a `#!` line, `pyvenv.cfg`) may only choose among the
listed toolchains. It never names a folder itself.
"""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from stockade.fs.files import read_regular
from stockade.fs.links import Link, Resolved, resolve
from stockade.fs.paths import enclosing, within
from stockade.git import repos
from stockade.host.facts import HostFacts
from stockade.host.untrusted import Untrusted
from stockade.plan.access import Access, Rules
from stockade.plan.environment import ToolVariable
from stockade.policy import document, values
from stockade.policy.document import Node
from stockade.policy.model import WILDCARD, Conventions, Kind, Origin, PathRule, Places, Policy
from stockade.policy.sources import PROFILES

TOOLCHAINS = os.path.join(PROFILES, "tools", "toolchains.yaml")
_VENVS = (".venv", "venv")


class Tools:
    """Paths that Stockade makes readable by itself."""

    def __init__(
        self, conventions: Conventions, places: Places, rules: Rules, untrusted: Untrusted
    ) -> None:
        self._shared, self._rules = conventions.shared_prefixes, rules
        self.places, self.untrusted = places, untrusted
        self.found: dict[str, tuple[Resolved, Origin]] = {}
        self.links: list[Link] = []

    def show(self, path: str, origin: Origin) -> Resolved | None:
        """Make one path readable, unless a rule has already decided what it is."""
        found = resolve(path)
        if not found.exists or self.untrusted.planted(found) or self.too_wide(found.path):
            return None
        self.links += found.links
        grant = self._rules.verdict(found.path).grant
        if grant and grant.kind is not Kind.PRIVATE:
            return None
        self.found.setdefault(found.path, (found, origin))
        return found

    def too_wide(self, path: str) -> bool:
        return (
            path in self._shared
            or within(self.places.home, path)
            or within(self.places.workspace, path)
            # With `workspace: none`, a run may start in the home or above it.
            or (
                within(path, self.places.workspace)
                and not within(self.places.home, self.places.workspace)
            )
            or enclosing(path, ("/proc", "/dev", "/sys")) is not None
        )


class Search(Tools):
    """Gathers the folders, files and variables that the user's programs need."""

    def __init__(
        self,
        policy: Policy,
        host: HostFacts,
        rules: Rules,
        untrusted: Untrusted,
        denials: Callable[[str], set[PathRule]],
    ) -> None:
        super().__init__(policy.conventions, host.places, rules, untrusted)
        self.policy, self.state, self.denials = policy, host.state, denials
        text = read_regular(TOOLCHAINS, document.MAX_BYTES)
        self._data = document.parse(text, TOOLCHAINS, self.state).fields()
        moves = self._data["moved"].fields().items()
        self._moves = {self._home(usual): to for usual, n in moves if (to := self._named(n))}
        self._known: dict[str, list[Node]] = {}  # by their folders, until they are used
        self._seen: set[str] = set()
        self.opened: set[str] = set()  # folders that take new entries inside
        self.own: set[str] = set()  # never the host's
        self.files: dict[str, str | bytes] = {}  # for the private home: a source, or the content
        self.blanks: dict[str, bytes] = {}
        self.variables: list[ToolVariable] = []
        self.warnings: list[str] = []

    def _words(self, key: str) -> list[str]:
        return [item.text() for item in self._data[key].items()]

    def _home(self, text: str) -> str:
        return self.places.home + text[1:] if text.startswith("~") else text

    def _named(self, node: Node) -> str | None:
        if node.value.startswith("~"):
            return self.moved(self._home(node.value))
        path = self._home(values.expand(node, node.text()) or "")
        return os.path.normpath(path) if os.path.isabs(path) else None

    def moved(self, path: str) -> str:
        usual = enclosing(path, self._moves)
        return self._moves[usual] + path.removeprefix(usual) if usual else path

    def at_home(self, path: str) -> bool:
        """Is it in the private home, if no tool is shown there?"""
        private = self._rules.verdict(path).access is Access.PRIVATE
        return private and within(path, self.places.home)

    def free(self, path: str) -> bool:
        """Does no rule hide it, or a part of it, and has it no file for a log-in?"""
        if any(os.path.lexists(f"{path}/{name}") for name in self._data["blank"].fields()):
            return False
        hiding = (rule for rule in self.policy.paths if rule.kind in (Kind.DENY, Kind.SECRET))
        return not self.denials(path) and not any(
            within(rule.base, path) or (rule.pattern and rule.base and within(path, rule.base))
            for rule in hiding
        )

    def search(self, folders: Iterable[str], command: str) -> None:
        folders = [os.path.join(self.places.start, folder) for folder in folders]

        def on_path(name: str) -> str | None:
            paths = (os.path.join(folder, name) for folder in folders)
            return next((p for p in paths if os.access(p, os.X_OK) and os.path.isfile(p)), None)

        self._find_toolchains(on_path)
        for folder in folders:
            self._path_entry(folder)
        for name in _VENVS:
            self._venv(os.path.join(self.places.workspace, name), trusted=False)
        named = os.path.join(self.places.start, command) if "/" in command else command
        if path := command and on_path(named):
            self.program(path, Origin("the command"), trusted=True)
            self._venv_of(path)
        for path, (found, _) in self.found.items():
            if found.folder:
                self._blank(path)
        if any(self.at_home(path) for path in self.opened) or self.own:
            from stockade.plan import toolchains

            toolchains.split(self, self._blank)

    def _folders(self, places: list[Node]) -> Iterator[str]:
        for place in places:
            paths = [path] if (path := self._named(place)) else []
            if (
                path
                and place.value.endswith("*")
                and os.access(f"{os.path.dirname(path)}/.", os.R_OK)
            ):
                paths = [e.path for e in os.scandir(os.path.dirname(path))]
                paths = sorted(each for each in paths if each.startswith(path[:-1]))
            yield from filter(os.path.isdir, paths)

    def _find_toolchains(self, on_path: Callable[[str], object]) -> None:
        used = []
        for entry in self._data["toolchains"].fields().values():
            fields = entry.fields()
            for folder in dict.fromkeys(self._folders(fields["folder"].items())):
                programs, markers = (
                    [item.text() for item in fields[key].items()] if key in fields else []
                    for key in ("programs", "markers")
                )
                marked = (os.path.lexists(f"{self.places.workspace}/{name}") for name in markers)
                if any(map(on_path, programs)) or any(marked):
                    used.append((entry, folder))
                elif "not_by_path" not in fields:
                    self._known.setdefault(folder, []).append(entry)
        for entry, folder in used:
            self._use(entry, folder)

    def _use(self, entry: Node, folder: str) -> None:
        from stockade.plan.toolchains import Toolchain

        if not self.untrusted.planted(found := resolve(folder)):
            self.links += found.links
            Toolchain(self, entry, found.path).add()

    def _toolchain(self, *paths: str) -> None:
        """Use each listed toolchain that one of the paths lies in."""
        for path in paths:
            while folder := enclosing(path, self._known):
                for entry in self._known.pop(folder):
                    self._use(entry, folder)

    def _path_entry(self, folder: str) -> None:
        origin = Origin("on PATH")
        found = self.show(folder, origin)
        self._toolchain(os.path.normpath(folder), *([found.path] if found else ()))
        if not found or not found.folder:
            self._venv(os.path.dirname(folder), trusted=False)
            return
        self._installation(found.path, origin)
        self.follow(found.path, origin)

    def follow(self, folder: str, origin: Origin) -> None:
        """Show the programs that a folder's links lead to, and a venv's Python."""
        self._venv(folder, trusted=True)
        if folder in self._seen or self.untrusted.holds(folder):
            return
        self._seen.add(folder)
        with suppress(PermissionError):
            for entry in os.scandir(folder):
                if entry.is_symlink() and "/" in os.readlink(entry):
                    self.program(entry.path, origin, trusted=True)

    def program(self, path: str, origin: Origin, *, trusted: bool) -> None:
        found = resolve(path)
        if not stat.S_ISREG(found.mode) or not found.mode & 0o111 or path in self._seen:
            return
        self._seen.add(path)
        self._toolchain(found.path, *(link.path for link in found.links))
        trusted = trusted and not self.untrusted.planted(found)
        if trusted and self.show(path, origin):
            self._installation(os.path.dirname(found.path), origin)
        if interpreter := _interpreter(found.path):
            trusted = trusted and not self.untrusted.holds(found.path)
            self._venv(os.path.dirname(os.path.dirname(interpreter)), trusted=trusted)
            self.program(interpreter, origin, trusted=trusted)

    def _installation(self, folder: str, origin: Origin) -> None:
        """Show what the programs in a folder need beside them."""
        before, modules, _ = f"{folder}/".partition("/node_modules/")
        prefix, name = os.path.split(folder)
        if modules:
            self.show(f"{before}/node_modules", origin)
        if folder + "/" in self._seen:
            return
        self._seen.add(folder + "/")
        if parent := enclosing(prefix, set(map(self._home, self._words("whole_in")))):
            self.show(f"{parent}/{folder.removeprefix(parent).split('/')[1]}", origin)
        if modules or name not in ("bin", "sbin", "condabin") or self.too_wide(prefix):
            return
        opens = [f"{prefix}/{path}" for path in self._words("opens_beside_bin")]
        if any(os.path.exists(f"{prefix}/{sign}") for sign in self._words("whole_with")):
            self.show(prefix, origin)
        elif os.path.isdir(opens[0]):
            from stockade.plan.toolchains import expand

            self.opened.update(p for o in opens for p in expand(self, o.replace("*", WILDCARD)))
        for neighbour in ("bin", *self._words("beside_bin")):
            self.show(os.path.join(prefix, neighbour), origin)
        self._venv(prefix, trusted=True)

    def _blank(self, prefix: str) -> None:
        if os.path.isdir(f"{prefix}/bin"):
            for name, text in self._data["blank"].fields().items():
                if os.path.isfile(path := f"{prefix}/{name}"):
                    self.blanks[os.path.realpath(path)] = text.value.encode()

    def _venv_of(self, program: str) -> None:
        """A venv's Python is a link that leads out of the venv."""
        folder = resolve(os.path.dirname(program))
        self._venv(os.path.dirname(folder.path), trusted=not self.untrusted.planted(folder))

    def _venv(self, prefix: str, *, trusted: bool) -> None:
        try:
            config = read_regular(os.path.join(prefix, "pyvenv.cfg"), 65536)
        except OSError as error:
            _unless_unusable(error)
            return
        origin = Origin("behind a venv")
        trusted = trusted and not self.untrusted.holds(os.path.realpath(prefix))
        if trusted:
            self._installation(os.path.join(prefix, "bin"), origin)
        self.program(os.path.join(prefix, "bin", "python"), origin, trusted=trusted)
        if base := re.search(rb"(?m)^home *= *(/[^\r\n\0]{0,1000})", config):
            self._toolchain(os.path.normpath(os.fsdecode(base[1])))


def _unless_unusable(error: OSError) -> None:
    """A fault of the disk must not pass for a tool that is not there."""
    if error.errno not in (*repos.NO_FILE, errno.EACCES, errno.EFBIG):
        raise error


def _interpreter(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            line = re.match(rb"#![ \t]*(/[^\s\0]+)", file.read(256))
    except OSError as error:
        _unless_unusable(error)
        return None
    return os.fsdecode(line[1]) if line else None
