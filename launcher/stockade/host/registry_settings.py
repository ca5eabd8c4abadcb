"""Restates a package manager's settings for the sandbox, with a mark for each log-in.

It holds passwords, so it runs in a fork. Each entry under a recipe's `carry` has these keys, of
which all after `format` are expressions that a setting's key must match (see `configs`):

from        Files, of which the first decides. Without it, the launcher's variables.
to          The file inside. With `each`, every file keeps its own name in that folder.
format      How the files are read, and written unless `writes` names another.
urls        Registries. The group `name` ties one to its log-in.
main        A URL or a setting that takes the place of the tool's default registry.
users       User names, and `secrets` passwords and tokens. Each has the group `name` or `host`, or
            belongs to the unnamed registry. It is left out if there is no such registry.
authorities Files of certificate authorities.
keep        What else is carried. Nothing else is.
mentioned   Statements of a script. What one of them names is a log-in for its registry.
"""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from stockade.host import certificates, configs
from stockade.host.configs import Value
from stockade.policy.document import Node
from stockade.typed import NamedTuple

USER_INFO = re.compile(r"(?<=://)([^/\s]*)@")
URL = re.compile(r"https?://(?:[^\s/]*@)?[^\s,|'\"\\<]+")
_VARIABLE = re.compile(r"\$\{(?:env\.)?(\w+)(?:\?|:?-([^}]*))?\}|^\$(\w+)$")
_PLAIN_HOST = re.compile(r"https?://(?:[^/\s]*@)?(?:[\w.-]+|\[[\w:]+\])(?::\d+)?(?:/.*)?")


class Login(NamedTuple):
    """A secret, where it may go, and the header that a client makes of it."""

    secret: str
    urls: tuple[str, ...]
    host: str  # if the settings name only that
    header: str


class Source(NamedTuple):
    """One entry of `carry`, with the files that exist."""

    fields: dict[str, Node]
    files: list[str]
    target: str

    def text(self, key: str, default: str = "") -> str:
        return self.fields[key].text() if key in self.fields else default

    def match(self, role: str, key: str) -> dict[str, str] | None:
        for item in self.fields[role].items() if role in self.fields else ():
            if found := re.fullmatch(item.text(), key, re.DOTALL):
                return found.groupdict("")
        return None


def mark(number: int) -> str:
    """It needs no escape in any format."""
    return f"STOCKADELOGIN{number}X"


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).upper()


def _expanded(text: str) -> str:
    def value(found: re.Match[str]) -> str:
        default = found[0] if found[2] is None else found[2]
        return os.environ.get(found[1] or found[3], default)

    return _VARIABLE.sub(value, text)


class Restated:
    """All the sources of one package manager."""

    def __init__(self, sources: list[Source]) -> None:
        self.urls: dict[str, list[str]] = {}  # by name, without log-ins
        self.main = False
        self.logins: list[Login] = []
        self.authorities: list[str] = []
        self.files: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.notes: list[str] = []
        self._parts = [part for source in sources for part in _read(source)]
        self._statements = [
            (each.path[0], f"{each.path[1]} {each.value}")
            for source, _, values in self._parts
            for each in (values if source.text("format") == "script" else ())
        ]
        self._users: dict[tuple[str, str], str] = {}
        for source, _, values in self._parts:
            for each in values:
                self._note(source, each)

    def _mentions(self, source: Source, each: Value) -> list[str]:
        """The blocks of scripts that use it."""
        if source.text("format") == "script":
            name = re.search(r"(\w+) *(?:: *\w+ *)?= *$", each.path[1])
            word = name[1] if name and len(each.path) == 4 else ""
        else:
            word = re.sub(r"(?<=\w)(Username|Password)$", r"(?:\1)?", re.escape(each.key))
        return [
            _folded(block)
            for block, text in (self._statements if word and "mentioned" in source.fields else ())
            if source.match("mentioned", text) is not None
            if re.search(rf"(?<![\w.]){word}(?![\w(]| *=)|\.{word}$", text)
        ]

    def _role(self, source: Source, each: Value) -> tuple[str, list[str], str]:
        """What it is, the registries that it belongs to, and its host."""
        if not isinstance(each.value, str):
            return "keep" * (source.match("keep", each.key) is not None), [], ""
        blocks = self._mentions(source, each)
        for role in ("urls", "users", "secrets", "authorities"):
            if (found := source.match(role, each.key)) is not None:
                if role == "urls" and not URL.search(each.value):
                    continue
                return role, [_folded(found.get("name", "")), *blocks], found.get("host", "")
        if blocks and source.text("format") != "script":
            user = re.search("(?i)user|login", each.key)
            return "urls" if URL.match(each.value) else "users" if user else "secrets", blocks, ""
        uses = (text for block, text in self._statements if _folded(block) in blocks)
        name = re.escape(each.path[1].partition("=")[0].split()[-1]) if blocks else ""
        if any(re.search(rf"(?i)(password|value)\W.*\b{name}\b", text) for text in uses):
            return "secrets", blocks, ""
        return "keep" * (source.match("keep", each.key) is not None), [], ""

    def _note(self, source: Source, each: Value) -> None:
        role, names, host = self._role(source, each)
        self.main |= source.match("main", f"{each.key}={each.value}") is not None
        if role == "users":
            self._users |= {(name, host): each.value for name in names}
        elif role == "authorities":
            self._authority(os.path.expanduser(each.value))
        for found in URL.finditer(each.value) if role == "urls" else ():
            if _PLAIN_HOST.fullmatch(found[0]):
                label = re.search(r"([\w.-]+)=$", each.value[: found.start()])
                for name in [_folded(label[1])] if label else names:
                    self.urls.setdefault(name, []).append(USER_INFO.sub("", found[0]))

    def _authority(self, path: str) -> None:
        with suppress(OSError, ValueError):
            if certificates.read(path):
                self.authorities.append(path)
                return
        if os.path.isfile(path):
            self.notes.append(f"{path} is left out, as it cannot be read as certificates")

    def write(self, defaults: list[str]) -> None:
        """`defaults` are the registries that the tool itself named."""
        self._known = {"": defaults} | self.urls
        for source, target, values in self._parts:
            kept = [each for value in values for each in self._restated(source, value)]
            if not target:
                self.variables |= {each.key: each.value for each in kept}
            elif kept:
                text = configs.dump(kept, source.text("writes", source.text("format")))
                before = self.files.get(target, source.text("heading"))
                self.files[target] = before + text

    def _restated(self, source: Source, each: Value) -> Iterator[Value]:
        role, names, host = self._role(source, each)
        urls = tuple(dict.fromkeys(url for name in names for url in self._known.get(name, ())))
        script = source.text("format") == "script"
        if script and each.path[2] == '"' and re.search(r"(?<!\\)\$[{\w]", each.value):
            role = "urls"  # the script fills it in
        if role == "secrets":
            if (urls or host) and (found := self._secret(source, each, names, host)):
                each, header = found
                self.logins.append(Login(each.value, () if host else urls, host, header))
                yield each._replace(value=mark(len(self.logins) - 1))
            elif script:
                yield each._replace(value="")
        elif role in ("urls", "keep") or (role == "users" and (urls or host or script)):
            if not isinstance(each.value, str):
                yield each
            elif all(
                _PLAIN_HOST.fullmatch(url) or "@" not in url for url in URL.findall(each.value)
            ):
                yield each._replace(value=URL.sub(self._without_login, each.value))
            else:
                self.notes.append("a URL is left out, as its log-in is not percent-encoded")
                yield from [each._replace(value="")] * script

    def _secret(
        self, source: Source, each: Value, names: list[str], host: str
    ) -> tuple[Value, str] | None:
        """The setting as it is carried, and its header."""
        secret = each.value
        user = next((self._users[n, host] for n in names if (n, host) in self._users), None)
        if not secret or "${" in secret:
            return None
        if source.match("unreadable", secret) is not None:
            self.notes.append(f"{each.key} is encrypted, so it is not carried")
            return None
        if source.match("encoded", each.key) is not None:
            # A client would decode a placeholder, so the whole header's value takes its place.
            secret = f"{user}:{base64.b64decode(secret + '==').decode(errors='replace')}"
            each = each._replace(path=(each.key.replace("_password", "_auth"),))
        if source.match("pairs", each.key) is not None:
            secret = _base64(secret) if ":" in secret else secret
            return each._replace(value=secret), f"Basic {secret}"
        if user is not None:
            return each, f"Basic {_base64(f'{user}:{secret}')}"
        return each, source.text("header", "Bearer {}").replace("{}", secret)

    def _without_login(self, url: re.Match[str]) -> str:
        """A lone name is a token."""
        if not (found := USER_INFO.search(url[0])):
            return url[0]
        user, colon, password = found[1].partition(":")
        bare, header = USER_INFO.sub("", url[0]), _base64(unquote(f"{user}:{password}"))
        if not (password or user) or not any(bare in urls for urls in self.urls.values()):
            return bare
        self.logins.append(Login(unquote(password or user), (bare,), "", f"Basic {header}"))
        shown = mark(len(self.logins) - 1)
        login = f"{user}:{shown}" if password else shown + colon
        return url[0][: found.start(1)] + login + url[0][found.end(1) :]


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _read(source: Source) -> Iterator[tuple[Source, str, list[Value]]]:
    if "from" not in source.fields:
        yield source, "", [Value((name,), value) for name, value in sorted(os.environ.items())]
        return
    merged: dict[tuple[str, ...], Value] = {}
    for number, path in enumerate(source.files):
        values = configs.load(path, kind := source.text("format"), f"{number}.")
        if kind not in ("script", "netrc"):
            values = [
                each._replace(value=_expanded(each.value)) if isinstance(each.value, str) else each
                for each in values
            ]
        if "each" not in source.fields:
            merged |= {each.path: each for each in values if each.path not in merged}
        elif any(re.search(source.text("each"), each.value) for each in values):
            name = os.path.basename(path)
            yield source, f"{source.target}/{name}", values
    yield source, source.target, list(merged.values())
