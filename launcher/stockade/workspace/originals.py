"""The content that files had when a review run began, which is what its changes are changes to.

A layer keeps a copy of the few files changed last before the run, and of each file that the run
changed, if the host's is still as it was at the end. For the rest, a copy of git's index says which
blob a file held. Copies are filed by name and stamp, so one never stands for another version.
"""

import hashlib
import heapq
import stat
from collections.abc import Container, Iterable
from contextlib import suppress

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.fs.modes import ClosedError
from stockade.fs.paths import enclosing, within
from stockade.git import staging
from stockade.git.repos import Repo, stash_log
from stockade.git.store import Store
from stockade.state import held
from stockade.state.held import Layer

_RECENT_FILES, _RECENT_SIZE = 64, 128 * 1024
_BUDGET = 256 * 1024 * 1024


def _place(layer: Layer, key: object) -> str:
    return f"{layer.folder}/originals/{hashlib.sha256(ascii(key).encode()).hexdigest()}"


def _copy_of(layer: Layer, name: str) -> str:
    return _place(layer, (name, layer.before[name][:4]))


def _on_host(layer: Layer, name: str) -> bool:
    found = tree.status(f"{layer.target}/{name}")
    return found is not None and held.stamp(found) == layer.before[name]


def has_content(layer: Layer, name: str) -> bool:
    return name in layer.before and stat.S_IFMT(layer.before[name][0]) in (
        stat.S_IFREG,
        stat.S_IFLNK,
    )


def is_kept(layer: Layer, name: str) -> bool:
    return tree.status(_copy_of(layer, name)) is not None


def known(layer: Layer, name: str) -> bool:
    return not has_content(layer, name) or is_kept(layer, name) or _on_host(layer, name)


def read(layer: Layer, name: str) -> bytes | None:
    """As git would store it; empty for a folder or a new name. None if it cannot be known."""
    if not has_content(layer, name):
        return b""
    if is_kept(layer, name):
        return tree.read(_copy_of(layer, name))
    if not _on_host(layer, name):
        return None
    content = tree.content(f"{layer.target}/{name}", layer.before[name][0])
    return content if _on_host(layer, name) else None


def keep(layer: Layer, names: Iterable[str]) -> None:
    """Smallest first, so that one huge file costs no source file its place."""
    room = _BUDGET
    for size, name in sorted((layer.before[n][1], n) for n in names if has_content(layer, n)):
        if (room := room - size) < 0:
            break
        # Nothing is lost yet. If the host's file changes too, `read` says that it is not known.
        with suppress(OSError, ClosedError):
            if not is_kept(layer, name) and (content := read(layer, name)) is not None:
                write_atomically(_copy_of(layer, name), content)


def begin(layer: Layer, repositories: list[Repo], covered: Container[str]) -> None:
    """What the user was working on just now is what they may edit during the run."""
    gitdirs = {folder for repo in repositories for folder in repo[:2]}
    newest = heapq.nlargest(
        _RECENT_FILES,
        (
            (stamp[4], name)
            for name, stamp in layer.before.items()
            if stamp[1] <= _RECENT_SIZE and not stat.S_ISDIR(stamp[0]) and ".git/" not in name
        ),
    )
    paths = {name: f"{layer.target}/{name}" for _, name in newest}
    keep(layer, (n for n, p in paths.items() if p not in covered and not enclosing(p, gitdirs)))
    for repo in repositories:
        keep(layer, [stash_log(repo).removeprefix(f"{layer.target}/")])
        if repo.top and within(repo.top, layer.target):
            staging.copy_index(repo, _place(layer, repo.gitdir))


def recover(layer: Layer, names: Iterable[str], store: Store) -> None:
    """Keep the blobs of those files that git knew to be unchanged when the run began."""
    stamps = {f"{layer.target}/{name}": layer.before[name] for name in names}
    for path, content in staging.unchanged_blobs(store, _place(layer, store.repo.gitdir), stamps):
        write_atomically(_copy_of(layer, path.removeprefix(f"{layer.target}/")), content)
