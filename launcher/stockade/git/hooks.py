"""The project's files that a git setting, a hook or a hook manager would run next.

They are source files, so they stay writable, and a change to one is reported. What a script runs
cannot be known in general: this follows the names that are spelled out in it.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice

from stockade import hashing
from stockade.fs.files import read_regular
from stockade.fs.paths import within
from stockade.git import repos
from stockade.policy import document
from stockade.policy.sources import PROFILES
from stockade.state.folder import State

ABSENT = "absent"
_MANAGERS = os.path.join(PROFILES, "git", "hook-managers.yaml")
_DEPTH = 4  # husky's hook, its helper, the project's hook, and a script that this names
_MAX_SCRIPT = 256 * 1024
_MAX_HASHED = 16 * 1024 * 1024
_MAX_FILES = 1000  # in one folder of scripts


def words(command: str) -> list[str]:
    """Those that could name a file. `$root/x` and `$(...)/x` are read as `x` beside the script."""
    command = re.sub(r"%\w\b", " ", command)  # git puts a name in place of a filter's %f
    found = re.findall(r"""(?<=")[\w./ -]+(?=")|(?<=')[\w./ -]+(?=')|[\w./~@+-]+""", command)
    parts = (part for text in found for part in {text, *text.split()})
    after_variable = re.findall(r"""(?:\$\w+|[})])"?/([\w./@+-]+)""", command)
    return [word for word in dict.fromkeys((*parts, *after_variable)) if word.strip("./")]


def fingerprint(path: str) -> str:
    """Changes when the file does, or a file in the folder."""
    try:
        found = os.stat(path)
    except OSError as error:
        if error.errno in repos.NO_FILE:
            return ABSENT
        raise
    if stat.S_ISDIR(found.st_mode):
        files = list(islice(repos.files_below(path), _MAX_FILES + 1))
        parts = sorted(
            (os.path.relpath(f, path), fingerprint(f)) for f in files if not os.path.isdir(f)
        )
        data = os.urandom(16) if len(files) > _MAX_FILES else repr(parts).encode()
    elif found.st_size > _MAX_HASHED:
        data = repr((found.st_ino, found.st_ctime_ns)).encode()
    else:
        data = b"%o " % (found.st_mode & 0o170100) + repos.contents(path)
    return hashing.digest(data).hex()


@cache
def _managers(state: State) -> dict[str, dict[str, list[str]]]:
    data = read_regular(_MANAGERS, document.MAX_BYTES)
    return dict(document.as_data(document.parse(data, _MANAGERS, state).value))


class Search:
    """Gathers the paths for one working tree, each with what would run it."""

    def __init__(self, top: str, state: State, writable: Callable[[str], bool]) -> None:
        self._top = top
        self._managers = _managers(state)
        self._writable = writable
        self._read: set[str] = set()
        self.found: dict[str, str] = {}

    def run(self, commands: Iterable[tuple[str, list[str]]], hook_folders: Iterable[str]) -> None:
        for key, named in commands:
            self._words(named, self._top, f"git's {key} runs it", 1)
        for hook in _hooks(hook_folders):
            self._script(hook, f"the {os.path.basename(hook)} hook runs it", 0)
        for name, manager in self._managers.items():
            for path in (f"{self._top}/{file}" for file in manager.get("settings", ())):
                if repos.exists(path):  # it may be installed at any time
                    self._file(path, f"{name} reads it", 1)

    def _script(self, path: str, why: str, depth: int) -> None:
        if depth < _DEPTH and path not in self._read and not path.endswith(".json"):
            self._read.add(path)
            if b"\0" not in (text := repos.contents(path, _MAX_SCRIPT)):
                code = re.sub(r"(?m)^\s*#(?!!).*", "", os.fsdecode(text))
                self._words(words(code), os.path.dirname(path), why, depth + 1)
                # husky runs the hook of the same name in the folder above.
                above = os.path.join(os.path.dirname(path), "..", os.path.basename(path))
                if depth == 0 and _is_file(above):
                    self._file(os.path.normpath(above), why, 1)

    def _words(self, named: list[str], folder: str, why: str, depth: int) -> None:
        programs = set(map(os.path.basename, named))
        for name, manager in self._managers.items():
            if programs.intersection(manager["programs"]):
                for file in (*manager.get("settings", ()), *manager.get("reads", ())):
                    self._file(f"{self._top}/{file}", f"{name} reads it", depth)
        for word in named:
            for base in {self._top, folder}:
                path = os.path.normpath(os.path.join(base, os.path.expanduser(word)))
                may_come = base == self._top and re.search(r"^\./|\.(sh|py|rb|pl|[cm]?js)$", word)
                if _is_file(path) or (may_come and not repos.exists(path)):
                    self._file(path, why, depth)

    def _file(self, path: str, why: str, depth: int) -> None:
        if self._writable(path):
            self.found.setdefault(path, why)
        if self._writable(path) or within(path, self._top):
            self._script(path, why, depth)


def _is_file(path: str) -> bool:
    return repos.exists(path) and not repos.is_folder(path)


def _hooks(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        for name in sorted(repos.names_in(folder)):
            if not name.endswith(".sample"):
                yield os.path.normpath(f"{folder}/{name}")
