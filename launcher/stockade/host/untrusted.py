"""The places that a sandbox can write, or once could. Links and programs there are not trusted."""

import os
import stat
from collections.abc import Iterable

from stockade.errors import StockadeError
from stockade.fs.links import Link, Resolved, resolve
from stockade.fs.paths import enclosing, search_folders
from stockade.policy.model import Kind, Places, Policy
from stockade.state.folder import State


class Untrusted:
    """Finds paths and programs without relying on anything in these places."""

    def __init__(self, places: Iterable[str]) -> None:
        self.places = frozenset(places)

    @classmethod
    def of(cls, policy: Policy, places: Places, state: State) -> "Untrusted":
        found = {state.path}
        writes = (rule for rule in policy.paths if rule.kind is Kind.WRITE and not rule.pattern)
        found.update(resolve(rule.base).path for rule in writes)
        if policy.workspace.value != "none":
            found.add(places.workspace)  # even read-only: its links came with the repository
        return cls(state.writable.load() | found)

    def holds(self, path: str) -> bool:
        return enclosing(path, self.places) is not None

    def planted(self, resolved: Resolved) -> Link | None:
        """The first link on the way that a sandbox could have made."""
        return next((k for k in resolved.links if self.holds(os.path.dirname(k.path))), None)

    def follow(self, path: str, where: object) -> Resolved:
        """Resolve a path that will be granted or written to."""
        resolved = resolve(path)
        if link := self.planted(resolved):
            raise StockadeError(
                f"{link.path} is a link that a sandbox could have planted",
                where=where,
                hint=f"it leads to {resolved.path}; if you mean that, name it directly",
            )
        return resolved

    def _trusted(self, path: str) -> Resolved | None:
        found = resolve(path)
        return None if self.planted(found) or self.holds(found.path) else found

    def reaches(self, path: str) -> bool:
        """Could a sandbox have chosen what is at this path?"""
        return not self._trusted(path)

    def search_path(self) -> str:
        """PATH without the folders that a sandbox could fill."""
        return ":".join(
            f for f in search_folders(os.environ) if os.path.isabs(f) and self._trusted(f)
        )

    def as_named(self, name: str) -> str | None:
        """The first program of that name on PATH which no sandbox could have supplied."""
        for folder in search_folders(os.environ):
            if os.path.isabs(folder) and os.access(path := os.path.join(folder, name), os.X_OK):
                found = self._trusted(path)
                if found and stat.S_ISREG(found.mode):
                    return path
        return None

    def program(self, name: str) -> str | None:
        """Its real path."""
        path = self.as_named(name)
        return path and os.path.realpath(path)

    def require(self, name: str, package: str) -> str:
        if program := self.program(name):
            return program
        import shutil

        if passed_over := shutil.which(name):
            raise StockadeError(
                f"{passed_over} lies where a sandbox can write, or once could",
                hint=f"install {package} elsewhere on PATH, or grant a narrower folder",
            )
        raise StockadeError(
            f"{name} was not found on PATH",
            hint=f"install {package}, such as with: sudo apt-get install {package}",
        )
