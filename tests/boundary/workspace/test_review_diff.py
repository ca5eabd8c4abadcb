"""A diff shows what the run changed, whatever the user does to the same files."""

import os
import shutil
import time

import pytest

from support import system
from support.box import ok, refused, snapshot
from support.reviews import changed, report, review, use_layer

LINES = "".join(f"line {number}\n" for number in range(1, 41))
AGENT = "sed -i 's/^line 2$/agent/' file"
USER = "sed -i 's/^line 39$/user/' file"
BOTH = LINES.replace("line 2\n", "agent\n").replace("line 39\n", "user\n")


def beside(box, agent, user, when):
    if when == "after":
        review(box, agent)
        ok(box.host("sh", "-c", user))
    else:
        run = box.spawn(f"{agent}; echo ready; read x", "--review")
        ok(box.host("sh", "-c", user))
        run.communicate("\n")
        assert run.returncode == 0


def bury(box):
    """Newer files, so that the one under test is not among those copied at the start."""
    time.sleep(0.02)
    for number in range(80):
        box.write(f"newer/{number}", "")


def edits(text):
    lines = text.splitlines()
    return [x for x in lines if x.startswith(("+", "-")) and not x.startswith(("+++", "---"))]


def git_apply(box):
    return box.host("git", "apply", input=ok(box.stockade("diff", "--patch")))


@pytest.mark.parametrize("source", ["end of the run", "git", "start of the run"])
def test_the_patch_keeps_the_users_edit(box, kind, source):
    box.repository({"file": LINES}) if source == "git" else box.write("file", LINES)
    if source != "start of the run":
        bury(box)
    beside(box, AGENT, USER, "after" if source == "end of the run" else "during")
    assert edits(ok(box.stockade("diff"))) == ["-line 2", "+agent"]
    ok(git_apply(box))
    assert (box.project / "file").read_text() == BOTH


@pytest.mark.parametrize("when", ["during", "after"])
def test_no_other_act_of_the_users_shows_in_reverse(box, kind, when):
    names = ("deleted", "renamed", "chmodded", "removed", "rewritten")
    box.repository(dict.fromkeys(names, "old\n"))
    bury(box)
    agent = "echo new | tee -a deleted renamed chmodded made >/dev/null; rm removed"
    user = (
        "rm deleted; mv renamed away; chmod +x chmodded; echo mine | tee -a made removed rewritten"
    )
    beside(box, f"{agent}; echo old > rewritten", user, when)
    modified = dict.fromkeys(names[:3], "modified")
    assert changed(box) == modified | {"made": "added", "removed": "deleted"}
    assert {c["old_mode"] for c in report(box)["changes"]} == {"100644", None}
    assert "mode" not in ok(box.stockade("diff", "--stat"))
    assert sorted(edits(ok(box.stockade("diff")))) == ["+new"] * 4 + ["-old"]
    before = snapshot(box.project)
    assert git_apply(box).returncode
    assert snapshot(box.project) == before
    ok(box.host("git", "apply", input=ok(box.stockade("diff", "--patch", "chmodded"))))
    assert snapshot(box.project)["chmodded"] == ("0o100755", b"old\nnew\n")


@pytest.mark.parametrize("why", ["uncommitted", "filtered", "never kept"])
def test_an_original_that_cannot_be_known_is_not_guessed(box, kind, why):
    if why == "filtered":
        box.write(".gitattributes", "file filter=upper\n")
        box.git("init")
        box.git("config", "filter.upper.clean", "tr a-z A-Z")
    box.repository({"file": LINES})
    if why == "uncommitted":
        box.write("file", LINES.replace("line 20", "LINE 20"))
    bury(box)
    beside(box, f"{AGENT}; echo x > other", USER, "during")
    if why == "never kept":  # as in a run that an earlier release held
        for folder in (
            *box.state.glob("runs/*/held/*/originals"),
            *box.state.glob("runs/*/held/indexes"),
        ):
            shutil.rmtree(folder)
    done = box.stockade("diff", "--patch")
    refused(done, "file", "not known")
    assert done.stdout == ""
    text = ok(box.stockade("diff"))
    assert (edits(text), "original is not known" in text) == (["+x"], True)
    assert [c["original_known"] for c in report(box)["changes"]] == [False, True]
    assert edits(ok(box.stockade("diff", "--patch", "other"))) == ["+x"]


def test_originals_are_kept_when_the_launcher_is_killed(box, kind):
    box.write("file", LINES)
    bury(box)
    run = box.spawn(f"{AGENT}; echo ready; sleep 600", "--review")
    processes = system.descendants(run.pid)
    run.kill()
    box.wait_until_gone(processes)
    ok(box.host("sh", "-c", USER))
    ok(git_apply(box))
    assert (box.project / "file").read_text() == BOTH


def test_a_quarantined_file_is_not_set_against_the_users_later_one(box):
    ok(box.sh("echo agent > .envrc; git init -q new; git -C new config core.pager evil"))
    box.write(".envrc", "mine\n")
    box.git("-C", "new", "config", "user.name", "mine")
    text = ok(box.stockade("diff"))
    assert ("+agent" in text, "evil" in text, "mine" in text) == (True, True, False)
    assert changed(box)[".envrc"] == "added"


@pytest.mark.parametrize(
    "damage", ["rm -r .git/refs; touch .git/refs", "truncate -s 70M .git/packed-refs"]
)
def test_a_damaged_git_directory_does_not_cost_the_files(box, kind, damage):
    box.repository()
    review(box, f"echo two > file; git commit -qam work; {damage}")
    assert "+two" in ok(box.stockade("diff"))
    ok(box.stockade("apply", "."))
    assert (box.project / "file").read_text() == "two\n"
    assert box.git("log", "--format=%s") == "first\n"


def test_a_file_that_the_copy_cannot_read_is_named(user_box):
    use_layer(user_box, "copy")
    os.chown(user_box.write("foreign", mode=0o600), 0, 0)
    done = user_box.sh("echo ran", "--review")
    assert (ok(done), "may not read: foreign" in done.stderr) == ("ran\n", True)
