"""Asks package managers which registries they use.

How to ask each one is data, in `profiles/registries/`. They are asked in `/`, and found outside the
places that a sandbox can write, so a repository has no say. Their settings may hold tokens, so they
are read in a fork, which can open no socket and answers without the tokens.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from stockade.fs.files import read_regular
from stockade.host.untrusted import Untrusted
from stockade.linux import forks, libseccomp
from stockade.policy import document, values
from stockade.policy.document import Node
from stockade.policy.sources import REGISTRIES, names_in
from stockade.state.folder import State

_SECONDS = 20
USER_INFO = re.compile(r"(?<=://)([^/\s]*)@")
HIDDEN = "***"  # stands for the password in a URL
_SECRET = re.compile(r"(?i)://[^/\s]*@|token|passw|passphrase|_auth")
_URL = re.compile(r"https?://[^\s,|'\"\\<]+")
_answers: dict[str, Any] = {}  # a graph asks for each agent, and not every answer is kept on disk


class Entry(NamedTuple):
    """One setting of a package manager."""

    line: str  # of the config that the tool gets inside, with {url} and {name} to fill in
    url: str
    name: str


class Answer(NamedTuple):
    """What a package manager uses. It holds no password or token."""

    entries: list[Entry]
    tokens: list[tuple[str, str]]  # the start of each line that logs in, and its host
    secret: bool  # its files look as if they hold a log-in
    fault: str = ""  # why the entries are missing
    guessed: bool = False  # the tool was not asked, and its settings name no main registry
    lasting: bool = False  # it holds for as long as the tool, its files and its variables do


class _NoAnswer(Exception):
    """Never quotes the tool, whose output may hold a password."""


def _masked(url: str) -> tuple[str, str]:
    """The URL without its password, and that password. A lone name is a token."""
    if not (found := USER_INFO.search(url)):
        return url, ""
    user, colon, password = found[1].partition(":")
    login = f"{user}:{HIDDEN}" if password else HIDDEN + colon
    return url[: found.start(1)] + login + url[found.end(1) :], password or user


class Manager:
    """One package manager, as this user has set it up."""

    def __init__(self, name: str, home: str, state: State) -> None:
        path = names_in(REGISTRIES)[name]
        self.name = name
        self._recipe = read_regular(path, document.MAX_BYTES)
        self._fields = document.parse(self._recipe, path, state).fields()
        self._state = state
        self._stamps = {}
        for path in filter(None, (values.file_path(i, "/", home) for i in self._items("files"))):
            # The tool finds nothing there either. Any other failure refuses the run.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if stat.S_ISREG((found := os.stat(path)).st_mode):
                    self._stamps[path] = (found.st_ino, found.st_size, found.st_ctime_ns)
        self.files = list(self._stamps)
        self.config_path = values.file_path(self._fields["config"], "/", home) or ""

    def _items(self, key: str) -> list[Node]:
        return self._fields[key].items() if key in self._fields else []

    def words(self, key: str) -> list[str]:
        return [item.text() for item in self._items(key)]

    def probes(self) -> list[list[str]]:
        return [[word.text() for word in steps.items()] for steps in self._items("probes")]

    def _program(self, untrusted: Untrusted) -> str | None:
        return next(filter(None, map(untrusted.as_named, self.words("programs"))), None)

    def _variables(self) -> str:
        prefixes = tuple(self.words("variables"))
        pairs = (pair for pair in os.environ.items() if pair[0].upper().startswith(prefixes))
        return "".join(f"{name}={value}\n" for name, value in sorted(pairs))

    def _expansions(self) -> list[object]:
        """What matters of each variable that the files use: its URL, or just whether it is set."""

        def names() -> list[str]:
            return re.findall(r"\$\{(?:env\.)?(\w+)\??\}", self._settings())

        used = self.files and self._state.cached(
            ("variables", self._stamps),
            lambda: forks.call(f"reading {self.name}'s settings", names),
        )
        found = (os.environ.get(name) for name in used)
        return [value and ("://" not in value or _masked(value)[0]) for value in found]

    def answer(self, untrusted: Untrusted, *, ask: bool = True) -> Answer:
        """Unless it may `ask`, an earlier answer, or else what the files and variables say."""
        program = self._program(untrusted)
        tool = program and (program, os.stat(program).st_mtime_ns)
        variables = re.sub(r"\S+", lambda word: _masked(word[0])[0], self._variables())
        key = repr((self._recipe, tool, variables, self._stamps, self._expansions()))

        def compute() -> tuple[Any, ...]:
            def job() -> tuple[Any, ...]:
                entries, *rest = self._answer(program, untrusted, ask)
                return [(*entry,) for entry in entries], *rest

            return forks.call(f"reading {self.name}'s settings", job)

        if (memo := f"{ask} {key}") not in _answers:
            _answers[memo] = self._state.cached(key, compute, keep=lambda a: Answer(*a).lasting)
        found = Answer(*_answers[memo])
        return found._replace(entries=[Entry(*each) for each in found.entries])

    def login(self, name: str, untrusted: Untrusted) -> str:
        """The secret for a masked URL or a token's line. Only for a process that may hold it."""
        from urllib.parse import unquote

        def job() -> str:
            settings = self._settings()
            if tokens := [token for key, _, token in self._tokens(settings) if key == name]:
                return tokens[-1]
            with suppress(_NoAnswer):
                entries = self._entries(settings, self._program(untrusted), untrusted)
                return unquote(dict(_masked(entry.url) for entry in entries).get(name, ""))
            return ""

        return forks.call(f"reading {self.name}'s log-in", job)

    # All that follows runs in a fork.

    def _settings(self) -> str:
        texts = []
        for path in self.files:
            with suppress(PermissionError):  # the tool cannot read it either
                texts.append(read_regular(path, document.MAX_BYTES).decode("utf-8-sig", "replace"))
        return "\n".join(texts).replace("\r", "")

    def _tokens(self, settings: str) -> Iterator[tuple[str, str, str]]:
        for expression in self.words("tokens"):
            for found in re.finditer(expression, settings):
                if "${" not in (token := os.path.expandvars(found["token"].strip("\"'"))):
                    yield found["key"], found["host"], token

    def _answer(self, program: str | None, untrusted: Untrusted, ask: bool) -> Answer:
        settings = self._settings()
        tokens = [(key, host) for key, host, _ in self._tokens(settings)]
        answer = Answer([], tokens, bool(_SECRET.search(settings)))
        written = f"{settings}\n{self._variables()}"
        try:
            entries = self._entries(settings, program if ask else None, untrusted)
        except _NoAnswer as fault:
            return answer._replace(fault=str(fault))
        if program and not ask and not entries:
            named = [self._named(expression, written) for expression in self.words("named")]
            entries = [entry for some in named for entry in some]
            answer = answer._replace(guessed=not (named and named[0]))
        # A password from a file that is not listed could change unnoticed.
        unlisted = any("@" in entry.url for entry in entries) and not USER_INFO.search(written)
        return answer._replace(
            entries=[entry._replace(url=_masked(entry.url)[0]) for entry in entries],
            lasting=ask and bool(entries) and not unlisted,
        )

    def _named(self, expression: str, text: str) -> list[Entry]:
        urls = _URL.findall(" ".join(found["url"] for found in re.finditer(expression, text)))
        return [Entry("{url}", url, "") for url in urls]

    def _entries(self, settings: str, program: str | None, untrusted: Untrusted) -> list[Entry]:
        found = list(self._read("in_files", re.sub(r"(?s)<!--.*?-->", "", settings)))
        if found or not program:
            return found
        text = "".join(self._ask(program, untrusted.search_path()))
        main = self._items("settings")[0].fields()["find"]
        if not any(re.search(expression.text(), text) for expression in main.items()):
            raise _NoAnswer(f"{program} did not name its registry")
        return list(self._read("settings", text))

    def _ask(self, program: str, search_path: str) -> Iterator[str]:
        import subprocess

        _give_up_sockets()
        env = os.environ | {"COLUMNS": "10000", "PATH": search_path}
        env |= {k: v for k, _, v in (word.partition("=") for word in self.words("ask_with"))}
        for question in (item.fields() for item in self._items("ask")):
            argv = [program, *(word.text() for word in question["words"].items())]
            asked = " ".join(argv)
            try:
                done = subprocess.run(
                    argv, cwd="/", env=env, input=b"", capture_output=True, timeout=_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise _NoAnswer(f"'{asked}' did not finish in {_SECONDS} seconds") from None
            except OSError as error:
                raise _NoAnswer(f"{program} did not start: {error.strerror}") from None
            if done.returncode < 0 or (done.returncode and "fails" not in question):
                raise _NoAnswer(f"'{asked}' ended with status {done.returncode}")
            output = done.stdout.decode(errors="replace")
            if "prints" in question and not re.fullmatch(question["prints"].text(), output):
                raise _NoAnswer(f"'{asked}' did not print its settings")
            yield output + done.stderr.decode(errors="replace")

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
                for url in _URL.findall(match.get("url") or f"https://{match.get('host', '')}"):
                    yield Entry(line, url, match.get("name", ""))


def _give_up_sockets() -> None:
    """A tool or its shim may look for an update, or fetch a toolchain, whatever it is asked."""
    seccomp = libseccomp.binding()
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for call in ("socket", "io_uring_setup"):
        rules.add_rule(seccomp.ERRNO(errno.EACCES), call)
    rules.load()
