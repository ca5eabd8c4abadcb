"""`apply --merge` keeps both sides' work, and a conflict needs a real change on the host."""

import os
import time

import pytest

from support.box import ok, refused, snapshot
from support.reviews import changed, edit, numbered, on_host, review, waiting

AGENT, USER = edit(2, "agent"), edit(39, "user")
BOTH = numbered(n2="agent", n39="user")
COMMIT = "git add -A; git commit -qm"


@pytest.fixture(autouse=True)
def _project(box, kind):
    box.repository({"file": numbered(), "other": "one\n"})


def text(box, name="file"):
    return (box.project / name).read_text()


def test_edits_far_apart_are_both_kept(box):
    review(box, f"{AGENT}; chmod +x file; echo new > added")
    on_host(box, f"{USER}; chmod g+w file")
    done = box.stockade("apply")
    assert (done.returncode, "--merge" in done.stderr, "--branch" in done.stderr) == (1, True, True)
    ok(box.stockade("apply", "--merge"))
    assert snapshot(box.project)["file"] == ("0o100775", BOTH.encode())
    assert (text(box, "added"), waiting(box)) == ("new\n", [])


def test_a_merge_is_not_undone_by_applying_the_rest(box):
    review(box, f"{AGENT}; echo x > .mcp.json; echo two > other")
    on_host(box, USER)
    ok(box.stockade("apply", "--merge", "file"))
    assert changed(box) == {".mcp.json": "added", "other": "modified"}
    assert review(box, "cat file", "--resume", "latest") == BOTH
    ok(box.stockade("apply", "--protected"))
    assert (text(box), text(box, "other")) == (BOTH, "two\n")


def test_a_true_conflict_leaves_markers_once_and_the_held_copy(box):
    review(box, f"{AGENT}; echo two > other")
    on_host(box, edit(2, "user"))
    [run] = waiting(box)
    marked = numbered(n2=f"<<<<<<< yours\nuser\n=======\nagent\n>>>>>>> run {run}")
    for _ in range(2):
        done = box.stockade("apply", "--merge")
        assert (done.returncode, text(box), text(box, "other")) == (1, marked, "two\n")
        assert "+agent" in ok(box.stockade("diff"))
    ok(box.stockade("discard"))
    assert text(box) == marked


@pytest.mark.parametrize(
    ("agent", "user"),
    [
        ("rm file", USER),
        (AGENT, "rm file"),
        (r"printf 'a\0' > file", r"printf 'b\0' > file"),
        ("rm file; mkdir file; touch file/in", USER),
        ("rm file; ln -s other file", USER),
    ],
)
def test_what_takes_no_markers_stays_as_the_user_has_it(box, agent, user):
    review(box, f"{agent}; echo two > other")
    on_host(box, user)
    before = snapshot(box.project, [".git", "other"])
    done = box.stockade("apply", "--merge")
    assert (done.returncode, "\n  file\n" in done.stderr) == (1, True)
    assert (snapshot(box.project, [".git", "other"]), text(box, "other")) == (before, "two\n")
    assert "file" in changed(box)


@pytest.mark.parametrize("who", ["agent", "user"])
def test_an_edit_follows_the_other_sides_rename(box, who):
    move = {who: "; mkdir d; git mv file d/moved"}
    review(box, f"{AGENT}{move.get('agent', '')}; {COMMIT} agent")
    on_host(box, f"{USER}{move.get('user', '')}; {COMMIT} user")
    ok(box.stockade("apply", "--merge"))
    assert (text(box, "d/moved"), box.git("ls-files")) == (BOTH, "d/moved\nother\n")
    assert box.git("status", "-s") == ""


@pytest.mark.parametrize("obstacle", ["echo mine > d", "ln -s other d", "mkdir -p d/moved/mine"])
def test_an_edit_stays_where_it_is_if_the_renamed_file_cannot_arrive(box, obstacle):
    review(box, "mkdir d; mv file d/moved; echo two > other")
    on_host(box, f"{USER}; {obstacle}")
    done = box.stockade("apply", "--merge")
    assert (text(box), text(box, "other")) == (numbered(n39="user"), "two\n")
    assert (done.returncode, "\n  file\n" in done.stderr) == (1, True)


def test_both_sides_commits_are_joined_and_what_is_uncommitted_stays_so(box):
    review(box, f"{AGENT}; {COMMIT} one; touch a; {COMMIT} two; echo agent > loose")
    on_host(box, f"{USER}; {COMMIT} mine; echo staged > other; git add other; echo x >> other")
    ok(box.stockade("apply", "--merge"))
    assert box.git("show", "HEAD:file", ":other") == f"{BOTH}staged\n"
    assert box.git("log", "--no-walk=unsorted", "--format=%s", "HEAD^", "HEAD^2") == "mine\ntwo\n"
    assert box.git("log", "-1", "--format=%an") == "Agent\n"
    assert box.git("status", "-s") == "MM other\n?? loose\n"
    box.git("fsck", "--strict")


def test_a_staged_edit_to_a_file_that_the_run_committed_stays_staged(box):
    review(box, f"{AGENT}; {COMMIT} agent")
    on_host(box, f"{USER}; git add file")
    ok(box.stockade("apply", "--merge"))
    assert (box.git("status", "-s"), box.git("show", ":file")) == ("M  file\n", BOTH)


@pytest.mark.parametrize("then", ["commit", "abort"])
def test_conflicting_commits_stop_as_gits_own_merge_does(box, then):
    review(box, f"{AGENT}; echo two > other; {COMMIT} agent")
    on_host(box, f"{edit(2, 'user')}; {COMMIT} user")
    assert box.stockade("apply", "--merge").returncode == 1
    assert (box.git("status", "-s"), "=======" in text(box)) == ("UU file\nM  other\n", True)
    refused(box.stockade("apply", "--merge"), "merge is in progress")
    if then == "commit":
        on_host(box, "echo both > file; git commit -qa --no-edit")
        assert box.git("log", "-1", "--format=%s", "HEAD^2") == "agent\n"
    else:
        on_host(box, "git status; git merge --abort")
        assert (text(box), text(box, "other")) == (numbered(n2="user"), "one\n")
        ok(box.stockade("apply", "--branch", "agent"))
        assert box.git("show", "agent:other") == "two\n"


def test_the_commits_follow_the_user_to_another_branch(box):
    review(box, f"{AGENT}; {COMMIT} agent")
    on_host(box, f"git switch -qc mine; {USER}; {COMMIT} user")
    ok(box.stockade("apply", "--merge"))
    assert (box.git("status", "-sb"), box.git("show", "HEAD:file")) == ("## mine\n", BOTH)


def test_a_tag_that_both_made_stays_the_users(box):
    review(box, f"touch a; {COMMIT} agent; git tag v1")
    box.git("tag", "v1")
    done = box.stockade("apply", "--merge")
    assert (done.returncode, "refs/tags/v1" in done.stderr) == (1, True)
    assert box.git("log", "--format=%s%d") == "agent (HEAD -> main)\nfirst (tag: v1)\n"


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_file_that_the_host_only_touched_is_no_conflict(box, when):
    time.sleep(0.02)
    for number in range(80):  # so that the start copies none of those under test
        box.write(f"newer/{number}", "")
    box.git("status")
    user = (
        "touch other; echo x > file; git stash -q; git switch -qc b; git switch -q main; git gc -q"
    )
    run = box.spawn(f"{AGENT}; git rm -q other; git commit -qam work; echo ready; cat", "--review")
    if when == "after":
        run.communicate()
    on_host(box, user)
    run.stdin.closed or run.communicate()
    ok(box.stockade("apply"))
    assert (text(box), box.git("status", "-suno")) == (numbered(n2="agent"), "")


def test_an_edit_that_keeps_the_size_and_the_time_is_a_conflict(box):
    review(box, "echo two > other")
    was = (box.project / "other").stat()
    os.utime(box.write("other", "uno\n"), ns=(was.st_atime_ns, was.st_mtime_ns))
    assert (box.stockade("apply").returncode, text(box, "other")) == (1, "uno\n")


def test_what_was_staged_before_the_run_is_no_conflict(box):
    on_host(box, f"{USER}; git add file")
    review(box, f"{AGENT}; {COMMIT} work")
    ok(box.stockade("apply"))
    assert (box.git("show", "HEAD:file"), box.git("status", "-s")) == (BOTH, "")


def test_a_remote_that_both_fetched_is_no_conflict(box):
    review(box, f"touch a; {COMMIT} work; git update-ref refs/remotes/o/main HEAD")
    box.git("update-ref", "refs/remotes/o/main", "HEAD")
    ok(box.stockade("apply"))
    assert box.git("log", "--format=%s%d") == "work (HEAD -> main)\nfirst (o/main)\n"
