"""Git's config format, and which of its settings hold credentials or name programs."""

import os
import re
from collections.abc import Iterable

from stockade import lazy
from stockade.git.command import Git, GitError

Entry = tuple[str, str | None]

INCLUDE = lazy.expression(r"include\.path|includeif\..*\.path")
# An allowlist, since every release of git and of its add-ons brings new keys that name a program.
_HARMLESS_KEY = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
    r"|safecrlf|eol|precomposeunicode|quotepath|sparsecheckout(cone)?|untrackedcache)"
    r"|remote\..*\.(url|pushurl|fetch|push|tagopt|mirror|promisor|partialclonefilter)"
    r"|branch\..*\.(remote|pushremote|merge|rebase|description)|submodule\.(active|.*\.(url|active"
    r"|branch))|user\.(name|email)|(advice|color|index)\..*|lfs\.repositoryformatversion"
    r"|lfs\..*\.(access|locksverify)|branch\..*\.(vscode|gh)-merge-base|(fetch|remote\..*)\.prune"
    r"|core\.(splitindex|sharedrepository)|receive\.denynonfastforwards|push\.autosetupremote"
    r"|init\.defaultbranch|(commit|tag)\.gpgsign|pull\.(rebase|ff)|push\.default|gc\.auto"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone)"
)
# `ext::` and an unknown scheme name a program, and a dash starts an option.
_HARMFUL_VALUE = r"-|[\w+.-]+::|(?!(https?|ssh|git|file)://)[\w+.-]+://|.*refs/replace"
# The settings whose value is a command line, or a file that one is read from.
_COMMAND_KEY = lazy.expression(
    r"(alias|pager)\..*|.*\.(fsmonitor|clean|smudge|process|textconv|external|driver|difffilter"
    r"|\w*(command|cmd|editor|pager|program|hook)|askpass|gitproxy|helper|tunnel|smtpserver"
    r"|(upload|receive)pack|update)|(\w*tool|browser|man|lfs\.customtransfer)\..*\.path"
)
# Git cuts a key at a NUL in its heading, so what it lists as the last name can be any text.
_WELL_FORMED = r".*\.[a-z][a-z0-9-]*"
_SECRET_KEY = (
    r"^credential\.|\.(extraheader|cookiefile)$"
    r"|(token|password|passwd|smtppass|secret|(api|secret|access|private)-?key)$"
)
# Over HTTP a lone user name is often the token. Elsewhere, as in ssh://git@host, it is a name.
_USER_INFO = r"(?i)(https?://)[^/\s]*@|(?<=://)[^/\s:@]*:[^/\s]*@"
# As an alias that calls a forge's API may have it.
_SECRET_TEXT = (
    r"(?i)\b(gh[pousr]_|github_pat_|glpat-)\w{8}"
    r"|(\bbearer |authorization: *(basic|token) |(token|password|secret)[=:] ?)['\"]?[\w+/.-]{8}"
)
_WORTH_READING = (
    rb"(?i)credential|extraheader|cookiefile|token|pass|secret|key|include|path|attributesfile|sign"
    rb"|templatedir|alias|pager|fsmonitor|clean|smudge|process|textconv|external|driver|difffilter"
    rb"|command|cmd|editor|program|hook|gitproxy|helper|tunnel|smtpserver|(upload|receive)pack"
    rb"|update\s*="
    rb"|https?://[^/\s]*@|://[^/\s:@]*:[^/\s]*@|\\\r?\n"
)


class InvalidConfig(GitError):
    """Git rejects a config file at this line."""

    def __init__(self, line: int) -> None:
        super().__init__(f"git cannot read line {line} of a config")
        self.line = line


def parse(git: Git, config: bytes) -> list[Entry]:
    """One file's settings, without those of the files it includes."""
    try:
        output = git.run("config", "-z", "--no-includes", "--file", "-", "--list", data=config)
    except GitError as error:
        line = re.search(r"bad config line (\d+)", error.said)
        raise InvalidConfig(int(line[1])) if line else error from None
    pairs = (entry.partition("\n") for entry in os.fsdecode(output).split("\0")[:-1])
    return [(key, value if newline else None) for key, newline, value in pairs]


def worth_reading(config: bytes) -> bool:
    """False for most repositories, which spares their starts a call of git."""
    return re.search(_WORTH_READING, config) is not None


def reads_worktree_config(config: bytes) -> bool:
    """Might a repository with this config have git read its `config.worktree` files?"""
    return b"worktreeconfig" in config.lower()


def well_formed(entries: Iterable[Entry]) -> list[Entry]:
    """Written out, any other key could begin a section of its own."""
    return [(key, value) for key, value in entries if re.fullmatch(_WELL_FORMED, key)]


def without_credentials(entries: Iterable[Entry]) -> list[Entry]:
    return [
        (re.sub(_USER_INFO, r"\1", key), value and re.sub(_USER_INFO, r"\1", value))
        for key, value in entries
        if not re.search(_SECRET_KEY, key)
    ]


def secret_keys(entries: Iterable[Entry]) -> list[str]:
    return [re.sub(_USER_INFO, r"\1", key) for key, _ in entries if re.search(_SECRET_KEY, key)]


def spells_a_credential(value: str) -> bool:
    return len(value) > 12 and re.search(_SECRET_TEXT, value) is not None


def program(key: str, value: str | None) -> str | None:
    """The first word of the command line that a setting holds, if it holds one."""
    if not value or not _COMMAND_KEY.fullmatch(key):
        return None
    if key.startswith("alias.") and not value.startswith("!"):
        return None
    word = re.match(r"""!?\s*(?:\w+=\S*\s+)*(?:"([^"]+)"|'([^']+)'|([^\s;|&]+))""", value)
    return word and (word[1] or word[2] or word[3])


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

    lines, last = [], None
    for key, value in well_formed(entries):
        heading, _, name = key.rpartition(".")
        section, dot, subsection = heading.partition(".")
        if heading != last:
            lines.append(f"[{section} {quoted(subsection)}]" if dot else f"[{section}]")
        last = heading
        lines.append(f"\t{name}" if value is None else f"\t{name} = {quoted(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))
