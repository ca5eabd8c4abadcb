"""The git settings that a sandbox sees: the user's identity, and no credentials."""

import stat
from collections.abc import Iterable, Iterator

from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.git import settings
from stockade.plan.access import GRANTS
from stockade.plan.environment import GIT_CONFIG
from stockade.plan.model import Mount, Type
from stockade.plan.repos import Repositories
from stockade.plan.rules import Resolver
from stockade.policy.model import Origin

_EXCLUDES = "/run/stockade/gitignore"
_MAX_BYTES = 4 * 1024 * 1024


class GitFiles:
    """The files that are mounted for the sandbox's git."""

    def __init__(self, resolver: Resolver, repositories: Repositories) -> None:
        self._places = resolver.places
        self._rules = resolver.rules
        self._untrusted = resolver.untrusted
        self._denied = resolver.denied
        self._warnings = resolver.warnings
        self._host = repositories.host

    def scrubbed(self) -> Iterator[Mount]:
        """A copy without credentials for each config that has any, unless it is granted by name."""
        origin = Origin("a git config, without its credentials")
        for path, content in self._host.scrubbed(lambda p: self._rules.verdict(p).access.visible):
            if not any(kind in self._rules.at.get(path, ()) for kind in GRANTS):
                yield Mount(Type.FILE, path, origin, folder=False, content=content)

    def own(self, hidden: Iterable[str]) -> list[Mount]:
        """The system-level config inside, which the private home and a repository can override."""
        carried, excludes = self._host.carried(self._untrusted.holds)
        source, ignored = resolve(excludes), b""
        usable = not self._untrusted.planted(source) and not self._denied(source.path)
        if stat.S_ISREG(source.mode) and usable:
            try:
                ignored = read_regular(source.path, _MAX_BYTES) + b"\n"
            except PermissionError:
                self._warnings.append(f"{source.path} cannot be read, so git ignores less inside")
        # Without these lines `git add -A` would stage a mask, or stop at an unreadable one.
        for path in hidden:
            ignored += settings.ignore_line(path.removeprefix(self._places.workspace))
        config = settings.config_inside(carried, _EXCLUDES)
        origin = Origin("git's settings inside")
        return [
            Mount(Type.FILE, GIT_CONFIG, origin, folder=False, content=config),
            Mount(Type.FILE, _EXCLUDES, origin, folder=False, content=ignored),
        ]
