"""Makes a new branch on the host from a review run's last commit and its files."""

import os
from collections.abc import Mapping

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import within
from stockade.git import entries, lfs, preferences, repos
from stockade.git.store import Store
from stockade.git.work import Work


def check_new(work: Work, name: str) -> None:
    ref = f"refs/heads/{name}"
    valid = (
        work.git.run("check-ref-format", "--normalize", ref, ok=(0, 1)) == os.fsencode(ref) + b"\n"
    )
    if not valid or name.startswith("-") or name in ("HEAD", "@"):
        raise StockadeError(f"'{name}' is not a valid name for a branch")
    # A commit would also appear on a branch that is checked out and has none yet.
    for other in (*work.now, work.now.get("HEAD", "").removeprefix("ref: ")):
        if other and (within(other, ref) or within(ref, other)):
            taken = other.removeprefix("refs/heads/")
            raise StockadeError(f"there is already a branch {taken}", hint="choose another name")


def is_committed(work: Work, entry: str | None, source: str | None) -> bool:
    if not (found := tree.status(source) if source else None) or not entry:
        return not found and not entry
    if found.st_size > repos.MAX_FILE:
        return False
    content = tree.content(source or "", found.st_mode)
    return entries.object_of(entry) == work.host.object_id(b"blob", content)


def _store(work: Work) -> Store:
    return work.host.with_env(preferences.for_commits(work.git, work.repo))


def tree_with(
    work: Work, commit: str | None, files: Mapping[str, str | None]
) -> tuple[str, list[str]]:
    """The commit's tree with these files, as `git add` would store them. None deletes one.

    No filter is run, so also returns the names that need one other than Git LFS's.
    """
    tree.remove(folder := f"{work.scratch}/branch")
    os.makedirs(top := f"{folder}/top")
    store = _store(work).with_env({"GIT_INDEX_FILE": f"{folder}/index", "GIT_WORK_TREE": top})
    store.run("read-tree", commit or "--empty")
    gone = dict.fromkeys(name for name in files if not files[name])
    store.run("update-index", "-z", "--index-info", data=entries.index_info(store, gone))
    sources = {name: source for name, source in files.items() if source}
    for name, source in sources.items():
        os.makedirs(os.path.dirname(f"{top}/{name}"), exist_ok=True)
        with tree.reach(source) as kept:
            os.link(kept, f"{top}/{name}", follow_symlinks=False)
    said = store.run("check-attr", "-z", "--stdin", "filter", data=_names(sources))
    words, filtered = os.fsdecode(said).split("\0"), []
    for name, kind in zip(words[:-1:3], words[2::3], strict=True):
        if kind not in ("unspecified", "unset") and not os.path.islink(path := f"{top}/{name}"):
            if kind == "lfs":
                _make_pointer(work, path)
            else:
                filtered.append(name)
                del sources[name]
    store.run("update-index", "--add", "--replace", "-z", "--stdin", data=_names(sources))
    written = store.run("write-tree").decode().strip()
    if lost := sources.keys() - entries.of_index(store).keys():
        raise StockadeError(f"git does not take the name {min(lost)}")
    tree.remove(folder)
    return written, filtered


def _names(names: Mapping[str, object]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


def _make_pointer(work: Work, path: str) -> None:
    found = os.lstat(path)
    if found.st_size > 1024 or (found.st_size and not lfs.is_pointer(tree.read(path))):
        lfs.store(work.repo, oid := lfs.digest(path), path)
        os.unlink(path)  # it is a second name of the held file
        with open(path, "xb") as file:
            file.write(lfs.pointer(oid, found.st_size))
            os.fchmod(file.fileno(), found.st_mode & 0o777)


def commit(work: Work, result: str, parent: str | None, message: str) -> str:
    return _store(work).commit(result, [parent], f"{message}\n")


def create(work: Work, name: str, tip: str) -> None:
    env = preferences.for_commits(work.git, work.repo) | {"GIT_DIR": work.repo.gitdir}
    work.git.run("update-ref", "-m", "stockade apply", f"refs/heads/{name}", tip, "", env=env)
