"""`apply --branch` adds a branch, and changes nothing else."""

import os

from support.box import ok, refused, snapshot
from support.reviews import on_host, review, waiting


def users_things(box):
    own = [(box.project / ".git" / name).read_bytes() for name in ("index", "HEAD")]
    return snapshot(box.project, [".git"]), own, box.git("rev-parse", "main")


def test_the_commits_come_and_then_the_rest_as_one_more(box, kind):
    box.repository({"gone": "x", "dirty": "x", "folder/in": "x"})
    on_host(box, "echo mine | tee dirty untracked")
    commit = "git commit -qm"
    review(
        box,
        f"echo two > file; {commit} one file; echo three > file; {commit} two file; "
        "echo four > file; rm -r gone folder; ln -s file folder; echo x > 'n é'; chmod +x 'n é'",
    )
    on_host(box, "echo four > file; git commit -qm mine file")
    before = users_things(box)
    assert "3 new commits" in ok(box.stockade("apply", "--branch", "agent/fix"))
    assert (users_things(box), waiting(box)) == (before, [])
    assert box.git("log", "--format=%s", "agent/fix~").split() == ["two", "one", "first"]
    rows = box.git("ls-tree", "-rz", "agent/fix").split("\0")[:-1]
    modes = {row.partition("\t")[2]: row[:6] for row in rows}
    assert modes == {"dirty": "100644", "file": "100644", "folder": "120000", "n é": "100755"}
    assert box.git("show", "agent/fix:file", "agent/fix:dirty") == "four\nx"
    box.git("fsck", "--strict")


def test_what_a_branch_should_not_hold_is_named_and_stays_held(box, kind):
    box.repository({".gitignore": "*.log\n", ".gitattributes": "*.key filter=crypt\n"})
    script = """
        git branch side $(git commit-tree -m side HEAD^{tree}); echo x > file; git stash -qm kept
        mkdir cache; echo '*' > cache/.gitignore; git init -q inner
        touch a.log .mcp.json cache/c inner/i a.key wanted
    """
    review(box, script)
    said = (done := box.stockade("apply", "--branch", "b")).stderr
    ok(done)
    assert box.git("diff", "--name-only", "main", "b") == "wanted\n"
    for name in ("a.log", ".mcp.json", "cache/c", "inner/", "a.key", "refs/heads/side", "kept"):
        assert name in said
    ok(box.stockade("apply", "--branch", "c", "--protected"))
    assert box.git("diff", "--name-only", "main", "c") == ".mcp.json\nwanted\n"
    assert len(waiting(box)) == 1


def test_files_are_stored_as_git_add_would_store_them(box, kind):
    box.repository({".gitattributes": "*.bin filter=lfs -text\n"})
    on_host(box, "git lfs install; git config --global core.autocrlf input")
    review(box, r"seq 9000 > big.bin; printf 'a\r\n' > dos")
    ok(box.stockade("apply", "--branch", "b"))
    assert box.git("cat-file", "-s", "b:dos") == "2\n"
    assert box.git("show", "b:big.bin").startswith("version https://git-lfs")
    box.git("switch", "b")
    assert (box.project / "big.bin").read_text().split()[-1] == "9000"


def test_a_name_that_will_not_do_is_refused(box, kind):
    box.repository()
    box.git("branch", "a/b")
    review(box, "touch new")
    for name in ("main", "a", "a/b/c", "x..y", "-f", "HEAD", "", "a//c"):
        refused(box.stockade("apply", f"--branch={name}"), "branch")
    assert box.stockade("apply", "--branch", "x", "new").returncode == 125
    assert (box.git("branch").split(), len(waiting(box))) == (["a/b", "*", "main"], 1)


def test_without_a_repository_there_is_no_branch(box, kind):
    review(box, "touch new")
    refused(box.stockade("apply", "--branch", "b"), "without --branch")
    assert (os.listdir(box.project), len(waiting(box))) == ([], 1)


def test_in_a_repository_that_has_no_commit(box, kind):
    box.git("init")
    review(box, "mkdir d; echo x > d/new")
    ok(box.stockade("apply", "--branch", "b"))
    assert box.git("show", "b:d/new") == "x\n"
