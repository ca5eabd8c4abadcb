"""The programs and the key with which the user's git signs and reaches SSH servers.

The gateway runs them outside for a sandbox, so nothing that a sandbox could write may name one.
A repository's own config may choose among the user's keys, and no more.
"""

import os
import re
import shlex

from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.git import preferences
from stockade.git.command import Git
from stockade.host.untrusted import Untrusted
from stockade.typed import NamedTuple

DEFAULT_KEY = "/run/stockade/signing-key"  # its name inside, where a command finds it outside
_KEYS = r"^(user\.(name|email|signingkey)|gpg\..*|core\.sshcommand)$"
_USUAL_SIGNERS = ("gpg", "gpg2", "ssh-keygen", "op-ssh-sign")
_ONLY_A_KEY = r"ssh( +-i *[\w~/.@+-]+| +-o *IdentitiesOnly=yes| +-F *(/dev/null|none))* *"
_MOVE = "set it in your global git config, where an includeIf can limit it to this folder"


class Signer(NamedTuple):
    """How the user's git signs. It names a key, and holds none."""

    format: str  # ssh or openpgp
    program: str
    key: str  # as git's settings spell it
    key_command: tuple[str, ...]  # finds the key, if they spell none
    search_path: str
    allowed_signers: str  # the file that verifies SSH signatures, if it may be shown


class SshClient(NamedTuple):
    """The start of a command line for OpenSSH, as the user's git would run it."""

    argv: tuple[str, ...]
    search_path: str


class GitPrograms:
    """Reads git's settings as they are in one folder."""

    def __init__(self, untrusted: Untrusted, folder: str, home: str, where: object) -> None:
        """`where` is the rule that asks for them."""
        self._untrusted, self._home, self._where = untrusted, home, where
        found = preferences.with_origins(Git(untrusted.program), folder, _KEYS)
        self._settings = {each.key.replace("gpg.openpgp.", "gpg."): each for each in found}

    def _error(self, message: str, hint: str) -> StockadeError:
        return StockadeError(message, where=self._where, hint=hint)

    def _writable(self, path: str) -> bool:
        found = resolve(path)
        return bool(self._untrusted.planted(found)) or self._untrusted.holds(found.path)

    def _refuse_writable(self, *paths: str) -> None:
        for path in filter(self._writable, filter(os.path.isabs, paths)):
            message = f"{path} lies where a sandbox can write, or once could"
            raise self._error(message, "move it, or check it and run: stockade clean --forget DIR")

    def _value(self, key: str, in_a_repository: str = "(?!)") -> str:
        """The expression is for the values that a repository's own config may give."""
        if not (found := self._settings.get(key)):
            return ""
        own = found.scope in ("local", "worktree")
        if self._is_the_users(found) or (own and re.fullmatch(in_a_repository, found.value)):
            return found.value
        source = "the repository's config" if own else found.file
        hint = _MOVE if own else "a sandbox could have written that file"
        raise self._error(f"{key} would be used outside, and comes from {source}", hint)

    def _is_the_users(self, found: preferences.Preference) -> bool:
        outer = found.scope not in ("local", "worktree")
        return outer and not (found.file and self._writable(found.file))

    def _words(self, line: str) -> list[str]:
        try:
            words = [os.path.expanduser(os.path.expandvars(word)) for word in shlex.split(line)]
        except ValueError:
            raise self._error(f"a quote is left open in git's setting {line}", "close it") from None
        self._refuse_writable(*(re.sub(r"^(-\w|[\w-]+=)(?=/)", "", word) for word in words))
        return words

    def _program(self, name: str) -> str:
        name = os.path.expanduser(name)
        self._refuse_writable(name)
        if not (found := self._untrusted.as_named(name)):
            message = f"{name} was not found, outside what sandboxes can write"
            raise self._error(message, "install it, or put it on PATH")
        return found

    def ssh(self) -> SshClient:
        # ssh goes by the account's home, and its config can name programs.
        for home in {self._home, _account_home() or self._home}:
            self._refuse_writable(f"{home}/.ssh/config", f"{home}/.ssh/known_hosts")
        line = os.environ.get("GIT_SSH_COMMAND") or self._value("core.sshcommand", _ONLY_A_KEY)
        if self._words(line):
            argv = ("/bin/sh", "-c", f'{line} "$@"', "ssh")
            return SshClient(argv, self._untrusted.search_path())
        program = self._program(os.environ.get("GIT_SSH") or "ssh")
        return SshClient((program,), self._untrusted.search_path())

    def signer(self) -> Signer:
        kind = self._value("gpg.format", ".*") or "openpgp"
        key, command, allowed = self._value("user.signingkey", ".*"), [], ""
        usual = rf"(/.*/)?({'|'.join(_USUAL_SIGNERS)})"
        if kind == "openpgp":
            program = self._value("gpg.program", usual) or "gpg"
            folder = os.path.abspath(os.environ.get("GNUPGHOME") or f"{self._home}/.gnupg")
            self._refuse_writable(f"{folder}/gpg.conf", f"{folder}/gpg-agent.conf")
            key = key or self._committer()
        elif kind == "ssh":
            program = self._value("gpg.ssh.program", usual) or "ssh-keygen"
            if not key and (command := self._words(self._value("gpg.ssh.defaultkeycommand"))):
                command[0], key = self._program(command[0]), DEFAULT_KEY
            elif not key.startswith(("key::", "ssh-")):
                self._check_key_file(key)
            allowed = self._allowed_signers()
        else:
            raise self._error(
                f"signing in the format {kind} is not supported", "use ssh or openpgp"
            )
        path = self._untrusted.search_path()
        return Signer(kind, self._program(program), key, tuple(command), path, allowed)

    def _no_key(self, message: str) -> StockadeError:
        return self._error(message, "name yours with: git config --global user.signingkey KEY")

    def _check_key_file(self, key: str) -> None:
        if not key:
            raise self._no_key("signing needs a key, and git's settings name none")
        if not os.path.isabs(path := os.path.expanduser(key)) or not os.path.isfile(path):
            raise self._no_key(f"git's signing key {key[:200]} is not a file's whole path")
        self._refuse_writable(path)

    def _committer(self) -> str:
        """Git's name for the key if it has no other."""
        name, email = (
            os.environ.get(f"GIT_COMMITTER_{part.upper()}") or self._value(f"user.{part}", ".*")
            for part in ("name", "email")
        )
        if not email:
            raise self._no_key("signing needs a key, and git's settings name none")
        return f"{name} <{email}>".strip()

    def _allowed_signers(self) -> str:
        found = self._settings.get("gpg.ssh.allowedsignersfile")
        path = os.path.expanduser(found.value) if found else ""
        chosen = found and self._is_the_users(found)
        return path if chosen and os.path.isabs(path) and not self._writable(path) else ""


def _account_home() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return ""
