"""What a run did arrives, or is named before anything is applied."""

import os

import pytest

from support.box import CANARY, STOCKADE, ok, snapshot
from support.console import Console
from support.reviews import changed, on_host, report, review, waiting

DIVERGE = """
    git switch -qc side; echo side > file; git commit -qam side
    git switch -q main; echo main > file; git commit -qam main
"""


def test_stashes_keep_their_names(box, kind):
    box.repository()
    review(box, "for n in a 'b c' é; do echo $n > file; git stash -qm \"$n\"; done")
    ok(box.stockade("apply"))
    assert box.git("stash", "list", "--format=%gs") == "On main: é\nOn main: b c\nOn main: a\n"


def test_large_files_arrive_and_forged_ones_do_not(box, kind):
    box.repository({".gitattributes": "*.bin filter=lfs -text\n"})
    on_host(box, "git lfs install")
    forged = f".git/lfs/objects/aa/aa/{'a' * 64}"
    script = "seq 9000 > big.bin; git add -A; git commit -qm big"
    review(box, f"{script}; mkdir -p {os.path.dirname(forged)}; echo x > {forged}")
    assert "damaged Git LFS object" in box.stockade("apply").stderr
    on_host(box, "git lfs fsck; rm big.bin; git checkout big.bin; tail -1 big.bin | grep 9000")
    assert not (box.project / forged).exists()


def test_folders_can_be_renamed(box, kind):
    box.repository({"src/deep/a": "a", "src/b": "b", "docs/c": "c", "held/d": "d"})
    box.write("held/.env")
    (box.project / "docs").chmod(0o750)
    box.link("src/link", "b")
    script = """
        git mv src lib && git commit -qm moved
        python3 -c 'import os; os.rename("docs", "../manual", src_dir_fd=os.open(".", 0),
            dst_dir_fd=os.open("lib", 0))'
        python3 -c 'import os; os.rename("held", "freed")' 2>/dev/null; cat */.env held/d; true
    """
    assert CANARY not in review(box, script)
    assert "src/deep/a -> lib/deep/a" in ok(box.stockade("diff"))
    ok(box.stockade("apply"))
    assert sorted(os.listdir(box.project)) == [".git", "file", "held", "lib", "manual"]
    assert snapshot(box.project)["manual"][0] == "0o40750"
    assert (box.project / "lib/link").read_text() == "b"
    assert box.git("ls-files", "lib") == "lib/b\nlib/deep/a\n"


def test_what_was_staged_is_staged(box, kind):
    box.repository({"gone": "x"})
    script = """
        echo unseen > file; git add file; echo seen > file; git rm -q gone
        echo x | tee meant .mcp.json; git add -N meant; git add .mcp.json
    """
    review(box, script)
    assert "not as the file has it" in ok(box.stockade("diff", "--stat"))
    ok(box.stockade("apply"))
    assert box.git("status", "-s") == "MM file\nD  gone\n?? meant\n"
    assert box.git("show", ":file") == "unseen\n"


def test_a_new_worktree_has_its_commits(box, kind):
    box.repository()
    script = "git worktree add -qd t; cd t; git commit -q --allow-empty -m x; echo n > n; git add n"
    review(box, script)
    ok(box.stockade("apply"))
    assert box.git("-C", "t", "show", "-s", "--format=%s", "HEAD", ":n").split() == ["x", "n"]


def test_a_hook_is_held_as_a_protected_file(box, kind):
    box.repository()
    review(box, "echo true > .git/hooks/pre-commit")
    assert ".git/hooks/pre-commit" in box.stockade("apply").stderr
    assert not (box.project / ".git/hooks/pre-commit").exists()
    ok(box.stockade("apply", "--protected"))
    assert (box.project / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("verb", ["merge", "rebase"])
def test_the_run_can_finish_what_the_user_began(box, kind, verb):
    box.repository()
    on_host(box, f"{DIVERGE} ! git {verb} side")
    review(box, f"echo both > file; git add file; GIT_EDITOR=true git {verb} --continue")
    ok(box.stockade("apply"))
    assert box.git("status") == "On branch main\nnothing to commit, working tree clean\n"


def test_what_cannot_arrive_is_named_first(box, kind):
    box.repository()
    on_host(box, "echo x > file; git stash -qm mine")
    script = "mkfifo pipe; touch tool; chmod u+s tool; git stash drop; git update-ref refs/odd HEAD"
    review(box, f"{script}; {DIVERGE} ! git rebase side")
    names = ("pipe: a pipe", "set-id", "stash 'On main: mine'", "refs/odd", "rebase in progress")
    before = snapshot(box.project)
    console = Console(box, STOCKADE, "apply")
    asked = console.expect(r"(?s).*--resume.*Apply all the same")[0]
    console.type("n\r")
    assert (console.process.wait(20), snapshot(box.project)) == (1, before)
    texts = (asked, ok(box.stockade("diff")), str(report(box)["left_behind"]))
    for text in (*texts, box.stockade("apply").stderr):
        assert [name for name in names if name not in text] == []
    assert (box.git("stash", "list").count("mine"), waiting(box)) == (1, [])


def test_a_new_repository_does_not_spoil_the_patch(box, kind):
    box.repository()
    review(box, "git init -q sub; echo x > sub/in; echo two > file")
    done = box.stockade("diff", "--patch")
    ok(box.host("git", "apply", input=ok(done)))
    assert ("in .git" in done.stderr, "sub/.git/HEAD" in changed(box)) == (True, True)
    assert box.git("status", "-s") == " M file\n?? sub/\n"


def test_a_worktree_that_is_committed_in_and_then_removed(user_box, kind):
    box = user_box
    box.repository({".gitignore": "trees\n"})
    box.git("worktree", "add", "trees/old")
    ok(
        box.sh(
            "git -C trees/old commit -qm done --allow-empty; git worktree remove trees/old",
            "--review",
        )
    )
    ok(box.stockade("apply", "--protected"))
    assert box.git("log", "-1", "--format=%s", "old") == "done\n"
    assert "old" not in box.git("worktree", "list") and not (box.project / "trees/old").exists()
