"""Records how git directories stand when a run begins, for the sweep at its end."""

import os
import time
from collections.abc import Collection
from contextlib import suppress

from stockade import lazy
from stockade.git import hazards, hooks, repos
from stockade.git.command import Git
from stockade.git.hazards import REPLACEMENTS
from stockade.state.baseline import Baseline, Refs
from stockade.state.unswept import GitDirectory, GitSnapshot

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, by which the kernel stamps files
_BULK = lazy.expression(r"(lfs/)?objects/[0-9a-f]{2}")
REPORTED = {
    "info/exclude": "hides files from git status",
    "info/sparse-checkout": "chooses the files that git checks out",
    "rebase-apply/next": "git am has patches still to apply",
}
NAMING_COMMITS = (
    *("rebase-merge/git-rebase-todo", "sequencer/todo", "logs/refs/stash", "MERGE_HEAD"),
    *("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"),
    *("rebase-merge/orig-head", "rebase-apply/orig-head"),
)
_REMEMBERED = ("HEAD", "shallow", *hazards.UNFINISHED, *REPORTED, *NAMING_COMMITS)


def take(baseline: Baseline, git: Git, folder: str) -> GitSnapshot:
    """Copies of the indexes go into the folder."""
    known = baseline.git_directories()
    folders = sorted(each for each in known if baseline.writable(each) and repos.is_folder(each))
    rounded = any(os.stat(each).st_ctime_ns % 10**9 == 0 for each in folders)  # to two seconds
    return GitSnapshot(
        time.clock_gettime_ns(_FILE_CLOCK) - rounded * 2 * 10**9,
        {path: hooks.fingerprint(path) for path in baseline.runs_next},
        {each: _directory(each, known, git, f"{folder}/{n}") for n, each in enumerate(folders)},
    )


def _directory(folder: str, known: Collection[str], git: Git, copies: str) -> GitDirectory:
    """A renamed folder brings files with old times along, so folders go by their inodes."""
    inodes, links, pending = {}, {}, [""]
    while pending:
        prefix = pending.pop()
        with suppress(FileNotFoundError), os.scandir(f"{folder}/{prefix}") as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.is_symlink():
                    links[name] = os.readlink(entry.path)
                elif entry.is_dir():
                    inodes[name] = entry.stat().st_ino
                    if entry.path not in known and not _BULK.fullmatch(name):
                        pending.append(f"{name}/")
                elif name.endswith(".pack"):
                    inodes[name] = entry.stat().st_ino
    copy_indexes(folder, copies)
    texts = {name: repos.contents(f"{folder}/{name}").decode("latin-1") for name in _REMEMBERED}
    texts = {name: text for name, text in texts.items() if text}
    return GitDirectory(inodes, links, texts, replacements(folder, git), copies)


def is_index(name: str) -> bool:
    return name == "index" or name.startswith("sharedindex.")


def copy_indexes(folder: str, copies: str) -> None:
    for name in filter(is_index, repos.names_in(folder)):
        if not os.path.islink(source := f"{folder}/{name}"):
            os.makedirs(copies, exist_ok=True)
            with suppress(FileNotFoundError):  # ext4 would write an emptied file out at once
                os.unlink(f"{copies}/{name}")
            with open(f"{copies}/{name}", "wb") as file:
                file.write(repos.contents(source, limit=repos.MAX_INDEX))


def remove_copies(folder: str) -> None:
    """Not by shutil, whose import would cost every run more than this."""
    for parent, _, names in os.walk(folder, topdown=False):
        for name in names:
            os.unlink(f"{parent}/{name}")
        os.rmdir(parent)


def replacements(folder: str, git: Git) -> Refs:
    """The refs that make git show one object in another's place, as git itself reads them."""
    packed = repos.contents(f"{folder}/packed-refs", repos.MAX_FILE)
    if not (
        any(repos.exists(f"{folder}/{name}") for name in (*REPLACEMENTS, "reftable"))
        or any(name.encode() in packed for name in REPLACEMENTS)
        or len(packed) == repos.MAX_FILE
    ):
        return {}
    form = "--format=%(refname) %(objectname)"
    listed = git.run("for-each-ref", form, *REPLACEMENTS, env={"GIT_DIR": folder})
    return dict(line.split(" ") for line in os.fsdecode(listed).split("\n")[:-1])
