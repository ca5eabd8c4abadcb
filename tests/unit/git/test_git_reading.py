"""What git/ reads from a repository, with real git as the reference."""

import os
import shutil
import subprocess

import pytest

from stockade.git import hooks, repos, settings, staging
from stockade.git.command import Git
from stockade.git.store import Store
from stockade.state import held
from stockade.state.folder import State


def git(top, *arguments):
    return subprocess.check_output(["git", "-C", top, *arguments], env={"PATH": os.environ["PATH"]})


@pytest.fixture
def store(tmp_path):
    git(tmp_path, "init", "-q", "w")
    return Store(repos.at_top(f"{tmp_path}/w"), Git(shutil.which), State(f"{tmp_path}/s", print))


def test_a_store_creates_nothing_until_it_runs_git(store, tmp_path):
    assert not (tmp_path / "s/git").exists()
    assert store.run("ls-files") == b""
    assert (tmp_path / "s/git").exists()


@pytest.mark.parametrize("form", ["--index-version=2", "--index-version=4", "--split-index"])
def test_an_index_vouches_only_for_unchanged_files(store, tmp_path, form):
    same, edited = tmp_path / "w/same", tmp_path / "w/edited"
    for file in (same, edited):
        file.write_text("one")
        os.utime(file, (1, 1))
    git(same.parent, "add", ".")
    git(same.parent, "update-index", form)
    edited.write_text("two")
    staging.copy_index(store.repo.gitdir, copy := f"{tmp_path}/copy")
    stamps = {str(file): held.stamp(file.stat()) for file in (same, edited)}
    assert dict(staging.unchanged_blobs(store, copy, stamps)) == {str(same): b"one"}


def test_an_ignore_line_matches_its_name_alone(store, tmp_path):
    for name in ("a* [b]", "ax b"):
        (tmp_path / "w" / name).touch()
    (tmp_path / "w/.git/info/exclude").write_bytes(settings.ignore_line("/a* [b]"))
    assert git(tmp_path / "w", "ls-files", "-z", "-o", "--exclude-standard") == b"ax b\0"


def test_a_filters_placeholder_names_no_file():
    assert hooks.words("./tools/clean -- %f") == ["./tools/clean", "--"]
