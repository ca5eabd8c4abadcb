"""Asks package managers which registries they use.

How to ask each one is data, in `profiles/registries/`. They are asked in `/`, and found outside the
places that a sandbox can write, so a repository has no say. Their settings may hold tokens, so they
are read in a fork, which can open no socket and answers without the tokens.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from stockade.fs.files import read_regular
from stockade.host.untrusted import Untrusted
from stockade.linux import forks, libseccomp
from stockade.policy import document, values
from stockade.policy.document import Node
from stockade.policy.model import Kind
from stockade.policy.patterns import matcher
from stockade.policy.sources import REGISTRIES, names_in
from stockade.state.folder import State
from stockade.typed import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # for a fork alone
    from stockade.host.registry_settings import Restated

_SECONDS = 20
USER_INFO = re.compile(r"(?<=://)([^/\s]*)@")
CARRIED = "carried "  # before a number, it names a log-in of the settings
HIDDEN = "***"  # stands for the password in a URL
_SECRET = re.compile(r"(?i)://[^/\s]*@|token|passw|passphrase|_auth")
_URL = re.compile(r"https?://[^\s,|'\"\\<]+")
_USED = r"""(?:\$\{?(?:env\.)?|(?:getenv|environmentVariable)\(["'])(\w+)"""
_answers: dict[str, Any] = {}  # a graph asks for each agent, and not every answer is kept on disk


class Entry(NamedTuple):
    """One setting of a package manager."""

    line: str  # of the config that the tool gets inside, with {url} and {name} to fill in
    url: str
    name: str


class Answer(NamedTuple):
    """What a package manager uses. It holds no password or token."""

    entries: list[Entry]
    secret: bool  # its files look as if they hold a log-in
    fault: str = ""  # why the entries are missing
    guessed: bool = False  # the tool was not asked, and its settings name no main registry
    lasting: bool = False  # it holds for as long as the tool, its files and its variables do
    files: dict[str, str] = {}  # noqa: RUF012  # its settings inside, with marks for log-ins
    variables: dict[str, str] = {}  # noqa: RUF012
    logins: Sequence[tuple[str, tuple[str, ...], str]] = ()  # each mark, and its URLs or its host
    authorities: Sequence[str] = ()
    notes: Sequence[str] = ()
    absent: bool = False  # the program on PATH is a shim that leads nowhere


class _NoAnswer(Exception):
    """Never quotes the tool, whose output may hold a password."""


class _Absent(_NoAnswer):
    pass


def _masked(url: str) -> tuple[str, str]:
    """The URL without its password, and that password. A lone name is a token."""
    if not (found := USER_INFO.search(url)):
        return url, ""
    user, colon, password = found[1].partition(":")
    login = f"{user}:{HIDDEN}" if password else HIDDEN + colon
    return url[: found.start(1)] + login + url[found.end(1) :], password or user


def _shape(name: str, value: str) -> str:
    """Of a secret, only that it is set."""
    return HIDDEN if value and _SECRET.search(name) else value


class Manager:
    """One package manager, as this user has set it up."""

    def __init__(self, name: str, home: str, state: State) -> None:
        path = names_in(REGISTRIES)[name]
        self.name = name
        self._recipe = read_regular(path, document.MAX_BYTES)
        self._fields = document.parse(self._recipe, path, state).fields()
        self._state = state
        self._home = home
        self._stamps: dict[str, tuple[int, ...]] = {}
        self.hidden = self._existing(self._items("files"))  # if they seem to hold a log-in
        self._sources = []
        for item in self._items("carry"):
            fields = item.fields()
            files = self._existing(fields["from"].items()) if "from" in fields else []
            self.hidden += files
            files += self._existing(fields["visible"].items()) if "visible" in fields else []
            self._sources.append((fields, files, self._path(fields.get("to"))))
        self.files = list(self._stamps)
        self.config_path = self._path(self._fields.get("config"))
        self.copies = list(map(self._path, self._items("copies")))

    def _path(self, node: Node | None) -> str:
        return (node and values.file_path(node, "/", self._home)) or ""

    def _existing(self, items: list[Node]) -> list[str]:
        found = []
        for rule in filter(None, (values.path_rule(i, Kind.READ, "/", self._home) for i in items)):
            # The tool finds nothing there either. Any other failure refuses the run.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                names = (
                    filter(matcher(*rule.pattern), os.listdir(rule.base)) if rule.pattern else ()
                )
                for path in [f"{rule.base}/{n}" for n in sorted(names)] or [rule.base]:
                    if stat.S_ISREG((status := os.stat(path)).st_mode) and os.access(path, os.R_OK):
                        self._stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
                        found.append(path)
        return found

    def in_use(self, untrusted: Untrusted) -> bool:
        """One that merely may be installed costs a start nothing if it is not."""
        signs = (self._path(item) for item in self._items("signs"))
        optional = "optional" in self._fields
        return not optional or bool(self._program(untrusted)) or any(map(os.path.exists, signs))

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
        return "".join(f"{name}={_shape(name, value)}\n" for name, value in sorted(pairs))

    def _expansions(self) -> list[object]:
        """What matters of each variable that the files use: its URL, or just whether it is set."""

        def names() -> list[str]:
            return re.findall(_USED, self._settings())

        def shape(name: str) -> object:
            value = os.environ.get(name)
            plain = value and ("://" in value or re.search("(?i)user|login", name))
            return _masked(value)[0] if value and plain else bool(value)

        used = self.files and self._state.cached(
            ("variables", self._stamps),
            lambda: forks.call(f"reading {self.name}'s settings", names),
        )
        return list(map(shape, used))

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
        """The secret for a masked URL or a carried log-in. Only for a process that may hold it."""
        return self.authorization(name, untrusted)[0]

    def authorization(self, name: str, untrusted: Untrusted) -> tuple[str, str]:
        """That secret, and the header that a client makes of it."""
        from base64 import b64encode
        from urllib.parse import unquote

        answer = self.answer(untrusted)

        def job() -> tuple[str, str]:
            if name.startswith(CARRIED):
                restated = self._restated()
                restated.write(self._defaults(answer.entries))
                number = int(name.removeprefix(CARRIED))
                # If the settings have changed meanwhile, the number may be another host's.
                if [each[1:3] for each in restated.logins] == [e[1:] for e in answer.logins]:
                    return restated.logins[number].secret, restated.logins[number].header
                return "", ""
            with suppress(_NoAnswer):
                for entry in self._entries(self._program(untrusted), untrusted):
                    masked, secret = _masked(entry.url)
                    if masked == name and (found := USER_INFO.search(entry.url)):
                        pair = unquote(found[1] + ":" * (":" not in found[1]))
                        return unquote(secret), f"Basic {b64encode(pair.encode()).decode()}"
            return "", ""

        return forks.call(f"reading {self.name}'s log-in", job)

    # All that follows runs in a fork.

    def _settings(self) -> str:
        texts = []
        for path in self.files:
            with suppress(PermissionError):  # the tool cannot read it either
                texts.append(read_regular(path, document.MAX_BYTES).decode("utf-8-sig", "replace"))
        return "\n".join(texts).replace("\r", "")

    def _restated(self) -> "Restated":
        from stockade.host.registry_settings import Restated, Source

        return Restated([Source(*each) for each in self._sources])

    def _defaults(self, entries: list[Entry]) -> list[str]:
        return [USER_INFO.sub("", entry.url) for entry in entries if entry.url and not entry.name]

    def _answer(self, program: str | None, untrusted: Untrusted, ask: bool) -> Answer:
        from stockade.host.configs import Invalid
        from stockade.host.registry_settings import mark

        settings = self._settings()
        answer = Answer([], bool(_SECRET.search(settings)))
        written = f"{settings}\n{self._variables()}"
        try:
            restated = self._restated()
            program = None if restated.main else program
            entries = self._entries(program if ask else None, untrusted)
        except _Absent:
            answer, entries = answer._replace(absent=True), []
        except (_NoAnswer, Invalid) as fault:
            return answer._replace(fault=str(fault))
        if program and not ask and self._items("ask"):
            named = [self._named(expression, written) for expression in self.words("named")]
            entries = [entry for some in named for entry in some]
            answer = answer._replace(guessed=not (named and named[0]))
        # A password from a file that is not listed could change unnoticed.
        unlisted = any("@" in entry.url for entry in entries) and not USER_INFO.search(written)
        restated.write(self._defaults(entries))
        others = [*(() if restated.main else self.words("default"))]
        others += (url for urls in restated.urls.values() for url in urls)
        entries += (Entry("", url, "-") for url in dict.fromkeys(others))
        return answer._replace(
            entries=[entry._replace(url=_masked(entry.url)[0]) for entry in entries],
            lasting=ask and not unlisted,
            files=restated.files,
            variables=restated.variables,
            logins=[(mark(n), each.urls, each.host) for n, each in enumerate(restated.logins)],
            authorities=restated.authorities,
            notes=restated.notes,
        )

    def _named(self, expression: str, text: str) -> list[Entry]:
        urls = _URL.findall(" ".join(found["url"] for found in re.finditer(expression, text)))
        return [Entry("{url}", url, "") for url in urls]

    def _entries(self, program: str | None, untrusted: Untrusted) -> list[Entry]:
        if not program or not self._items("ask"):
            return []
        text = "".join(self._ask(program, untrusted.search_path()))
        main = self._items("settings")[0].fields()["find"]
        if not any(re.search(expression.text(), text) for expression in main.items()):
            raise _NoAnswer(f"{program} did not name its registry")
        return list(self._read(text))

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
            errors = done.stderr.decode(errors="replace")
            if done.returncode and any(w in errors for w in self.words("absent")):
                raise _Absent
            if done.returncode < 0 or (done.returncode and "fails" not in question):
                raise _NoAnswer(f"'{asked}' ended with status {done.returncode}")
            output = done.stdout.decode(errors="replace")
            if "prints" in question and not re.fullmatch(question["prints"].text(), output):
                raise _NoAnswer(f"'{asked}' did not print its settings")
            yield output + errors

    def _read(self, text: str) -> Iterator[Entry]:
        """Of a setting's expressions, the first that matches decides."""
        for setting in self._items("settings"):
            parts = setting.fields()
            attempts = (list(re.finditer(item.text(), text)) for item in parts["find"].items())
            matches = [match.groupdict() for match in next(filter(None, attempts), [])]
            if "copy" in parts:  # a setting that names no registry
                words = " ".join(match["url"].replace("\\n", " ") for match in matches)
                if words:
                    yield Entry(parts["copy"].text().replace("{url}", words), "", "")
                continue
            line = parts["write"].text() if "write" in parts else ""
            if "write_if" in parts and not re.search(parts["write_if"].text(), text):
                line = ""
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
