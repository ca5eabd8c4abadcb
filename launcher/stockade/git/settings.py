"""The config files that the host's git reads, and what they make it run."""

import os
import re
from collections.abc import Callable, Iterator

from stockade.errors import StockadeError
from stockade.git import command, hazards, hooks, repos
from stockade.git.config import (
    INCLUDE,
    Entry,
    InvalidConfig,
    commands,
    parse,
    reads_worktree_config,
    render,
    secret_keys,
    without_credentials,
    worth_reading,
)
from stockade.policy.model import Origin, Places
from stockade.state.baseline import HOOKS_PATH, Repo
from stockade.state.folder import State
from stockade.typed import NamedTuple

SYSTEM_CONFIG = "/etc/gitconfig"
_MAX_CONFIGS = 100
_CHOOSING = ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
# Each of these names a file or folder whose content decides what git runs.
_PATH_KEYS = ("core.attributesfile", "init.templatedir")


class Settings(NamedTuple):
    """What matters of one config file."""

    entries: list[Entry]  # without credentials
    scrubbed: bool  # whether it had any
    secret_keys: list[str]  # of the entries that were nothing else
    commands: list[tuple[str, list[str]]]  # each key that names a program, and its value's words

    def includes(self, config: str) -> Iterator[str]:
        named = (value for key, value in self.entries if value and INCLUDE.fullmatch(key))
        return (os.path.join(os.path.dirname(config), os.path.expanduser(v)) for v in named)


class HostGit:
    """What the host's git would read and run. `writable` says what a sandbox could write."""

    def __init__(
        self,
        git: command.Git,
        state: State,
        places: Places,
        writable: Callable[[str], bool],
        warnings: list[str],
    ) -> None:
        self.git = git
        self._state = state
        self._places = places
        self._writable = writable
        self._warnings = warnings
        self._settings: dict[str, Settings] = {}
        self.xdg = os.path.join(os.path.dirname(places.config), "git")
        self._global = [f"{self.xdg}/config", f"{places.home}/.gitconfig"]
        system, chosen, no_system = map(os.environ.get, _CHOOSING)
        outer = [system or SYSTEM_CONFIG] if (no_system or "0") in ("0", "false") else []
        outer += [chosen] if chosen else self._global
        self.outer = [*map(os.path.abspath, outer)]  # the user's configs, weakest first
        self.found: dict[str, Repo] = {}  # by git directory
        self.private: set[str] = set()  # the configs of which the sandbox has its own copy
        # `reads` fills in these three.
        self.configs: list[str] = []
        self.hook_paths: list[str] = []
        self.runs_next: dict[str, str] = {}

    def reads(self) -> Iterator[tuple[str, str]]:
        """Each path that the host's git reads or runs, and what it is."""
        named = (os.environ.get(f"GIT_CONFIG_{scope}") for scope in ("SYSTEM", "GLOBAL"))
        tops = [SYSTEM_CONFIG, *self._global, *map(os.path.abspath, filter(None, named))]
        outer = self._with_includes(tops)
        yield from ((path, "git's settings") for path in outer if self._writable(path))
        yield from self._named_paths(outer, None)
        self.hook_paths = [p for p in self._values(outer, "core.hookspath") if not os.path.isabs(p)]
        for repo in self.found.values():
            marker = f"{repo.top}/.git"
            if repo.top and not repos.is_folder(marker):
                yield marker, "git's pointer to the repository"
            # By the names that git follows, so that links on the way are noticed too.
            names = [n for n in hazards.PROTECTED if n != "config.worktree" or _uses_own(repo)]
            own = repo.top and (repos.pointer(marker, "gitdir: ") or marker)
            for folder in filter(
                None, (own or repo.gitdir, repos.pointer(f"{repo.gitdir}/commondir"))
            ):
                yield from ((f"{folder}/{name}", "git's own files") for name in names)
            configs = self._with_includes(
                [f"{repo.common}/config", f"{repo.gitdir}/config.worktree"]
            )
            yield from ((path, f"included by {configs[0]}") for path in configs[2:])
            self.configs += configs
            yield from self._named_paths([*outer, *configs], repo)
            if repo.top:
                self._note_what_runs_next(repo, repo.top, [*outer, *configs])

    def _with_includes(self, configs: list[str]) -> list[str]:
        """Whatever their conditions: the sandbox can switch to the branch that one names."""
        seen = set()
        for config in configs:  # grows by what each includes
            if (real := os.path.realpath(config)) in seen:
                continue
            seen.add(real)
            configs += self.settings(config).includes(config)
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
        programs = [each for config in configs for each in self.settings(config).commands]
        search.run(programs, [f"{repo.common}/hooks", *folders])
        self.runs_next = search.found | self.runs_next

    def settings(self, config: str, *, whole: bool = False) -> Settings:
        """Unless `whole` is set, it may be empty where nothing in the file needs guarding."""
        known = self._settings.get(config)
        if not known or (whole and not known.entries):
            content = repos.contents(config)
            matters = content and (whole or worth_reading(content))
            self._settings[config] = (
                self._read(config, content) if matters else Settings([], False, [], [])
            )
        return self._settings[config]

    def _read(self, config: str, content: bytes) -> Settings:
        def compute() -> tuple[list[Entry], bool, list[str], list[tuple[str, list[str]]]]:
            entries = parse(self.git, content)
            clean = without_credentials(entries)
            # A credential helper's line may spell out a password, so only its paths are kept.
            programs = [
                (
                    key,
                    [w for w in hooks.words(line) if "/" in w or not key.startswith("credential")],
                )
                for key, line in commands(entries)
            ]
            return clean, clean != entries, secret_keys(entries), programs

        if not self.git.installed and not re.search(rb"(?i)hookspath|include", content):
            self._warnings.append(f"{config} is empty inside, as git is not there to read it")
            return Settings([], True, [], [])
        try:
            return Settings(*self._state.cached(content, compute))
        except InvalidConfig as error:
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
        return [p for p in dict.fromkeys(paths) if not repos.exists(p) and p not in self.private]

    def scrubbed(self, visible: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
        """Each visible config, or included file, that has credentials, and its text without."""
        pending, seen = [SYSTEM_CONFIG, *self._global, *self.configs], set()
        while pending:
            named = pending.pop()
            if (path := os.path.realpath(named)) not in seen and visible(path):
                seen.add(path)
                settings = self.settings(path)
                pending += settings.includes(named)
                if settings.scrubbed:
                    yield path, render(settings.entries)

    def enabled_here(self, keys: list[str]) -> bool:
        """Is one of these true in the workspace, where conditional includes have their say?"""
        env = {"HOME": self._places.home, "XDG_CONFIG_HOME": os.path.dirname(self.xdg)}
        env |= {name: os.environ[name] for name in _CHOOSING if name in os.environ}
        env.setdefault("GIT_CONFIG_NOSYSTEM", "0")
        options = ("-z", "--type=bool-or-str", "--get-regexp", f"^({'|'.join(keys)})$")
        try:
            found = self.git.run(
                "config", *options, folder=self._places.workspace, env=env, ok=(0, 1)
            )
        except command.GitError:
            return True
        values = dict(entry.partition(b"\n")[::2] for entry in found.split(b"\0")[:-1])
        return any(value != b"false" for value in values.values())


def _uses_own(repo: Repo) -> bool:
    """Otherwise the host's git would not read a new `config.worktree`, and the sweep checks it."""
    return repos.exists(f"{repo.gitdir}/config.worktree") or reads_worktree_config(
        repos.contents(f"{repo.common}/config")
    )


def ignore_line(name: str) -> bytes:
    """For that name and no other, but that a newline can only be matched by `?`."""
    return os.fsencode(re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") + "\n")
