"""Finds object files that hold something other than their names promise.

Git checks few objects as it reads them, so a sandbox that rewrote one would change what an old
commit shows and checks out.
"""

import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress

from stockade.fs import tree
from stockade.git import repos
from stockade.git.command import GitError
from stockade.git.hazards import Danger
from stockade.git.store import Store
from stockade.typed import IO

_LOOSE = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38}(?:[0-9a-f]{24})?)")
_LFS = re.compile(r"lfs/objects/../../([0-9a-f]{64})")
_GRAPHS = ("objects/info/commit-graph", "objects/info/commit-graphs/commit-graph-chain")
_MULTI_PACK = (
    "objects/pack/multi-pack-index",
    "objects/pack/multi-pack-index.d/multi-pack-index-chain",
)
_FORGED = "its content is not what its name says"
_PIECE = 1 << 20
_SECONDS = 3600  # as long as making the pack may have taken


def forged(
    store: Store, changed: Collection[str], rewritten: Collection[str], scratch: str
) -> Iterator[tuple[str, Danger]]:
    """Among the changed names of a git directory. `rewritten` are old files whose times changed."""
    common = store.repo.common
    for name in changed:
        with suppress(FileNotFoundError, NotADirectoryError):  # the host's git has packed it
            if loose := _LOOSE.fullmatch(name):
                with tree.readable(f"{common}/{name}") as path, open(path, "rb") as file:
                    if _inflated_digest(file, store.format) != loose[1] + loose[2]:
                        yield name, Danger(_FORGED)
            elif large := _LFS.fullmatch(name):
                with tree.readable(f"{common}/{name}") as path, open(path, "rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != large[1]:
                        yield name, Danger(_FORGED)
    packs = {
        n.rpartition(".")[0] for n in changed if re.fullmatch(r"objects/pack/.*\.(idx|pack)", n)
    }
    # Git touches an old pack whenever it would write an object that is in it.
    touched = {n for n in packs if f"{n}.idx" not in changed and f"{n}.pack" in rewritten}
    for name in sorted(packs):
        with suppress(FileNotFoundError, NotADirectoryError):
            intact = name in touched and _checksum_holds(f"{common}/{name}", store.format)
            if not intact and (
                danger := _reindexed(store.without_objects(), f"{common}/{name}", scratch)
            ):
                yield f"{name}.idx", danger
    if packs - touched or any(name.startswith(_MULTI_PACK[0]) for name in changed):
        yield from _unless_verified(store, "multi-pack-index", _MULTI_PACK)
    if any(name.startswith("objects/info") for name in changed):
        yield from _with_path_filters(common, changed)
        yield from _unless_verified(store, "commit-graph", _GRAPHS)


def _inflated_digest(file: IO[bytes], algorithm: str) -> str | None:
    digest, inflater = hashlib.new(algorithm), zlib.decompressobj()
    try:
        while not inflater.eof and (data := inflater.unconsumed_tail or file.read(_PIECE)):
            digest.update(inflater.decompress(data, _PIECE))
        digest.update(inflater.flush())
    except zlib.error:
        return None
    return digest.hexdigest()


def _checksum_holds(stem: str, algorithm: str) -> bool:
    """Against the pack's index, which has not changed."""
    digest = hashlib.new(algorithm)
    size = digest.digest_size
    with tree.readable(f"{stem}.pack") as path, open(path, "rb") as file:
        left = os.fstat(file.fileno()).st_size - size
        while left > 0 and (data := file.read(min(left, _PIECE))):
            digest.update(data)
            left -= len(data)
    with tree.readable(f"{stem}.idx") as path, open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 2 * size))
        return file.read(size) == digest.digest()


def _reindexed(store: Store, stem: str, scratch: str) -> Danger | None:
    with (
        open(tree.open_file(f"{stem}.idx"), "rb") as found,
        tempfile.TemporaryDirectory(dir=scratch) as folder,
    ):
        try:
            if tree.status(f"{stem}.pack"):
                store.run(
                    "index-pack", "-o", f"{folder}/made.idx", f"{stem}.pack", seconds=_SECONDS
                )
        except GitError as error:
            if not error.fatal:
                raise
            if tree.status(f"{stem}.pack"):
                return Danger(f"git cannot read its pack: {error.said}")
        if not os.path.exists(f"{folder}/made.idx"):
            return None  # without its pack, git passes over it
        with open(f"{folder}/made.idx", "rb") as file:
            made = file.read()
        same = found.read(len(made) + 1) == made  # it may be a sparse file of any size
    return None if same else Danger("it does not match its pack", made)


def _with_path_filters(common: str, changed: Collection[str]) -> Iterator[tuple[str, Danger]]:
    """False ones would drop commits from `git log -- PATH`, and git has no check for them."""
    for name in changed:
        if name.startswith(_GRAPHS[0]) and b"BDAT" in repos.contents(f"{common}/{name}", 4096):
            yield name, Danger("a cache of changed paths, which cannot be checked")


def _unless_verified(
    store: Store, command: str, names: tuple[str, ...]
) -> Iterator[tuple[str, Danger]]:
    """Git reads the first of these files that exists."""
    for name in names:
        if tree.status(f"{store.repo.common}/{name}"):
            try:
                store.run(command, "verify", seconds=_SECONDS)
                return
            except GitError as error:
                if error.status is None:
                    raise
                yield name, Danger(f"a cache that git finds wrong: {error.said[:200]}")
