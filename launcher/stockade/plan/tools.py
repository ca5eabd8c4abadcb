"""Finds the installations behind PATH, the command and the project's venv.

What a sandbox could have written (a link, a `#!` line, `pyvenv.cfg`) may only choose among the
toolchains that the base profile lists. It never names a folder itself.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress

from stockade.fs.files import read_regular
from stockade.fs.links import Link, Resolved, resolve
from stockade.fs.paths import enclosing, within
from stockade.git import repos
from stockade.host.untrusted import Untrusted
from stockade.plan.access import Rules
from stockade.policy.model import Conventions, Kind, Origin, Places, Toolchain

_VENVS = (".venv", "venv")


class Tools:
    """Gathers the folders that the user's programs need."""

    def __init__(
        self, conventions: Conventions, places: Places, rules: Rules, untrusted: Untrusted
    ) -> None:
        self._conventions = conventions
        self._places = places
        self._rules = rules
        self._untrusted = untrusted
        self._known: dict[str, list[Toolchain]] = {}
        for toolchain in conventions.toolchains:
            for folder in toolchain.folders:
                self._known.setdefault(folder, []).append(toolchain)
        self._seen: set[str] = set()
        self.found: dict[str, tuple[Resolved, Origin]] = {}
        self.links: list[Link] = []
        self.used: list[Toolchain] = []

    def search(self, folders: Iterable[str], command: str) -> None:
        folders = [os.path.join(self._places.start, folder) for folder in folders]
        for folder in folders:
            self._path_entry(folder)
        for name in _VENVS:
            self._venv(os.path.join(self._places.workspace, name), trusted=False)
        if command:
            candidates = [self._places.start] if "/" in command else folders
            paths = (os.path.join(folder, command) for folder in candidates)
            if path := next((p for p in paths if os.access(p, os.X_OK) and os.path.isfile(p)), ""):
                self._program(path, Origin("the command"), trusted=True)

    def show(self, path: str, origin: Origin) -> Resolved | None:
        """Make one path readable, unless a rule has already decided what it is."""
        found = resolve(path)
        if not found.exists or self._untrusted.planted(found) or self._too_wide(found.path):
            return None
        self.links += found.links
        grant = self._rules.verdict(found.path).grant
        if grant and grant.kind is not Kind.PRIVATE:
            return None
        self.found.setdefault(found.path, (found, origin))
        return found

    def _too_wide(self, path: str) -> bool:
        return (
            path in self._conventions.shared_prefixes
            or within(self._places.home, path)
            or within(self._places.workspace, path)
            or within(path, self._places.workspace)
            or enclosing(path, ("/proc", "/dev", "/sys")) is not None
        )

    def _toolchain(self, *paths: str) -> bool:
        """Show each listed toolchain that one of the paths lies in."""
        folders = [folder for path in paths if (folder := enclosing(path, self._known))]
        for toolchain in (t for folder in folders for t in self._known[folder]):
            if toolchain not in self.used:
                self.used.append(toolchain)
                for folder in toolchain.folders:
                    self.show(folder, toolchain.origin)
        return bool(folders)

    def _path_entry(self, folder: str) -> None:
        if self._toolchain(os.path.normpath(folder)):
            return
        origin = Origin("on PATH")
        found = self.show(folder, origin)
        if not found or not found.folder:
            self._venv(os.path.dirname(folder), trusted=False)
            return
        self._installation(found.path, origin)
        with suppress(PermissionError):
            for entry in os.scandir(found.path):
                if entry.is_symlink():
                    self._program(entry.path, origin, trusted=True)

    def _program(self, path: str, origin: Origin, *, trusted: bool) -> None:
        found = resolve(path)
        if not stat.S_ISREG(found.mode) or not found.mode & 0o111 or path in self._seen:
            return
        self._seen.add(path)
        known = self._toolchain(found.path, *(link.path for link in found.links))
        trusted = trusted and not self._untrusted.planted(found)
        if trusted:
            self.links += found.links
            if not known and self.show(found.path, origin):
                self._installation(os.path.dirname(found.path), origin)
        if interpreter := _interpreter(found.path):
            trusted = trusted and not self._untrusted.holds(found.path)
            self._venv(os.path.dirname(os.path.dirname(interpreter)), trusted=trusted)
            self._program(interpreter, origin, trusted=trusted)

    def _installation(self, folder: str, origin: Origin) -> None:
        """Show what the programs in a folder need beside them."""
        before, modules, _ = f"{folder}/".partition("/node_modules/")
        prefix, name = os.path.split(folder)
        if modules:
            self.show(f"{before}/node_modules", origin)
        elif name in ("bin", "sbin", "condabin") and prefix not in self._seen:
            self._seen.add(prefix)
            if not self._too_wide(prefix):
                for neighbour in ("bin", *self._conventions.beside_bin):
                    self.show(os.path.join(prefix, neighbour), origin)
                self._venv(prefix, trusted=True)

    def _venv(self, prefix: str, *, trusted: bool) -> None:
        try:
            config = read_regular(os.path.join(prefix, "pyvenv.cfg"), 65536)
        except OSError as error:
            _unless_unusable(error)
            return
        origin = Origin("behind a venv")
        trusted = trusted and not self._untrusted.holds(os.path.realpath(prefix))
        if trusted:
            self._installation(os.path.join(prefix, "bin"), origin)
        self._program(os.path.join(prefix, "bin", "python"), origin, trusted=trusted)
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
