"""How the user's files and repositories stood when a run began."""

from stockade.fs.paths import enclosing
from stockade.policy.model import Kind, Origin, PathRule
from stockade.state.copies import Copy
from stockade.typed import Any, NamedTuple

HOOKS_PATH = "git's core.hooksPath"

Refs = dict[str, str]  # HEAD's value is an object id, or `ref: ` and a name


class Repo(NamedTuple):
    """Where the parts of one repository are."""

    gitdir: str  # HEAD and the index
    common: str  # objects, refs, config and hooks; another folder for a linked worktree
    top: str | None  # the working tree


class Baseline(NamedTuple):
    """What is protected, and where the sandbox writes, as plain data that outlives a crash."""

    patterns: list[PathRule]
    dependency_folders: list[str]
    literals: dict[str, str]  # a protected path, and its rule
    unprotected: list[str]
    redirects: list[str]  # absent files that would point an existing repository elsewhere
    zones: dict[str, bool]  # each mount, and whether the sandbox writes the host's files there
    links: dict[str, str]  # protected links, which no mount can hold in place
    repos: list[Repo]
    hook_paths: tuple[str, ...] = ()  # each relative core.hooksPath of the user's own configs
    runs_next: dict[str, str] = {}  # noqa: RUF012  # writable files that git would run, and why
    copies: tuple[Copy, ...] = ()

    def writable(self, path: str) -> bool:
        """Does the sandbox write the host's own files there?"""
        return self.zones.get(enclosing(path, self.zones) or "", False)

    def git_directories(self) -> set[str]:
        return {folder for repo in self.repos for folder in repo[:2]}

    def hook_folders(self) -> set[str]:
        """Each core.hooksPath that lies in a working tree, relative to it."""
        return {*self.hook_paths} | {
            path.removeprefix(f"{top}/")
            for path, rule in self.literals.items()
            if rule == HOOKS_PATH and (top := enclosing(path, {r.top or "" for r in self.repos}))
        }

    def to_json(self) -> dict[str, Any]:
        patterns = [[r.kind.value, r.base, r.pattern, str(r.origin)] for r in self.patterns]
        return self._asdict() | {"patterns": patterns}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Baseline":
        patterns = [PathRule(Kind(k), b, tuple(p), Origin(o)) for k, b, p, o in data["patterns"]]
        repos = [Repo(*each) for each in data["repos"]]
        copies = tuple(Copy(*each) for each in data.get("copies", ()))
        return cls(**data)._replace(patterns=patterns, repos=repos, copies=copies)
