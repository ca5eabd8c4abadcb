"""Asks package managers which registries they use.

How to ask each one is data, in `profiles/registries/`. They are asked in `/`, and found outside the
places that a sandbox can write, so a repository has no say.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from stockade.files import read_regular
from stockade.policy import document, values
from stockade.policy.document import Node
from stockade.policy.sources import REGISTRIES, names_in
from stockade.state import State

_SECONDS = 20
USER_INFO = re.compile(r"(?<=://)([^/\s]*)@")


class Entry(NamedTuple):
    line: str  # of the config that the tool gets inside, with {url} and {name} to fill in
    url: str
    name: str


class Manager:
    def __init__(self, name: str, home: str, state: State) -> None:
        path = names_in(REGISTRIES)[name]
        self.name = name
        self._fields = document.parse(read_regular(path, document.MAX_BYTES), path, state).fields()
        self._state = state
        paths = (values.file_path(item, "/", home) for item in self._items("files"))
        self.files = [path for path in paths if path and os.path.isfile(path)]
        self.config_path = values.file_path(self._fields["config"], "/", home) or ""

    def _items(self, key: str) -> list[Node]:
        return self._fields[key].items() if key in self._fields else []

    def words(self, key: str) -> list[str]:
        return [item.text() for item in self._items(key)]

    @cached_property
    def settings(self) -> str:
        texts = []
        for path in self.files:
            with suppress(PermissionError):  # the tool cannot read it either
                texts.append(read_regular(path, document.MAX_BYTES).decode("utf-8-sig", "replace"))
        return re.sub(r"(?s)<!--.*?-->|\r", "", "\n".join(texts))

    def entries(self, program: str | None, search_path: str) -> list[Entry]:
        """The answer is kept until the tool or its settings change, unless it holds a password."""
        prefixes = tuple(self.words("variables"))
        variables = sorted(
            pair for pair in os.environ.items() if pair[0].upper().startswith(prefixes)
        )
        settings = self.settings

        def ask() -> list[tuple[str, str, str]]:
            found = list(self._read("in_files", settings))
            if not found and program:
                found = list(self._read("settings", "".join(self._ask(program, search_path))))
            return [(*entry,) for entry in found]

        if USER_INFO.search(f"{variables} {settings}"):
            return [Entry(*each) for each in ask()]
        key = (self.name, program and (program, os.stat(program).st_mtime_ns), variables, settings)
        return [Entry(*each) for each in self._state.cached(key, ask, keep=bool)]

    def _ask(self, program: str, search_path: str) -> Iterator[str]:
        import subprocess

        env = os.environ | {"COLUMNS": "10000", "PATH": search_path}
        env |= {k: v for k, _, v in (word.partition("=") for word in self.words("ask_with"))}
        for words in self._items("ask"):
            argv = [program, *(word.text() for word in words.items())]
            with suppress(OSError, subprocess.TimeoutExpired):
                done = subprocess.run(
                    argv, cwd="/", env=env, input=b"", capture_output=True, timeout=_SECONDS
                )
                yield (done.stdout + done.stderr).decode(errors="replace")

    def _read(self, key: str, text: str) -> Iterator[Entry]:
        """Of a setting's expressions, the first that matches decides."""
        for setting in self._items(key):
            parts = setting.fields()
            attempts = (list(re.finditer(item.text(), text)) for item in parts["find"].items())
            matches = [match.groupdict() for match in next(filter(None, attempts), [])]
            if "copy" in parts:  # a setting that names no registry
                words = " ".join(match["url"].replace("\\n", " ") for match in matches)
                if words:
                    yield Entry(parts["copy"].text().replace("{url}", words), "", "")
                continue
            line = parts["write"].text() if "write" in parts else ""
            for match in matches:
                urls = match.get("url") or f"https://{match.get('host', '')}"
                for url in re.findall(r"https?://[^\s,|'\"\\<]+", urls):
                    yield Entry(line, url, match.get("name", ""))

    def probes(self) -> list[list[str]]:
        return [[word.text() for word in steps.items()] for steps in self._items("probes")]
