"""Git's layout on disk: repositories, the pointer files between their parts, and their refs."""

import errno
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from stockade.files import read_regular, read_start
from stockade.paths import within
from stockade.workspace.git import Git

MAX_FILE = 64 * 1024 * 1024
SYMBOLIC = "ref: "
_OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_NO_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES),
    *(errno.EISDIR, errno.EINVAL, errno.ENXIO),
)

Refs = dict[str, str]  # HEAD's value is an object id, or `ref: ` and a name


class Repo(NamedTuple):
    gitdir: str  # HEAD and the index
    common: str  # objects, refs, config and hooks; another folder for a linked worktree
    top: str | None  # the working tree


def contents(path: str, first: int = 0) -> bytes:
    """All of it, or its first bytes. Empty where git too would find no file that it may read."""
    try:
        return read_start(path, first) if first else read_regular(path, MAX_FILE)
    except OSError as error:
        if error.errno in _NO_FILE:
            return b""
        raise


def pointer(file: str, prefix: str = "") -> str | None:
    """Where a pointer file leads, with its links unresolved."""
    text = os.fsdecode(contents(file, 8192)).rstrip("\r\n")
    if not text.removeprefix(prefix) or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.join(os.path.dirname(file), text.removeprefix(prefix))


def is_gitdir(folder: str, exists: Callable[[str], object] = os.path.lexists) -> bool:
    pairs = (("objects", "refs"), ("HEAD", "commondir"))
    found = any(all(exists(f"{folder}/{name}") for name in pair) for pair in pairs)
    return found or folder.endswith("/.git")


def at_gitdir(gitdir: str, top: str | None = None) -> Repo:
    common = pointer(f"{gitdir}/commondir") or gitdir
    return Repo(os.path.realpath(gitdir), os.path.realpath(common), top)


def at_top(top: str) -> Repo | None:
    """The repository that git would use there. It grants nothing until `vouched_for`."""
    marker = os.path.join(top, ".git")
    gitdir = marker if os.path.isdir(marker) else pointer(marker, "gitdir: ")
    return at_gitdir(gitdir, top) if gitdir else None


def from_marker(path: str) -> Repo | None:
    """The repository that a path named `.git` or `HEAD` belongs to, if any."""
    folder, name = os.path.split(path)
    if name == ".git":
        return at_top(folder)
    return at_gitdir(folder) if is_gitdir(folder) else None


def is_linked_worktree(repo: Repo) -> bool:
    back = pointer(f"{repo.gitdir}/gitdir")
    return (
        os.path.dirname(repo.gitdir) == f"{repo.common}/worktrees"
        and back is not None
        and os.path.realpath(os.path.dirname(back)) == repo.top
        and not within(repo.gitdir, repo.top)
    )


def vouched_for(repo: Repo, git: Git) -> bool:
    """Does the metadata outside the working tree point back at it? A planted pointer's does not."""
    if repo.gitdir != repo.common:
        return is_linked_worktree(repo)
    named = dict(git.entries(contents(f"{repo.gitdir}/config")) or ()).get("core.worktree")
    return bool(named) and os.path.realpath(os.path.join(repo.gitdir, named or "")) == repo.top


def object_format(repo: Repo) -> str:
    setting = rb"(?im)^[ \t]*+objectformat[ \t]*=[ \t]*sha256"
    sha256 = re.search(setting, contents(f"{repo.common}/config"))
    return "sha256" if sha256 else "sha1"


def read_refs(repo: Repo, git: Git) -> Refs:
    """From the files themselves where possible, which spares each start a call of git."""
    packed = contents(f"{repo.common}/packed-refs", MAX_FILE)
    if os.path.isdir(f"{repo.common}/reftable") or len(packed) == MAX_FILE:
        env = {"GIT_DIR": repo.gitdir}
        listed = git.ask("for-each-ref", "--format=%(objectname) %(refname)%(symref)", env=env)
        branch = git.ask("symbolic-ref", "HEAD", env=env)
        head = SYMBOLIC.encode() + branch if branch else git.ask("rev-parse", "HEAD", env=env)
        loose = {}
    else:
        listed, head = packed, contents(f"{repo.gitdir}/HEAD", 4096)
        loose = {
            f"{folder}/{name}".removeprefix(f"{repo.common}/"): f"{folder}/{name}"
            for folder, _, names in os.walk(f"{repo.common}/refs")
            for name in names
            if not name.endswith(".lock")
        }
    rows = (line.partition(" ") for line in os.fsdecode(listed or b"").splitlines())
    refs = {name: value for value, _, name in rows if name.startswith("refs/")}
    refs |= {name: os.fsdecode(contents(path, 200)).strip() for name, path in loose.items()}
    refs = {name: value for name, value in refs.items() if _OBJECT_ID.fullmatch(value)}
    value = os.fsdecode((head or b"")[:4096]).strip()
    if _OBJECT_ID.fullmatch(value) or value.startswith(f"{SYMBOLIC}refs/"):
        refs["HEAD"] = value
    return refs


def head_commit(refs: Refs) -> str | None:
    head = refs.get("HEAD", SYMBOLIC)
    return refs.get(head.removeprefix(SYMBOLIC)) if head.startswith(SYMBOLIC) else head


def tips(refs: Refs) -> set[str]:
    return {value for value in refs.values() if not value.startswith(SYMBOLIC)}
