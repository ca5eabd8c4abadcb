"""The rules that come from repositories: what git needs, and what the host's git would run."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.git import command, hazards, hooks, repos, tracking
from stockade.git.history import History
from stockade.git.repos import Repo
from stockade.git.store import Store
from stockade.plan.access import Access
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin
from stockade.state.baseline import HOOKS_PATH

SYSTEM_CONFIG = "/etc/gitconfig"
_MAX_CONFIGS = 100
# Each of these names a file or folder whose content decides what git runs.
_PATH_KEYS = ("core.attributesfile", "init.templatedir")


class Settings(NamedTuple):
    """What matters of one config file."""

    entries: list[command.Entry]  # without credentials
    scrubbed: bool  # whether it had any
    commands: list[tuple[str, list[str]]]  # each key that names a program, and its value's words


class Repositories:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._state = resolver.state
        self.git = command.Git(resolver.untrusted.program)
        self.found: dict[str, Repo] = {}
        self.configs: list[str] = []
        self.hook_paths: list[str] = []
        self.runs_next: dict[str, str] = {}
        self._settings: dict[str, Settings] = {}
        places = resolver.places
        xdg = os.path.join(os.path.dirname(places.config), "git")
        self.global_configs = [f"{xdg}/config", f"{places.home}/.gitconfig"]

    def grant_metadata(self) -> list[str]:
        """A linked worktree and a submodule keep theirs outside the workspace."""
        workspace, setting = self._resolver.places.workspace, self._resolver.policy.workspace
        repo = repos.at_top(workspace)
        if setting.value == "none" or not repo or within(repo.common, workspace):
            return []
        if not repos.vouched_for(repo, self.git) or within(self._resolver.places.home, repo.common):
            if not self._resolver.rules.verdict(repo.common).access.visible:
                self._resolver.warnings.append(
                    f"{workspace}/.git leads to {repo.common}, which does not point back, so it is "
                    "not granted; if it is this project's, grant it with --write"
                )
            return [repo.common]
        kind = Kind.READ if setting.value == "read-only" else Kind.WRITE
        self._resolver.grant(kind, resolve(repo.common), Origin("the workspace's git metadata"))
        return [repo.common]

    def protect(self) -> None:
        for path, what in list(self._host_reads()):
            self._resolver.restrict(Kind.GUARD, path, Origin(what))
        rules = self._resolver.rules
        for repo in self.found.values():
            # Inside it looks abandoned, and `git worktree prune` would drop it.
            back = repos.pointer(f"{repo.gitdir}/gitdir")
            if back and not rules.verdict(os.path.realpath(back)).access.visible:
                self._resolver.restrict(Kind.GUARD, repo.gitdir, Origin("another worktree's"))

    def add(self, markers: Iterable[str]) -> None:
        for repo in filter(None, map(repos.from_marker, markers)):
            if repo.top or repo.gitdir not in self.found:
                self.found[repo.gitdir] = repo

    def _host_reads(self) -> Iterator[tuple[str, str]]:
        """Each path that the host's git reads or runs, and what it is."""
        named = (os.environ.get(f"GIT_CONFIG_{scope}") for scope in ("SYSTEM", "GLOBAL"))
        tops = [SYSTEM_CONFIG, *self.global_configs, *map(os.path.abspath, filter(None, named))]
        outer = self._with_includes(tops)
        yield from ((path, "git's settings") for path in outer if self._writable(path))
        yield from self._named_paths(outer, None)
        self.hook_paths = [p for p in self._values(outer, "core.hookspath") if not os.path.isabs(p)]
        for repo in self.found.values():
            marker = f"{repo.top}/.git"
            if repo.top and not repos.is_folder(marker):
                yield marker, "git's pointer to the repository"
            # By the names that git follows, so that links on the way are noticed too.
            own = repo.top and (repos.pointer(marker, "gitdir: ") or marker)
            for folder in filter(
                None, (own or repo.gitdir, repos.pointer(f"{repo.gitdir}/commondir"))
            ):
                yield from ((f"{folder}/{name}", "git's own files") for name in hazards.PROTECTED)
            configs = self._with_includes(
                [f"{repo.common}/config", f"{repo.gitdir}/config.worktree"]
            )
            yield from ((path, f"included by {configs[0]}") for path in configs[2:])
            self.configs += configs
            yield from self._named_paths([*outer, *configs], repo)
            if repo.top:
                self._note_what_runs_next(repo, repo.top, [*outer, *configs])

    def _writable(self, path: str) -> bool:
        return self._resolver.rules.verdict(resolve(path).path).access is Access.WRITE

    def _with_includes(self, configs: list[str]) -> list[str]:
        """Whatever their conditions: the sandbox can switch to the branch that one names."""
        seen = set()
        for config in configs:  # grows by what each includes
            if (real := os.path.realpath(config)) in seen:
                continue
            seen.add(real)
            for key, value in self.settings(config).entries:
                if value and command.INCLUDE.fullmatch(key):
                    configs.append(os.path.join(os.path.dirname(config), os.path.expanduser(value)))
            if len(configs) > _MAX_CONFIGS:
                message = f"git's settings include more than {_MAX_CONFIGS} files"
                raise StockadeError(message, where=config, hint="merge some")
        return configs

    def _values(self, configs: list[str], wanted: str) -> list[str]:
        entries = (entry for config in configs for entry in self.settings(config).entries)
        return [os.path.expanduser(value) for key, value in entries if key == wanted and value]

    def _named_paths(self, configs: list[str], repo: Repo | None) -> Iterator[tuple[str, str]]:
        for key in ("core.hookspath", *_PATH_KEYS):
            for path in self._values(configs, key):
                if repo or os.path.isabs(path):
                    what = f"git's {key}" if key in _PATH_KEYS else HOOKS_PATH
                    yield os.path.join((repo.top or repo.gitdir) if repo else "/", path), what

    def _note_what_runs_next(self, repo: Repo, top: str, configs: list[str]) -> None:
        search = hooks.Search(top, self._state, self._writable)
        folders = [os.path.join(top, path) for path in self._values(configs, "core.hookspath")]
        commands = [each for config in configs for each in self.settings(config).commands]
        search.run(commands, [f"{repo.common}/hooks", *folders])
        self.runs_next = search.found | self.runs_next

    def settings(self, config: str) -> Settings:
        """Empty where nothing in the file matters."""
        if config not in self._settings:
            content = repos.contents(config)
            matters = command.worth_reading(content)
            self._settings[config] = (
                self._read(config, content) if matters else Settings([], False, [])
            )
        return self._settings[config]

    def _read(self, config: str, content: bytes) -> Settings:
        def parse() -> tuple[list[command.Entry], bool, list[tuple[str, list[str]]]]:
            entries = self.git.entries(content)
            clean = command.without_credentials(entries)
            # A credential helper's line may spell out a password, so only its paths are kept.
            commands = [
                (
                    key,
                    [w for w in hooks.words(line) if "/" in w or not key.startswith("credential")],
                )
                for key, line in command.commands(entries)
            ]
            return clean, clean != entries, commands

        if not self.git.installed and not re.search(rb"(?i)hookspath|include", content):
            self._resolver.warnings.append(
                f"{config} is empty inside, as git is not there to read it"
            )
            return Settings([], True, [])
        try:
            return Settings(*self._state.cached(content, parse))
        except command.InvalidConfig as error:
            raise StockadeError(
                "git cannot read this line, so the file's credentials and hooks cannot be guarded",
                where=Origin(config, error.line),
                hint="correct the line, or remove it",
            ) from None
        except command.GitError as error:
            hint = "Stockade needs git to find the credentials and hooks that it names"
            raise StockadeError(str(error), where=config, hint=hint) from None

    def redirects(self) -> list[str]:
        paths = (
            f"{part}/{n}" for r in self.found.values() for part in r[:2] for n in hazards.REDIRECTS
        )
        return [path for path in dict.fromkeys(paths) if not repos.exists(path)]

    def _by_repo(self, paths: Iterable[str]) -> Iterator[tuple[Repo, list[str]]]:
        tops = {repo.top: repo for repo in self.found.values() if repo.top}
        groups: dict[str, list[str]] = {}
        for path in paths:
            if top := enclosing(os.path.dirname(path), tops):
                groups.setdefault(top, []).append(path)
        return (
            (tops[t], group) for t, group in groups.items() if tracking.may_track(tops[t], group)
        )

    def committed(self, paths: Iterable[str]) -> Iterator[str]:
        """The files whose very bytes are in HEAD, where anyone inside can read them anyway."""
        for repo, group in self._by_repo(paths):
            head = repos.head_commit(repos.read_refs(repo, self.git))
            history = History(Store(repo, self.git, self._state), {head} if head else set(), 1)
            for path in group:
                with suppress(OSError):  # it stays hidden, and `tracked` says so
                    content = read_regular(path, repos.MAX_FILE)
                    if history.has(path.removeprefix(f"{repo.top}/"), content):
                        yield path
            if history.failure:
                self._resolver.warnings.append(
                    f"{group[0]} stays hidden even if it is committed: {history.failure}"
                )

    def tracked(self, hidden: Iterable[str]) -> dict[Repo, list[str]]:
        found, rules = {}, self._resolver.rules
        for repo, group in self._by_repo(hidden):
            names = tracking.tracked(Store(repo, self.git, self._state), set(group))
            if masked := [n for n in names if not rules.verdict(f"{repo.top}/{n}").access.visible]:
                found[repo] = masked
                more = f" and {len(masked) - 1} more" if masked[1:] else ""
                self._resolver.warnings.append(
                    f"{repo.top}/{masked[0]}{more}: hidden, but tracked by git, so what was "
                    "committed or staged can still be read from its history"
                )
        return found
