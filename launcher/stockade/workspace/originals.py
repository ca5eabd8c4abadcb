"""The content that files had when a review run began, which is what its changes are changes to.

A layer keeps a copy of the few files changed last before the run, and of each file that the run
changed, if the host's is still as it was at the end. For the rest, a copy of git's index says which
blob a file held. Copies are filed by name and stamp, so one never stands for another version.
"""

import stat
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from stockade.fs import tree
from stockade.fs.modes import ClosedError
from stockade.fs.paths import enclosing, within
from stockade.git import staging
from stockade.git.repos import Repo, stash_log
from stockade.git.store import Store
from stockade.state import held
from stockade.state.held import Layer
from stockade.state.originals import Key, Originals

_RECENT_FILES, _RECENT_SIZE = 64, 128 * 1024
_BUDGET, _BATCH = 256 * 1024 * 1024, 16 * 1024 * 1024


_of_folder = lru_cache(64)(Originals)


def _key(layer: Layer, name: str) -> Key:
    return name, *layer.before[name][:4]


def _on_host(layer: Layer, name: str) -> bool:
    found = tree.status(f"{layer.target}/{name}")
    return found is not None and held.stamp(found) == layer.before[name]


def has_content(layer: Layer, name: str) -> bool:
    return name in layer.before and stat.S_IFMT(layer.before[name][0]) in (
        stat.S_IFREG,
        stat.S_IFLNK,
    )


def is_kept(layer: Layer, name: str) -> bool:
    return _key(layer, name) in _of_folder(layer.folder)


def known(layer: Layer, name: str) -> bool:
    return not has_content(layer, name) or is_kept(layer, name) or _on_host(layer, name)


def read(layer: Layer, name: str) -> bytes | None:
    """As git would store it; empty for a folder or a new name. None if it cannot be known."""
    if not has_content(layer, name):
        return b""
    if (kept := _of_folder(layer.folder).get(_key(layer, name))) is not None:
        return kept
    if not _on_host(layer, name):
        return None
    content = tree.content(f"{layer.target}/{name}", layer.before[name][0])
    return content if _on_host(layer, name) else None


def keep(layer: Layer, names: Iterable[str]) -> None:
    """Smallest first, so that one huge file costs no source file its place."""
    store, room = _of_folder(layer.folder), _BUDGET
    batches: dict[int, list[str]] = {}
    for size, name in sorted((layer.before[n][1], n) for n in names if has_content(layer, n)):
        if (room := room - size) >= 0 and _key(layer, name) not in store:
            batches.setdefault(room // _BATCH, []).append(name)
    # Nothing is lost yet. If the host's file changes too, `read` says that it is not known.
    for batch in batches.values():
        copies = {}
        for name in batch:
            with suppress(OSError, ClosedError):
                if (content := read(layer, name)) is not None:
                    copies[_key(layer, name)] = content
        with suppress(OSError):
            store.add(copies)


def begin(layer: Layer, repositories: list[Repo], covered: Container[str]) -> None:
    """What the user was working on just now is what they may edit during the run."""
    gitdirs = {folder for repo in repositories for folder in repo[:2]}
    files = (n for n in layer.before.newest_first() if ".git/" not in n and has_content(layer, n))
    newest = islice((n for n in files if layer.before[n][1] <= _RECENT_SIZE), _RECENT_FILES)
    paths = {name: f"{layer.target}/{name}" for name in newest}
    keep(layer, (n for n, p in paths.items() if p not in covered and not enclosing(p, gitdirs)))
    for repo in repositories:
        keep(layer, [stash_log(repo).removeprefix(f"{layer.target}/")])
        if repo.top and within(repo.gitdir, layer.target):
            staging.copy_index(repo.gitdir, held.index_copy(layer.run_folder, repo.gitdir))


def recover(layer: Layer, names: Iterable[str], store: Store) -> None:
    """Keep the blobs of those files that git knew to be unchanged when the run began."""
    stamps = {f"{layer.target}/{name}": layer.before[name] for name in names}
    copy = held.index_copy(layer.run_folder, store.repo.gitdir)
    blobs = staging.unchanged_blobs(store, copy, stamps)
    prefix = f"{layer.target}/"
    _of_folder(layer.folder).add({_key(layer, p.removeprefix(prefix)): blob for p, blob in blobs})
