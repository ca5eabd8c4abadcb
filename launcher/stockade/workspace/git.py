"""Asks git about its configuration. No command used here runs anything that a config names."""

import os
import re
from collections.abc import Callable, Iterable

from stockade.errors import StockadeError

Entry = tuple[str, str | None]

_TIME_LIMIT = 10
_SECRET_KEY = re.compile(
    r"^credential\.|\.(extraheader|cookiefile)$|(token|password|passwd|smtppass|secret|apikey)$"
)
# Over HTTP a lone user name is often the token. Elsewhere, as in ssh://git@host, it is a name.
_USER_INFO = re.compile(r"(?i)(https?://)[^/\s]*@|(?<=://)[^/\s:@]*:[^/\s]*@")
_WORTH_READING = re.compile(
    rb"(?i)credential|extraheader|cookiefile|token|pass|secret|apikey|include|hookspath"
    rb"|https?://[^/\s]*@|://[^/\s:@]*:[^/\s]*@|\\\r?\n"
)


class Git:
    def __init__(self, find: Callable[[], str | None]) -> None:
        self._find = find

    @property
    def installed(self) -> bool:
        return self._find() is not None

    def ask(
        self,
        *arguments: str,
        data: bytes = b"",
        folder: str = "/",
        env: dict[str, str] | None = None,
    ) -> bytes | None:
        """Git's output, or None if it failed or is not installed."""
        import subprocess

        program = self._find()
        if program is None:
            return None
        try:
            done = subprocess.run(
                [program, *arguments],
                input=data,
                cwd=folder,
                env={"GIT_CONFIG_NOSYSTEM": "1", **(env or {})},
                capture_output=True,
                timeout=_TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise StockadeError(
                f"git {arguments[0]} did not finish in {folder}",
                hint="check that the repository's config includes only regular files",
            ) from None
        return done.stdout if done.returncode == 0 else None

    def entries(self, config: bytes) -> list[Entry] | None:
        """One file's settings, without those of the files it includes. None if it is invalid."""
        output = self.ask("config", "-z", "--no-includes", "--file", "-", "--list", data=config)
        if output is None:
            return None
        pairs = (entry.partition("\n") for entry in os.fsdecode(output).split("\0")[:-1])
        return [(key, value if newline else None) for key, newline, value in pairs]


def worth_reading(config: bytes) -> bool:
    """False for most repositories, which spares their starts a call of git."""
    return _WORTH_READING.search(config) is not None


def without_credentials(entries: Iterable[Entry]) -> list[Entry]:
    return [
        (_USER_INFO.sub(r"\1", key), value and _USER_INFO.sub(r"\1", value))
        for key, value in entries
        if not _SECRET_KEY.search(key)
    ]


def render(entries: Iterable[Entry]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in entries:
        heading, _, name = key.rpartition(".")
        section, dot, subsection = heading.partition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {quoted(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))
