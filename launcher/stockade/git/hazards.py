"""Which files of a git directory would make a later git run a program or write outside the tree.

The threat model has the table that this follows. The same verdicts serve the sweep at the end of a
run and the changes that a review holds.
"""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress

from stockade import lazy
from stockade.fs import tree
from stockade.git import command, config, index, repos
from stockade.typed import NamedTuple

REDIRECTS = ("commondir", "config.worktree")
REPLACEMENTS = ("refs/replace/", "refs/notes/textconv/")
# Everyday git commands write none of these, so they can be read-only.
_SWITCHES = {
    "info/attributes": "chooses the filters that git runs",
    "info/grafts": "changes the history that git shows",
    "info/lefthook-remotes": "holds hooks",
    "objects/info/alternates": "makes git read another repository",
    "objects/info/http-alternates": "makes git read another repository",
    "remotes": "defines a remote",
    "branches": "defines a remote",
}
PROTECTED = (*REDIRECTS, "config", "hooks", "gitdir", *_SWITCHES)
_MAX_PATH, _MAX_STORES = 4096, 100
_STRATEGIES = (b"", b"ort", b"recursive", b"resolve", b"octopus", b"ours", b"subtree")
_APPLY_OPTION = (
    rb"'(--(whitespace|directory|exclude|include)=[^']*|--ignore-[a-z-]+|--reject|-[Cp]\d+)'"
)
# For the files of an unfinished rebase, cherry-pick or merge: the lines that are not acceptable.
_TO_DO = rb"\s*((x|exec)(\s|$)|(u|update-ref)\s+(?!\s|refs/heads/))"
_BAD_LINES = {
    "rebase-merge/git-rebase-todo": (_TO_DO, "its to-do list runs a command"),
    "sequencer/todo": (_TO_DO, "its to-do list runs a command"),
    "rebase-apply/apply-opt": (
        rb"(?!(\s*%s)*\s*$)" % _APPLY_OPTION,
        "its options could write outside the tree",
    ),
    "rebase-merge/update-refs": (rb"(?!refs/heads/|[0-9a-f]+$)", "it moves more than branches"),
    "rebase-merge/head-name": (rb"(?!refs/heads/|detached HEAD$)", "it moves more than branches"),
    "rebase-apply/head-name": (rb"(?!refs/heads/|detached HEAD$)", "it moves more than branches"),
}
UNFINISHED = (*_BAD_LINES, "rebase-merge/strategy", "sequencer/opts", "MERGE_RR")
_REF = lazy.expression(r"refs/.*|[A-Z_]*(HEAD|_REF)", re.DOTALL)
_SYMBOLIC_REF = lazy.expression(rb"ref:(?!\s*refs/(heads|remotes|notes(?!/textconv))/)")

_LFS_HOOK = (
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ "
    rb"""(?:echo >&2|printf >&2 "\\n%s\\n\\n") "(?:[\w ./'(),-]|\\n)*"; exit 2; \}\n"""
    rb'git lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n'
)
_TOP_LEVEL = lazy.expression(
    r"[A-Z_]+|config(\.worktree)?|commondir|gitdir|hooks|info|objects|refs|reftable|packed-refs|logs"
    r"|index|sharedindex\..*|shallow|remotes|branches|worktrees|modules|rebase-(merge|apply)"
    r"|sequencer|rr-cache|lfs|gc\..*|addp?-.*|description"
)


def belongs(gitdir: str, name: str) -> bool:
    """Any folder can be made a bare repository, and what else it holds is not git's."""
    return "/.git/" in f"{gitdir}/" or bool(_TOP_LEVEL.fullmatch(name.partition("/")[0]))


class Area(NamedTuple):
    """The files that a sandbox could write, seen without following a link."""

    mode: Callable[[str], int]  # 0 for what is absent, or outside
    read: Callable[[str], bytes]

    def target(self, folder: str, text: str) -> str | None:
        """The folder of the area that a path leads to with no link on the way."""
        if len(text) > _MAX_PATH:
            return None
        path = "/" if text.startswith("/") else folder
        for name in text.split("/"):
            if "\0" in name or (name == ".." and not stat.S_ISDIR(self.mode(path))):
                return None  # after a link, `..` could lead anywhere
            path = os.path.normpath(os.path.join(path, name))
        return path if stat.S_ISDIR(self.mode(path)) else None

    def pointer(self, file: str, prefix: str = "") -> str | None:
        text = os.fsdecode(self.read(file)) if stat.S_ISREG(self.mode(file)) else ""
        name = text.rstrip("\r\n").removeprefix(prefix)
        return (
            self.target(os.path.dirname(file), name) if text.startswith(prefix) and name else None
        )


class Danger(NamedTuple):
    """Why a file may not stay, and what can stand in its place."""

    why: str
    harmless: bytes | None = None


REPLACES = Danger("it makes git show other content than was committed")


def _unless_too_large(judge: Callable[..., Danger | None]) -> Callable[..., Danger | None]:
    """Git reads a file of any size, so one that cannot be judged whole may not stay."""

    def judged(*arguments: object) -> Danger | None:
        try:
            return judge(*arguments)
        except tree.TooLargeError as error:
            return Danger(f"it cannot be checked, as it is {error.strerror}")

    return judged


@_unless_too_large
def in_any(
    gitdir: str, name: str, area: Area, git: command.Git, before: bytes = b""
) -> Danger | None:
    """For a file that is new or changed. `before` is what it held when the run began."""
    path = f"{gitdir}/{name}"
    if not stat.S_ISREG(mode := area.mode(path)):
        odd = mode and not stat.S_ISDIR(mode) and not stat.S_ISSOCK(mode)
        return (
            Danger("a link or pipe in a git directory, which git would write through")
            if odd
            else None
        )
    if name in _BAD_LINES:
        expression, why = _BAD_LINES[name]
        lines, known = area.read(path).split(b"\n"), {b"", *before.split(b"\n")}
        kept = [line for line in lines if line in known or not re.match(expression, line)]
        if kept != lines:
            return Danger(f"an unfinished rebase or pick: {why}", b"\n".join(kept))
    elif name in ("rebase-merge/strategy", "sequencer/opts"):
        if area.read(path) != before and not _known_strategy(name, area.read(path), git):
            return Danger("an unfinished rebase or pick: its merge strategy names a program")
    elif name == "MERGE_RR":
        rows = area.read(path).split(b"\0")[:-1]
        if not all(index.safe_path(row.partition(b"\t")[2]) for row in rows):
            return Danger("an unfinished merge names a path outside the tree")
    elif _REF.fullmatch(name) and leads_astray(area.read(path)):
        usable = (before or b"ref: refs/heads/main\n") if name == "HEAD" else None
        if area.read(path) != before:
            return Danger("a symbolic ref that leads to no branch", usable)
    return None


def leads_astray(symbolic_ref: bytes) -> bool:
    """Would a commit through this ref write one that is no branch?"""
    return bool(_SYMBOLIC_REF.match(symbolic_ref))


def _known_strategy(name: str, content: bytes, git: command.Git) -> bool:
    if name != "sequencer/opts":
        return content.strip() in _STRATEGIES
    try:
        entries = config.parse(git, content)
    except config.InvalidConfig:
        return False
    return all(os.fsencode(v or "") in _STRATEGIES for k, v in entries if k == "options.strategy")


@_unless_too_large
def in_new(gitdir: str, name: str, area: Area, git: command.Git) -> Danger | None:
    """For any file of a git directory that a sandbox made, where nothing was read-only."""
    path = f"{gitdir}/{name}"
    if not stat.S_ISREG(area.mode(path)):
        return in_any(gitdir, name, area, git)
    if name.startswith("hooks/"):
        inert = name.endswith(".sample") or is_lfs_hook(name, area.read(path))
        return None if inert else Danger("a hook in a repository made inside")
    if name in ("config", "config.worktree"):
        return _config(gitdir, area.read(path), area, git)
    if name == "commondir" and not area.pointer(path):
        return Danger("it points git at a repository outside")
    if name == "gitdir" and not _worktree_points_back(gitdir, area):
        return Danger("it points git at a worktree outside")
    if name == "objects/info/alternates":  # as `git clone --shared` of the project leaves it
        lines = set(os.fsdecode(area.read(path)).split("\n")) - {""}
        if len(lines) <= _MAX_STORES and all(area.target(f"{gitdir}/objects", x) for x in lines):
            return None
    for switch, why in _SWITCHES.items():
        if f"{name}/".startswith(f"{switch}/"):
            return Danger(f"in a repository made inside, it {why}")
    return in_any(gitdir, name, area, git)


def is_lfs_hook(path: str, content: bytes) -> bool:
    """Git LFS writes these wherever its filter runs, on the host too. They run only Git LFS."""
    found = re.fullmatch(_LFS_HOOK, content)
    return found is not None and os.fsdecode(found[1]) == os.path.basename(path)


@_unless_too_large
def beyond_repair(gitdir: str, name: str, area: Area) -> Danger | None:
    """What a sweep has git mend in place. A review can only hold the file back."""
    path = f"{gitdir}/{name}"
    if name == "packed-refs":
        packed = area.read(path)
        return REPLACES if any(ref.encode() in packed for ref in REPLACEMENTS) else None
    if re.fullmatch(r"index|sharedindex\..*", name):
        readings = []
        for object_format in ("sha1", "sha256"):
            with suppress(ValueError):
                readings.append(index.parse(area.read(path), object_format))
        # In a split index, an entry that replaces another has no name.
        names = (
            e.name for r in readings for e in r.entries if e.name or b"link" not in r.extensions
        )
        safe = readings and all(map(index.safe_path, names))
        return None if safe else Danger("an index that could make git write outside the tree")
    return REPLACES if name.startswith(REPLACEMENTS) else None


def _worktree_points_back(gitdir: str, area: Area) -> bool:
    """By the host's files too: the user may add a worktree outside while the command runs."""
    marker = os.path.join(gitdir, os.fsdecode(area.read(f"{gitdir}/gitdir")).rstrip("\r\n"))
    if "\0" in marker or not marker.endswith("/.git"):
        return False
    if top := area.target("/", os.path.dirname(marker)):
        return area.pointer(f"{top}/.git", "gitdir: ") == gitdir
    back = repos.pointer(marker, "gitdir: ")
    return back is not None and os.path.realpath(back) == gitdir


@_unless_too_large
def marker(path: str, area: Area) -> Danger | None:
    """For a new `.git` that is no folder."""
    if area.pointer(path, "gitdir: "):
        return None
    with suppress(OSError):  # uv, for one, leaves an empty file there to stop git's search
        if stat.S_ISREG(area.mode(path)) and b"gitdir" not in area.read(path):
            return None
    repo = repos.at_top(os.path.dirname(path))
    if repo and not area.mode(repo.gitdir) and repos.is_linked_worktree(repo):
        return None
    return Danger("it points git at a repository outside")


def _config(gitdir: str, content: bytes, area: Area, git: command.Git) -> Danger | None:
    def own_tree(value: str | None) -> bool:
        """As a submodule's is. Any other folder is one that a checkout would overwrite."""
        top = area.target(gitdir, value or "/")
        return bool(top) and gitdir in (f"{top}/.git", area.pointer(f"{top}/.git", "gitdir: "))

    try:
        entries = config.parse(git, content)
    except config.InvalidConfig:
        return Danger("a repository made inside has a config that git cannot read", b"")
    harmless = set(config.harmless(entries))
    kept = [e for e in entries if e in harmless or (e[0] == "core.worktree" and own_tree(e[1]))]
    keys = sorted({key for key, _ in set(entries) - set(kept)})
    why = f"a config made inside sets {', '.join(keys[:5])}"
    return Danger(why, config.render(kept)) if keys else None
