"""Finds out what a waiting git is about to do and where, and gives it the answer."""

import os
import signal
import stat
from contextlib import suppress

from stockade.git.vetting.checks import CHECKS
from stockade.git.vetting.line import WITH_VALUE, Line
from stockade.git.vetting.repository import Repository

_NAMED = 5  # files in one message
_PATHSPECS = [f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")]


def _refusal(repo: Repository, command: str, line: Line) -> str:
    if line.has("-h --help") or not (names := sorted(CHECKS[command](repo, line))):
        return ""
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    what = f"{', '.join(names[:_NAMED])}{more} {'are' if names[1:] else 'is'}"
    advice = "run it outside the sandbox"
    if line.chosen is not None:
        quoted = (name.replace("'", r"'\''") for name in names[:_NAMED])
        more_paths = ["-- :/"] * (not line.chosen) + [f"':(top,exclude){n}'" for n in quoted]
        advice = f"to do the rest, add {' '.join(more_paths)}"
    return f"stockade: {what} protected, so git changed nothing; {advice}\n"


def _words(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _own_options(words: list[str], variables: dict[str, str], here: str) -> str:
    """Moves those before the command to the variables that mean the same. Returns the folder."""
    while words[0].startswith("-"):
        name, given, value = words.pop(0).partition("=")
        value = words.pop(0) if name in WITH_VALUE["git"].split() and not given else value
        here = os.path.realpath(os.path.join(here, value)) if name == "-C" else here
        variable = name.removeprefix("--git").strip("-").replace("-", "_").upper()
        variables[f"GIT_{variable}"] = value or "1"
    return here


def _top(here: str, variables: dict[str, str], gitdirs: dict[str, str]) -> str:
    """Nothing unless git works on a repository from the run's start, as that is laid out."""
    top = here
    while top != "/" and not os.path.lexists(f"{top}/.git"):
        top = os.path.dirname(top)
    if top not in gitdirs or os.statvfs(top).f_flag & os.ST_RDONLY:
        return ""
    for name, usual in (
        ("GIT_DIR", (gitdirs[top], f"{top}/.git")),
        ("GIT_WORK_TREE", (top,)),
        ("GIT_INDEX_FILE", (f"{gitdirs[top]}/index",)),
    ):
        if name in variables and os.path.realpath(os.path.join(here, variables[name])) not in usual:
            return ""
    return top


def examine(
    errors: int,
    lent: bool,
    pid: int,
    seconds: int,
    waiting: str,
    environment: dict[str, str],
    gitdirs: dict[str, str],
) -> None:
    """`errors` is git's own standard error, if it could be `lent`.

    `waiting` is the config at which git waits, for a little longer than those seconds.
    """
    signal.alarm(seconds)
    process = f"/proc/{pid}"
    variables = dict(pair.partition("=")[::2] for pair in _words(f"{process}/environ"))
    if variables.get("GIT_CONFIG_SYSTEM") != waiting or "GIT_CONFIG_NOSYSTEM" in variables:
        return  # it has not waited, and so may have begun
    words = _words(f"{process}/cmdline")[1:]
    here = _own_options(words, variables, os.readlink(f"{process}/cwd"))
    if not (top := _top(here, variables, gitdirs)):
        return
    environment |= {name: variables[name] for name in _PATHSPECS if name in variables}
    repo = Repository(top, here, environment | {"GIT_DIR": gitdirs[top], "GIT_WORK_TREE": top})
    if refusal := _refusal(repo, words[0], Line(words[0], words[1:], here)):
        with suppress(OSError):
            if lent:
                os.write(errors, os.fsencode(refusal))
            elif os.lstat(stream := f"{process}/fd/2").st_mode & stat.S_IWUSR:
                os.write(os.open(stream, os.O_WRONLY | os.O_APPEND), os.fsencode(refusal))
        for number in (signal.SIGTERM, signal.SIGKILL):  # the first may be ignored
            os.kill(pid, number)
