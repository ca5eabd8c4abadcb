"""Git's layout on disk: repositories, the pointer files between their parts, and their refs."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator

from stockade import lazy
from stockade.fs.files import read_regular, read_start
from stockade.fs.paths import lineage, within
from stockade.git import config
from stockade.git.command import Git
from stockade.state.baseline import Refs as Refs
from stockade.state.baseline import Repo as Repo

MAX_FILE = 64 * 1024 * 1024
MAX_INDEX = 1024**3
_MAX_ALTERNATES = 100
SYMBOLIC = "ref: "
_OBJECT_ID = lazy.expression(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
NO_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EISDIR, errno.EINVAL, errno.ENXIO),
)


def _nothing_for_git(path: str, error: OSError) -> bool:
    """Another user's closed file is as good as absent. The user's own can be opened again."""
    if error.errno != errno.EACCES:
        return error.errno in NO_FILE
    for step in lineage(os.path.realpath(path)):
        try:
            return os.stat(step).st_uid != os.getuid()
        except PermissionError:
            continue
    return False


def contents(path: str, first: int = 0, *, limit: int = MAX_FILE) -> bytes:
    """All of it, or its first bytes. Empty where git too would find no file."""
    try:
        return read_start(path, first) if first else read_regular(path, limit)
    except BlockingIOError:
        if os.stat(path).st_size:
            raise
        return b""  # such as the leased files at which git waits in a Stockade around this one
    except OSError as error:
        if _nothing_for_git(path, error):
            return b""
        raise


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError as error:
        if _nothing_for_git(folder, error):
            return []
        raise


def files_below(top: str) -> Iterator[str]:
    """Not by os.walk, which passes over a folder that it fails to list, and recurses."""
    pending = [top]
    while pending:
        try:
            with os.scandir(folder := pending.pop()) as listing:
                entries = list(listing)
        except OSError as error:
            if _nothing_for_git(folder, error):
                continue
            raise
        pending += (each.path for each in entries if each.is_dir(follow_symlinks=False))
        yield from (each.path for each in entries if not each.is_dir(follow_symlinks=False))


def is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as error:
        if _nothing_for_git(path, error):
            return False
        raise


def exists(path: str) -> bool:
    try:
        return bool(os.lstat(path))
    except OSError as error:
        if _nothing_for_git(path, error):
            return False
        raise


def pointer(file: str, prefix: str = "") -> str | None:
    """Where a pointer file leads, with its links unresolved."""
    text = os.fsdecode(contents(file, 8192)).rstrip("\r\n")
    if not text.removeprefix(prefix) or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.join(os.path.dirname(file), text.removeprefix(prefix))


def is_gitdir(folder: str, exists: Callable[[str], object] = exists) -> bool:
    pairs = (("objects", "refs"), ("HEAD", "commondir"))
    found = any(all(exists(f"{folder}/{name}") for name in pair) for pair in pairs)
    return found or folder.endswith("/.git")


def at_gitdir(gitdir: str, top: str | None = None) -> Repo:
    common = pointer(f"{gitdir}/commondir") or gitdir
    return Repo(os.path.realpath(gitdir), os.path.realpath(common), top)


def at_top(top: str) -> Repo | None:
    """The repository that git would use there. It grants nothing until `vouched_for`."""
    marker = os.path.join(top, ".git")
    gitdir = marker if is_folder(marker) else pointer(marker, "gitdir: ")
    return at_gitdir(gitdir, top) if gitdir else None


def from_marker(path: str) -> Repo | None:
    """The repository that a path named `.git` or `HEAD` belongs to, if any."""
    folder, name = os.path.split(path)
    if name == ".git":
        return at_top(folder)
    return at_gitdir(folder) if is_gitdir(folder) else None


def worktree_marker(repo: Repo) -> str | None:
    """The `.git` that a linked worktree's git directory points back at."""
    return pointer(f"{repo.gitdir}/gitdir")


def is_linked_worktree(repo: Repo) -> bool:
    back = worktree_marker(repo)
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
    return named_worktree(repo, git) == repo.top


def named_worktree(repo: Repo, git: Git) -> str | None:
    """Its `core.worktree`, which a sparse checkout moves to `config.worktree`."""
    text = b"\n".join(contents(f"{repo.gitdir}/{name}") for name in ("config", "config.worktree"))
    if not re.search(rb"(?i)worktree\s*=", text):
        return None
    named = dict(config.parse(git, text)).get("core.worktree")
    return os.path.realpath(os.path.join(repo.gitdir, named)) if named else None


def alternates(repo: Repo) -> list[str]:
    """The folders from which it borrows objects, and those from which they do."""
    stores = [f"{repo.common}/objects"]
    for store in stores:
        for line in os.fsdecode(contents(f"{store}/info/alternates", 65536)).split("\n"):
            if line and line[0] != "#" and "\0" not in line and len(stores) < _MAX_ALTERNATES:
                found = os.path.realpath(os.path.join(store, line))
                stores += [found] * (found not in stores)
    return stores[1:]


def object_format(repo: Repo) -> str:
    setting = rb"(?im)^[ \t]*+objectformat[ \t]*=[ \t]*sha256"
    sha256 = re.search(setting, contents(f"{repo.common}/config"))
    return "sha256" if sha256 else "sha1"


def index_path(repo: Repo) -> str:
    return f"{repo.gitdir}/index"


def stash_log(repo: Repo) -> str:
    return f"{repo.common}/logs/refs/stash"


def ref_paths(repo: Repo) -> set[str]:
    """The files and folders over which its refs are spread."""
    names = ("HEAD", "packed-refs", "refs", "reftable")
    return {stash_log(repo), *(f"{folder}/{name}" for folder in repo[:2] for name in names)}


def read_refs(repo: Repo, git: Git) -> Refs:
    """From the files themselves where possible, which spares each start a call of git."""
    packed = contents(f"{repo.common}/packed-refs", MAX_FILE)
    if is_folder(f"{repo.common}/reftable") or len(packed) == MAX_FILE:
        env = {"GIT_DIR": repo.gitdir}
        listed = git.run("for-each-ref", "--format=%(objectname) %(refname)%(symref)", env=env)
        branch = git.run("symbolic-ref", "-q", "HEAD", env=env, ok=(0, 1))
        head = SYMBOLIC.encode() + branch if branch else git.run("rev-parse", "HEAD", env=env)
        loose = {}
    else:
        listed, head = packed, contents(f"{repo.gitdir}/HEAD", 4096)
        loose = {
            path.removeprefix(f"{repo.common}/"): path
            for path in files_below(f"{repo.common}/refs")
            if not path.endswith(".lock")
        }
    rows = (line.partition(" ") for line in os.fsdecode(listed).splitlines())
    refs = {name: value for value, _, name in rows if name.startswith("refs/")}
    refs |= {name: os.fsdecode(contents(path, 200)).strip() for name, path in loose.items()}
    refs = {name: value for name, value in refs.items() if _OBJECT_ID.fullmatch(value)}
    value = os.fsdecode(head[:4096]).strip()
    if _OBJECT_ID.fullmatch(value) or (value.startswith(f"{SYMBOLIC}refs/") and "\0" not in value):
        refs["HEAD"] = value
    return refs


def head_commit(refs: Refs) -> str | None:
    head = refs.get("HEAD", SYMBOLIC)
    return refs.get(head.removeprefix(SYMBOLIC)) if head.startswith(SYMBOLIC) else head


def tips(refs: Refs) -> set[str]:
    return {value for value in refs.values() if not value.startswith(SYMBOLIC)}
