"""An index or a commit as a plain table of names, and git's three-way merge of such tables."""

import os
import tempfile
from collections.abc import Iterable, Mapping

from stockade.errors import StockadeError
from stockade.git.command import GitError
from stockade.git.store import Store
from stockade.typed import NamedTuple

# By name: the mode, a space and the object's id. In a conflict, a line for each version, which
# ends with its stage: 1 for the base, 2 for ours and 3 for theirs.
Entries = dict[str, str]
FILE, GITLINK = "100644", "160000"
_USAGE = 129


class Merged(NamedTuple):
    """A tree with markers in it, and each conflict's versions."""

    tree: str
    conflicts: Entries


def _rows(output: bytes) -> Iterable[tuple[str, str, str]]:
    return (row.partition("\t") for row in os.fsdecode(output).split("\0")[:-1])


def _staged(output: bytes) -> Entries:
    found: Entries = {}
    for entry, _, name in _rows(output):
        found[name] = entry[:-2] if entry[-1] == "0" else f"{found.get(name, '')}{entry}\n"
    return found


def is_unmerged(entry: str | None) -> bool:
    return "\n" in (entry or "")


def of_index(store: Store) -> Entries:
    return _staged(store.run("ls-files", "-z", "--stage"))


def of_tree(store: Store, tree: str | None) -> Entries:
    rows = _rows(store.run("ls-tree", "-r", "-z", "--full-tree", tree) if tree else b"")
    return {name: entry[:7] + entry.rpartition(" ")[2] for entry, _, name in rows}


def differing(one: Entries, other: Entries) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def object_of(entry: str) -> str:
    return entry.split()[1]


def index_info(store: Store, changes: Mapping[str, str | None]) -> bytes:
    """The input of `git update-index -z --index-info`. None removes a name."""
    none = "0" * len(store.object_id(b"blob", b""))
    gone = (name for name, entry in changes.items() if not entry or is_unmerged(entry))
    rows = [f"0 {none}\t{name}\0" for name in sorted(gone, reverse=True)]
    for name in sorted(changes):
        rows += (f"{version}\t{name}\0" for version in (changes[name] or "").splitlines())
    return os.fsencode("".join(rows))


def write_tree(store: Store, entries: Entries, scratch: str) -> str:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        store = store.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
        store.run("update-index", "-z", "--index-info", data=index_info(store, entries))
        # It passes over a name that it dislikes, which a merge would take for a deletion.
        if lost := differing(of_index(store), entries):
            raise StockadeError(f"git does not take the name {min(lost)}")
        return store.run("write-tree", "--missing-ok").decode().strip()


def merge_commits(store: Store, ours: str, theirs: str) -> Merged:
    options = ("--write-tree", "-z", "--no-messages", "--allow-unrelated-histories")
    try:
        output = store.run("merge-tree", *options, ours, theirs, ok=(0, 1))
    except GitError as error:
        if error.status == _USAGE or "usage: " in error.said:
            hint = "upgrade git, or use: stockade apply --branch NAME"
            raise StockadeError("merging needs git 2.38 or newer", hint=hint) from None
        raise
    if not output:
        raise StockadeError(f"git could not merge {theirs} into {ours}")
    tree, _, rest = output.partition(b"\0")
    return Merged(tree.decode(), _staged(rest))


def siblings(store: Store, base: str, ours: str, theirs: str) -> tuple[str, str]:
    """Commits of the last two trees, whose common parent has the first."""
    parent = store.commit(base, [], "base")
    return store.commit(ours, [parent], "ours"), store.commit(theirs, [parent], "theirs")
