"""Asks the host's git how the user has set it up. These questions make it run nothing."""

import os

from stockade.fs.paths import xdg_folder
from stockade.git.command import Git
from stockade.git.repos import Repo
from stockade.typed import NamedTuple

_SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|eol|filemode)|merge\.conflictstyle)$"
_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "TZ")
# A tree of the changed files alone would make whole folders seem renamed.
PARTIAL_TREES = {"GIT_CONFIG_PARAMETERS": "'merge.directoryRenames=false'"}


def _ask(git: Git, folder: str, *options: str) -> list[str]:
    env = {"GIT_CONFIG_NOSYSTEM": "0"} | {
        name: value
        for name, value in os.environ.items()
        if name in ("HOME", "XDG_CONFIG_HOME") or name.startswith("GIT_CONFIG_")
    }
    said = git.run("config", "-z", *options, folder=folder, env=env, ok=(0, 1))
    return os.fsdecode(said).split("\0")[:-1]


class Preference(NamedTuple):
    """A setting, and where it is from."""

    scope: str
    file: str  # empty for one of git's variables
    key: str
    value: str


def with_origins(git: Git, folder: str, keys: str) -> list[Preference]:
    """Those that apply there and match the expression, the weakest first."""
    words = iter(_ask(git, folder, "--show-scope", "--show-origin", "--get-regexp", keys))
    found = []
    for scope, origin, entry in zip(words, words, words, strict=True):
        file = os.path.join(folder, origin[5:]) if origin.startswith("file:") else ""
        found.append(Preference(scope, file, *entry.partition("\n")[::2]))
    return found


def excludes_file(git: Git, folder: str) -> str:
    """The user's own ignore list, for the repository there. It may not exist."""
    if named := _ask(git, folder, "--path", "--get", "core.excludesfile"):
        return os.path.join(folder, named[0])
    config = xdg_folder("XDG_CONFIG_HOME", ".config", os.path.expanduser("~"))
    return f"{os.path.dirname(config)}/git/ignore"


def for_commits(git: Git, repo: Repo | None) -> dict[str, str]:
    """Variables that give Stockade's git the user's name, line endings and style of markers."""
    found = _ask(git, repo.gitdir if repo else "/", "--get-regexp", _SETTINGS)
    settings = {"user.name": "Stockade", "user.email": "stockade@localhost"}
    settings |= {key: value or "true" for key, _, value in (e.partition("\n") for e in found)}
    env = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(len(settings))}


def pager(git: Git) -> str:
    """The shell line that `git diff` would page with, or nothing.

    No repository is asked: a live sandbox can make one, whose config is unguarded until it ends.
    """
    keys = r"^(core\.pager|pager\.diff)$"
    found = _ask(git, "/", "--type=bool-or-str", "--get-regexp", keys) if git.installed else []
    settings = dict(entry.partition("\n")[::2] for entry in found)
    own = settings.get("pager.diff", "true")
    choices = (
        os.environ.get("GIT_PAGER"),
        settings.get("core.pager") if own == "true" else own,
        os.environ.get("PAGER"),
    )
    line = next((each for each in choices if each is not None), "less")
    return "" if own == "false" or line in ("cat", "false") else line
