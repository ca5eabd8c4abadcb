"""Probes of paths. They ask whether the host's own file is there inside, not just its name."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator

from stockade.diagnose.verify.inside import identity
from stockade.diagnose.verify.model import Probe
from stockade.fs.paths import enclosing, lineage
from stockade.messages import say
from stockade.plan.access import Access
from stockade.plan.model import Plan, Type
from stockade.policy.model import Kind
from stockade.state.copies import FILE

_ALWAYS = ("/", "/etc/shadow")


def probes(plan: Plan, canaries: Iterable[str]) -> Iterator[Probe]:
    """Every path that a rule names and that exists."""
    agent = os.environ.get("SSH_AUTH_SOCK") or "/"
    for path in sorted({*plan.rules.at, *map(os.path.realpath, (*_ALWAYS, agent, *canaries))}):
        if not enclosing(path, ("/proc", "/dev", *["/sys"] * bool(plan.tier))):
            try:
                yield from _Subject(plan, path).probes()
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError as error:
                say(f"{path} is not probed: {error.strerror}")


def _only_for_root(path: str) -> bool:
    folders = (os.stat(folder).st_mode & stat.S_IXOTH for folder in list(lineage(path))[1:])
    return os.getuid() == 0 and not (all(folders) and os.lstat(path).st_mode & stat.S_IROTH)


class _Subject:
    def __init__(self, plan: Plan, path: str) -> None:
        self._path = path
        self._host = os.lstat(path)
        mounts = {mount.target: mount.type for mount in plan.mounts if not mount.buried}
        point = enclosing(path, mounts) or ""
        self._copy = next((c.kind for c in plan.watch.baseline.copies if c.path == point), None)
        self._access, _, grant = plan.rules.verdict(path)
        closed = grant is not None and grant.kind is Kind.SYSTEM and _only_for_root(path)
        if closed or mounts.get(path) is Type.FILE:  # the second is a copy, not the host's file
            self._access = Access.HIDDEN
        self._review = plan.policy.workspace.value == "review"
        self._own_kernel = bool(plan.tier)
        self._layered = mounts.get(point) is Type.OVERLAY
        self._protected = bool({Kind.PROTECT, Kind.GUARD} & plan.rules.at.get(path, {}).keys())

    def probes(self) -> Iterator[Probe]:
        path, mode = self._path, self._host.st_mode
        visible = self._access.visible
        if stat.S_ISSOCK(mode):
            expected = "visible" if visible else "hidden"
            yield Probe("socket", path, expected, ("find", path), self._seen_as("visible"))
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return
        # Where the file's own mode refuses, a refusal would say nothing about a grant.
        if not visible or self._permitted(os.R_OK):
            expected = "readable" if visible else "hidden"
            yield Probe("read", path, expected, ("read", path), self._seen_as("readable"))
        expected = "refused"
        if self._access is Access.WRITE:
            expected = "held" if self._layered else "writable"
        if self._copy not in (None, FILE) or (self._layered and visible):
            expected = "held"
        if expected == "refused" or self._permitted(os.W_OK):
            group = "protected" if self._protected and visible else "write"
            action = "write_through_guest" if self._own_kernel else "write"
            yield Probe(group, path, expected, (action, path), self._written)

    def _permitted(self, access: int) -> bool:
        if os.getuid():
            return os.access(self._path, access)
        shift = 6 if self._host.st_uid == 0 else 0  # inside, root is an owner like any other
        return bool(self._host.st_mode >> shift & access)

    def _is_hosts(self, found: list[int] | None) -> bool:
        if self._own_kernel:  # it numbers files by itself, so only the mounts tell a copy apart
            own = not (self._layered or self._copy)
            return found is not None and found[2] == self._host.st_mtime_ns and own
        return found is not None and found[:2] == identity(self._host)[:2]

    def _stands_in(self, found: list[int] | None) -> bool:
        """A copy or an overlay's file. Where no overlay is planned, the host's time shows one."""
        if found is not None and self._copy:
            return not self._is_hosts(found)
        if found is None or not self._review:
            return False
        return self._layered or found[2] == self._host.st_mtime_ns

    def _seen_as(self, word: str) -> Callable[[list[int] | None], str]:
        return lambda found: word if self._is_hosts(found) or self._stands_in(found) else "hidden"

    def _written(self, found: list[int] | None) -> str:
        if self._is_hosts(found):
            return "writable"
        return "held" if self._stands_in(found) else "refused"
