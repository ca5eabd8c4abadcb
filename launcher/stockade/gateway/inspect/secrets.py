"""A credential's real value, which is read outside and read again when it changes or expires."""

import json
import os
import re
import time
from _thread import allocate_lock
from collections.abc import Mapping
from contextlib import suppress

from stockade import hashing
from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.host.untrusted import Untrusted
from stockade.policy.model import Credential
from stockade.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # cryptography is slow to import
    from stockade.gateway.inspect.authority import Authority

_MAX_BYTES = 1024 * 1024
_COMMAND_SECONDS = 60
_RETRY_SECONDS = 5  # a sandbox that provokes 401s must not have the command run without pause
REMEMBERED = 8


class Missing(StockadeError):
    """The source has no value. The message never quotes what it holds."""

    failed = False  # it may have one, and could not be read


class Ended(StockadeError):
    """Only the user can bring the value back, so a client gains nothing by trying again."""


class Misused(ValueError):
    """A request uses a placeholder in a way for which the real value is not given."""

    def __init__(self, reason: str, hint: str = "", *, widens: bool = False) -> None:
        """`widens` if the hint is to change the credential, which a managed lock may forbid."""
        super().__init__(reason)
        self.hint, self.widens = hint, widens


def make_placeholder(name: str, value: str) -> str:
    """As long as the value and with its vendor's prefix, since clients check both."""
    vendor = re.match(r"(?:[a-z]{2,6}\d{0,2}[-_]){1,3}(?=.{24})(?=.*\d)", value)
    prefix = vendor[0] if vendor else ""
    # Agents remember which keys the user approved by their ends, so the end stays the same.
    end = hashing.digest(name.encode()).hex()[:20]
    size = max(12, len(value) - len(prefix) - len(end))
    return prefix + os.urandom(size).hex()[:size] + end


class Secret:
    """A credential's value, and the placeholder that the sandbox holds for it."""

    rejections: tuple[int, ...] = (401,)  # the statuses with which a server turns it down

    def __init__(
        self,
        credential: Credential,
        untrusted: Untrusted,
        env: Mapping[str, str],
        value: str | None = None,
        placeholder: str = "",
    ) -> None:
        """The source is read unless its value is given, as a registry's always is."""
        self.credential = credential
        self._untrusted = untrusted
        self._env = env
        self._lock = allocate_lock()
        self._value = self._read() if value is None else self._checked(value)
        self._read_at, self._rejected = time.time(), False
        self._begin()
        self.placeholder = placeholder or self._new_placeholder()

    def _begin(self) -> None:
        self.known = [self._value]  # a server may still repeat an earlier one

    def _new_placeholder(self) -> str:
        return make_placeholder(self.credential.name, self._value)

    @property
    def kept(self) -> tuple[str, str]:
        """The last two arguments with which another process makes the same."""
        return self._value, self.placeholder

    def variables(self) -> list[tuple[str, str, str]]:
        """Others than its own: each name, the text inside, and the value that it stands for."""
        return []

    def tokens(self) -> list["Secret"]:
        """Those that may go in headers."""
        return [self]

    def hidden(self) -> dict[str, str]:
        """The values to keep out of replies, each with its placeholder."""
        return dict.fromkeys(self.known, self.placeholder)

    def value(self) -> str:
        source = self.credential.source
        if source.kind in ("registry", "settings"):
            return self._value
        with self._lock:
            lasts = min(source.ttl, _RETRY_SECONDS) if self._rejected else source.ttl
            if source.kind == "file" or time.time() > self._read_at + lasts:
                self._value = self._read()
                self._read_at, self._rejected = time.time(), False
                self.known = [*dict.fromkeys((self._value, *self.known))][:REMEMBERED]
            return self._value

    def rejected(self, value: str) -> bool:
        """A server answered 401 to this value. Returns whether to try again at once."""
        self._rejected = True
        return False

    def _missing(self, why: str, *, failed: bool = False) -> Missing:
        message = f"the credential {self.credential.name} is missing: {why}"
        hint = (
            "repair its source" if self.credential.optional else "provide it, or add optional: true"
        )
        error = Missing(message, where=self.credential.origin, hint=hint)
        error.failed = failed
        return error

    def _read(self) -> str:
        kind, words, field, _ = self.credential.source
        origin = self.credential.origin
        if kind == "env":
            text = self._env.get(words[0], "")
        elif kind == "command":
            text = self._run(words)
        else:
            try:
                data = read_regular(self._untrusted.follow(words[0], origin).path, _MAX_BYTES)
            except OSError as error:
                failed = not isinstance(error, FileNotFoundError | NotADirectoryError)
                raise self._missing(f"{words[0]}: {error.strerror}", failed=failed) from None
            text = data.decode("utf-8-sig", "replace")
        if field and not (text := _field(text, field)):
            raise self._missing(f"{words[0]} has no text at the JSON field {'.'.join(field)}")
        return self._checked(text)

    def _checked(self, text: str) -> str:
        kind, words, _, _ = self.credential.source
        if not (text := text.strip()):
            if kind == "registry":
                raise self._missing(f"{words[0]} did not give its log-in")
            raise self._missing(f"{words[0]} is {'not set' if kind == 'env' else 'empty'}")
        if not re.fullmatch(r"[ -~]{1,16384}", text):
            raise StockadeError(
                f"the value of {self.credential.name} cannot go in a header",
                where=self.credential.origin,
                hint="it must be one line of ASCII; for JSON, add field: NAME",
            )
        return text

    def _run(self, words: tuple[str, ...]) -> str:
        for path in (w for w in words if os.path.isabs(w) and self._untrusted.reaches(w)):
            raise StockadeError(
                f"{path} lies where a sandbox can write, or once could",
                where=self.credential.origin,
                hint="keep a credential's command elsewhere",
            )
        if not (program := self._untrusted.program(words[0])):
            raise self._missing(f"{words[0]} is not on PATH, outside what sandboxes can write")
        return self._output(words, program, words[0])

    def _output(
        self, words: tuple[str, ...], program: str, name: str, *, asked: bytes | None = None
    ) -> str:
        """One that is `asked` on its input has no terminal to ask on, and no voice."""
        import subprocess

        try:
            done = subprocess.run(
                words,
                executable=program,
                cwd="/",  # in the workspace it could load the agent's files
                env={**os.environ, "PATH": self._untrusted.search_path() or os.defpath},
                input=asked,
                stdin=None if asked else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if asked else None,
                start_new_session=bool(asked),
                timeout=_COMMAND_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            raise self._missing(f"{name} did not start, or did not finish", failed=True) from None
        if done.returncode:
            raise self._missing(f"{name} exited with {done.returncode}", failed=True)
        return done.stdout.decode(errors="replace")


class Secrets(NamedTuple):
    """All that only a gateway that inspects may know, and where it may keep things."""

    authority: "Authority"
    credentials: list[Secret]
    private: dict[bytes, str]  # fingerprints of the private files, each with its file's path
    folder: str  # the run's, for bodies that wait and pushes that are held


def _field(text: str, keys: tuple[str, ...]) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        value = json.loads(text)
        for key in keys:
            value = value[int(key) if isinstance(value, list) else key]
        if isinstance(value, str):
            return value
    return ""
