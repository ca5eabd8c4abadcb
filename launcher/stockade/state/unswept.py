"""The record of a run whose last sweep is still to come. It is on disk before the run starts."""

import json

from stockade.fs.files import write_atomically
from stockade.state.baseline import Baseline, Refs, Repo
from stockade.typed import NamedTuple


class GitDirectory(NamedTuple):
    """One git directory as the run found it. Names are relative to it."""

    inodes: dict[str, int]  # of folders and packs
    links: dict[str, str]
    texts: dict[str, str]  # the bytes of some small files, as Latin-1
    replacements: Refs
    copies: str  # a folder with copies of its indexes


class GitSnapshot(NamedTuple):
    """The repositories as the run found them."""

    time: int  # in nanoseconds, by the clock that stamps files
    runs_next: dict[str, str]  # a fingerprint of each writable file that git would run
    directories: dict[str, GitDirectory]


class Unswept(NamedTuple):
    """All that the end of a run needs, so that a later start can do it after a crash."""

    baseline: Baseline
    refs: dict[str, Refs]  # by git directory
    passed_over: dict[Repo, list[str]]  # the names whose skip-worktree bit is set for the run
    git: GitSnapshot
    swept: bool = False  # only those bits are left to clear

    def save(self, path: str) -> None:
        directories = {folder: each._asdict() for folder, each in self.git.directories.items()}
        data = {
            "baseline": self.baseline.to_json(),
            "refs": self.refs,
            "passed_over": list(self.passed_over.items()),
            "git": self.git._asdict() | {"directories": directories},
        }
        write_atomically(path, json.dumps(data | ({"swept": True} if self.swept else {})).encode())


def parse(text: str) -> Unswept:
    data = json.loads(text)
    git = data.get("git", {"time": 0, "runs_next": {}, "directories": {}})
    directories = {folder: GitDirectory(**each) for folder, each in git["directories"].items()}
    return Unswept(
        Baseline.from_json(data["baseline"]),
        data["refs"],
        {Repo(*repo): names for repo, names in data["passed_over"]},
        GitSnapshot(git["time"], git["runs_next"], directories),
        data.get("swept", False),
    )
