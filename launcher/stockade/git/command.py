"""Runs git, and reads and writes its config format. Git runs nothing that a config names."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property

from stockade.errors import StockadeError

Entry = tuple[str, str | None]

INCLUDE = re.compile(r"include\.path|includeif\..*\.path")
# For the few commands that do read a repository's config: no hooks, no monitor, no lazy fetch.
# A sandbox may also have written the cache of commits.
_INERT = (
    *("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "core.commitGraph=false"),
)
_ISOLATED = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
# An allowlist, since every release of git and of its add-ons brings new keys that name a program.
_HARMLESS_KEY = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
    r"|safecrlf|eol|precomposeunicode|quotepath|sparsecheckout(cone)?|untrackedcache)"
    r"|remote\..*\.(url|pushurl|fetch|push|tagopt|mirror|promisor|partialclonefilter)"
    r"|branch\..*\.(remote|pushremote|merge|rebase|description)|submodule\.(active|.*\.(url|active"
    r"|branch))|user\.(name|email)|(advice|color|index)\..*|lfs\.repositoryformatversion"
    r"|init\.defaultbranch|(commit|tag)\.gpgsign|pull\.(rebase|ff)|push\.default|gc\.auto"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone)"
)
# `ext::` and an unknown scheme name a program, and a dash starts an option.
_HARMFUL_VALUE = r"-|[\w+.-]+::|(?!(https?|ssh|git|file)://)[\w+.-]+://|.*refs/replace"
# The settings whose value is a command line, or a file that one is read from.
_COMMAND_KEY = re.compile(
    r"(alias|pager)\..*|.*\.(fsmonitor|clean|smudge|process|textconv|external|driver|difffilter"
    r"|\w*(command|cmd|editor|pager|program|hook)|askpass|gitproxy|helper|tunnel|smtpserver"
    r"|(upload|receive)pack|update)|(\w*tool|browser|man|lfs\.customtransfer)\..*\.path"
)
# Git cuts a key at a NUL in its heading, so what it lists as the last name can be any text.
_WELL_FORMED = r".*\.[a-z][a-z0-9-]*"
_SECRET_KEY = (
    r"^credential\.|\.(extraheader|cookiefile)$|(token|password|passwd|smtppass|secret|apikey)$"
)
# Over HTTP a lone user name is often the token. Elsewhere, as in ssh://git@host, it is a name.
_USER_INFO = r"(?i)(https?://)[^/\s]*@|(?<=://)[^/\s:@]*:[^/\s]*@"
_WORTH_READING = (
    rb"(?i)credential|extraheader|cookiefile|token|pass|secret|apikey|include|path|attributesfile"
    rb"|templatedir|alias|pager|fsmonitor|clean|smudge|process|textconv|external|driver|difffilter"
    rb"|command|cmd|editor|program|hook|gitproxy|helper|tunnel|smtpserver|(upload|receive)pack"
    rb"|update\s*="
    rb"|https?://[^/\s]*@|://[^/\s:@]*:[^/\s]*@|\\\r?\n"
)


class GitError(StockadeError):
    """Git could not answer. `said` has its own words, and `status` is None if it never exited."""

    def __init__(self, message: str, *, said: str = "", status: int | None = None) -> None:
        super().__init__(f"{message}: {said}" if said else message)
        self.said = said
        self.status = status

    @property
    def fatal(self) -> bool:
        """Did git itself give up on its input, and not the machine on git?"""
        machine = re.search(r"(?i)out of memory|no space|input/output|cannot allocate", self.said)
        return self.status == 128 and "fatal: " in self.said and not machine


class InvalidConfig(GitError):
    """Git rejects a config file at this line."""

    def __init__(self, line: int) -> None:
        super().__init__(f"git cannot read line {line} of a config")
        self.line = line


class Git:
    def __init__(self, find: Callable[[str], str | None]) -> None:
        self._find = find

    @cached_property
    def _program(self) -> str | None:
        return self._find("git")

    @property
    def installed(self) -> bool:
        return self._program is not None

    def run(
        self,
        *arguments: str,
        data: bytes = b"",
        folder: str = "/",
        env: dict[str, str] | None = None,
        seconds: float = 10,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """Git's output. Any exit status but those in `ok` is a GitError."""
        import subprocess

        name = f"git {arguments[0]}"
        if self._program is None:
            raise GitError(f"{name} is needed, and git is not on PATH outside what sandboxes write")
        try:
            done = subprocess.run(
                [self._program, *_INERT, *arguments],
                input=data,
                cwd=folder,
                env=_ISOLATED | (env or {}),
                capture_output=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"{name} did not finish in {seconds:g}s, in {folder}") from None
        except OSError as error:
            raise GitError(f"{name} did not start", said=str(error)) from None
        if done.returncode not in ok:
            said = " ".join(done.stderr.decode(errors="replace").split())[:1000]
            said = said or f"status {done.returncode}"
            raise GitError(f"{name} failed", said=said, status=done.returncode)
        return done.stdout

    def entries(self, config: bytes) -> list[Entry]:
        """One file's settings, without those of the files it includes."""
        try:
            output = self.run("config", "-z", "--no-includes", "--file", "-", "--list", data=config)
        except GitError as error:
            line = re.search(r"bad config line (\d+)", error.said)
            raise InvalidConfig(int(line[1])) if line else error from None
        pairs = (entry.partition("\n") for entry in os.fsdecode(output).split("\0")[:-1])
        return [(key, value if newline else None) for key, newline, value in pairs]


def worth_reading(config: bytes) -> bool:
    """False for most repositories, which spares their starts a call of git."""
    return re.search(_WORTH_READING, config) is not None


def without_credentials(entries: Iterable[Entry]) -> list[Entry]:
    return [
        (re.sub(_USER_INFO, r"\1", key), value and re.sub(_USER_INFO, r"\1", value))
        for key, value in entries
        if not re.search(_SECRET_KEY, key)
    ]


def commands(entries: Iterable[Entry]) -> list[tuple[str, str]]:
    """The entries that name a program, each without the credentials that its key may hold."""
    return [
        (re.sub(_USER_INFO, r"\1", key), value)
        for key, value in entries
        if value and _COMMAND_KEY.fullmatch(key)
    ]


def harmless(entries: Iterable[Entry]) -> list[Entry]:
    """The entries that cannot make git run a program, or write outside the repository."""
    return [
        (key, value)
        for key, value in entries
        if re.fullmatch(_WELL_FORMED, key)
        and re.fullmatch(_HARMLESS_KEY, key)
        and not re.match(_HARMFUL_VALUE, value or "")
        and not (key.startswith("extensions.") and ":" in (value or ""))
    ]


def render(entries: Iterable[Entry]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in entries:
        if not re.fullmatch(_WELL_FORMED, key):
            continue  # written out, it could begin a section of its own
        heading, _, name = key.rpartition(".")
        section, dot, subsection = heading.partition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {quoted(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))
