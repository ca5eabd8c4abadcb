"""Reads indexes: what the one that a run found knows, and what is wrong with the one it left."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from stockade.fs import tree
from stockade.git import index, lfs, repos, tracking
from stockade.git.command import GitError
from stockade.git.hazards import Danger
from stockade.git.index import Entry, Index
from stockade.git.store import Store
from stockade.state.held import Stamp


def _rows(entries: Iterable[Entry]) -> bytes:
    """For `git update-index --index-info`, which records no times and so forgets any."""
    return b"".join(
        b"%o %s %d\t%s\0" % (e.mode, e.id.hex().encode(), e.stage, e.name) for e in entries
    )


def _temporary(scratch: str) -> tempfile.TemporaryDirectory[str]:
    os.makedirs(scratch, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=scratch)


def _load(store: Store, folder: str, scratch: str) -> Index:
    """The index in a folder. Git joins a split one."""
    data = repos.contents(f"{folder}/index", limit=repos.MAX_INDEX)
    found = index.parse(data, store.format)
    if b"link" not in found.extensions:
        return found
    shared = (
        f"sharedindex.{found.extensions[b'link'][: hashlib.new(store.format).digest_size].hex()}"
    )
    with _temporary(scratch) as joined:
        with open(f"{joined}/index", "wb") as file:
            file.write(data)
        os.symlink(f"{folder}/{shared}", f"{joined}/{shared}")
        try:
            store.with_index(f"{joined}/index").run("update-index", "--no-split-index")
        except GitError as error:
            raise ValueError(error.said) if error.fatal else error from None
        return _load(store, joined, scratch)


def copy_index(gitdir: str, folder: str) -> None:
    """With its times, which `unchanged_blobs` needs."""
    os.makedirs(folder, 0o700, exist_ok=True)
    for name in os.listdir(gitdir):
        if re.fullmatch(r"index|sharedindex\.[0-9a-f]+", name):
            with (
                suppress(FileNotFoundError, NotADirectoryError),  # gone, or no plain file
                tree.readable(f"{gitdir}/{name}") as source,
            ):
                shutil.copy2(source, f"{folder}/{name}")


def unchanged_blobs(
    store: Store, copy: str, stamps: dict[str, Stamp]
) -> Iterator[tuple[str, bytes]]:
    """The content of each path that a copied index knows to be unchanged, given its stamp."""
    if not (written := tree.status(f"{copy}/index")):
        return
    store = store.with_index(f"{copy}/index")
    wanted = {os.fsencode(path.removeprefix(f"{store.repo.top}/")): path for path in stamps}
    # What a filter made of a file is not the file. Other conversions show in the size.
    asked = b"".join(name + b"\0" for name in wanted)
    words = store.run("check-attr", "--cached", "-z", "--stdin", "filter", data=asked).split(b"\0")
    filters = {words[n - 2]: words[n] for n in range(2, len(words), 3)}
    try:
        entries = _load(store, copy, copy).entries
    except ValueError as error:
        raise GitError("its index cannot be read", said=str(error)) from None
    unchanged = []
    for entry in entries:
        if filters.get(entry.name) in (b"unspecified", b"lfs") and not entry.stage:
            _, size, mtime, inode, ctime = stamps[wanted[entry.name]]
            stamp = (*divmod(ctime, 10**9), *divmod(mtime, 10**9), inode % 2**32, size)
            # A file written in the same tick as the index may have changed unseen.
            unchanged += [entry] * (stamp == entry.stamp and mtime < written.st_mtime_ns)
    blobs = store.blobs(entry.id.hex() for entry in unchanged)
    for entry in unchanged:
        blob, path = blobs.get(entry.id.hex(), b""), wanted[entry.name]
        if store.object_id(b"blob", blob) == entry.id.hex():
            large = filters[entry.name] == b"lfs" and lfs.pointed_at(store.repo, blob)
            forms = (blob, blob.replace(b"\n", b"\r\n"), *([tree.read(large)] if large else ()))
            yield from [(path, form) for form in forms if len(form) == stamps[path][1]][-1:]


class Check:
    """One repository's index. `copies` is the folder with the earlier one, if there was any."""

    def __init__(self, store: Store, copies: str | None, scratch: str) -> None:
        self._store = store
        self._copies = copies
        self._scratch = scratch
        self._now = Index([], {})
        self._false_trees: list[Entry] = []
        self.usable = False

    @property
    def _empty(self) -> str:
        return self._store.object_id(b"tree", b"")

    def danger(self) -> Danger | None:
        """Call it first. Where there is a danger, the index in its place needs no more checks."""
        try:
            self._now = _load(self._store, self._store.repo.gitdir, self._scratch)
            self._false_trees = list(index.under_false_trees(self._now, self._store.format))
            if unsafe := [e.name for e in self._now.entries if not index.safe_path(e.name)]:
                raise ValueError(f"it names {os.fsdecode(unsafe[0])[:200]}")
        except ValueError as error:
            return Danger(
                f"an index that could make git write outside the tree: {error}", self._of_head()
            )
        self.usable = True
        return None

    @cached_property
    def _head(self) -> str:
        return repos.head_commit(repos.read_refs(self._store.repo, self._store.git)) or self._empty

    def _of_head(self) -> bytes | None:
        with (
            _temporary(self._scratch) as folder,
            suppress(GitError),
        ):  # then none is better than this one
            self._store.with_index(f"{folder}/index").run("read-tree", self._head)
            return repos.contents(f"{folder}/index", limit=repos.MAX_INDEX)
        return None

    @cached_property
    def _before(self) -> list[Entry]:
        with suppress(ValueError):  # then every entry is looked at
            if self._copies:
                return _load(self._store, self._copies, self._scratch).entries
        return []

    @cached_property
    def _changed(self) -> list[Entry]:
        before = set(self._before)
        return [entry for entry in self._now.entries if entry not in before]

    def distrust_caches(self) -> None:
        """Have git look again wherever the index spares it the look, and is wrong.

        Filters such as LFS's make honest entries seem so too, so this is no incident.
        """
        wrong = {
            *self._false_trees,
            *filter(self._hides_a_change, self._changed if self._copies else ()),
        }
        if wrong or b"FSMN" in self._now.extensions:
            tracking.update(
                self._store, "--no-fsmonitor", "-z", "--index-info", data=_rows(sorted(wrong))
            )

    def _hides_a_change(self, entry: Entry) -> bool:
        path = f"{self._store.repo.top}/{os.fsdecode(entry.name)}"
        found = tree.status(path)
        if entry.ignored or not found or int(found.st_mtime) % 2**32 != entry.mtime:
            return False
        if stat.S_ISLNK(found.st_mode):
            return self._store.object_id(b"blob", os.fsencode(os.readlink(path))) != entry.id.hex()
        if not stat.S_ISREG(found.st_mode):
            return False
        digest = hashlib.new(self._store.format, b"blob %d\0" % found.st_size)
        with tree.readable(path) as name, open(name, "rb") as file:
            return hashlib.file_digest(file, lambda: digest).digest() != entry.id

    def newly_ignored(self, expected: Collection[str]) -> Iterator[str]:
        """Without those that a sparse checkout leaves out of the working tree."""
        repo = self._store.repo
        sparse = os.path.exists(f"{repo.gitdir}/info/sparse-checkout")
        before = {entry.name for entry in self._before if entry.ignored}
        for entry in (each for each in self._changed if each.ignored and each.name not in before):
            name = os.fsdecode(entry.name)
            if name not in expected and (not sparse or tree.status(f"{repo.top}/{name}")):
                yield name

    def staged(self, wanted: Callable[[str], object]) -> list[str]:
        """The wanted paths that the run staged and did not commit."""
        before = {(entry.name, entry.id) for entry in self._before}
        names = (os.fsdecode(e.name) for e in self._changed if (e.name, e.id) not in before)
        if not (chosen := set(filter(wanted, names))):
            return []
        listed = self._store.run("diff-index", "--cached", "--name-only", "-z", self._head)
        return sorted(chosen.intersection(os.fsdecode(listed).split("\0")))

    def submodules(self) -> list[str]:
        before = {entry.name for entry in self._before if entry.mode == index.GITLINK}
        links = (e.name for e in self._changed if e.mode == index.GITLINK)
        return [os.fsdecode(name) for name in links if name not in before]
