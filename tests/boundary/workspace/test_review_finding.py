"""The commands find the work that waits, and take parts of it."""

import json
import os
import re
import shutil

import pytest

from support.box import CANARY, ok, refused, snapshot
from support.reviews import changed, on_host, review, waiting

FILES = dict.fromkeys(("gone/a", "gone/deep/b", "kept/c", "turned"), "old\n")
WORK = """
    echo two | tee file kept/c; rm -r gone turned; mkdir -p new/deep turned
    touch new/deep/x turned/in wanted; chmod 700 kept
"""


def test_an_empty_latest_run_points_at_those_that_hold_work(box, kind):
    review(box, "touch new")
    [run] = waiting(box)
    assert f"stockade diff {run}" in box.sh("true", "--review").stderr
    assert run not in box.sh("true", "--review", "-q").stderr + box.sh("true").stderr
    for verb in ("diff", "apply", "discard"):
        done = box.stockade(verb)
        assert (done.returncode, f"stockade {verb} {run}" in done.stderr) == (0, True)
    refused(box.stockade("apply", "new"), f"stockade apply {run} new")
    assert os.listdir(box.project) == []
    assert review(box, "ls; touch more", "--resume", "latest") == "new\n"
    ok(box.stockade("apply", run))
    assert sorted(os.listdir(box.project)) == ["more", "new"]
    refused(box.run("--resume", "latest", "true"), "holds a review")


def test_work_from_before_the_index_is_mentioned_until_it_is_applied(user_box):
    box = user_box
    review(box, "touch new")
    [run] = waiting(box)
    shutil.rmtree(box.state / "reviews")
    review(box, "touch other", "-q")
    assert box.sh("true", "--review").stderr.count("stockade diff") == 2
    ok(box.stockade("apply", run))
    assert box.sh("true", "--review").stderr.count("stockade diff") == 1
    assert not (box.state / "reviews" / run).exists()
    [other] = waiting(box)
    (box.state / "runs" / other / "run.json").write_text("{")
    assert "is damaged" in box.sh("true", "--review").stderr
    assert (box.state / "reviews" / other).exists()


@pytest.mark.parametrize("paths", ["file gone new/deep/x turned kept", "gone/deep/b", "."])
def test_discarded_paths_are_the_hosts_again(box, kind, paths):
    box.repository(FILES)
    before = snapshot(box.project, [".git"])
    review(box, WORK)
    everything = changed(box)
    ok(box.stockade("discard", *paths.split()))
    left = {"gone/deep/b": everything.keys() - {paths}, ".": set()}.get(paths, {"wanted"})
    assert changed(box).keys() == left
    if paths != ".":
        assert review(box, "cat gone/deep/b", "--resume", "latest") == "old\n"
    ok(box.stockade("apply"))
    after = snapshot(box.project, [".git"])
    assert after["gone/deep/b"] == before["gone/deep/b"]
    assert "gone/a" not in after if paths == "gone/deep/b" else after.keys() - before.keys() == left


def test_discarding_a_conflict_lets_the_rest_apply(box, kind):
    box.repository()
    review(box, "echo agent > file; touch new")
    on_host(box, "echo mine > file")
    refused(box.stockade("discard", "mistyped"), "no change at")
    refused(box.stockade("discard", ""), "empty word")
    ok(box.stockade("discard", "file"))
    ok(box.stockade("apply"))
    assert box.git("status", "-s") == " M file\n?? new\n"
    assert (box.project / "file").read_text() == "mine\n"


def test_one_quarantined_file_can_be_discarded(box):
    ok(box.sh("echo x > .mcp.json; echo x > .zshrc"))
    ok(box.stockade("discard", ".zshrc"))
    assert changed(box) == {".mcp.json": "added"}


def test_runs_says_what_each_was_and_stores_no_secret(box, kind):
    box.repository()
    box.script("job.sh", "sleep 1; touch a b; git add a; git commit -qm work")
    ok(box.run("--review", "./job.sh", "test", f"--token={CANARY}", CANARY, f"-p{CANARY}"))
    ok(box.sh(f"KEY={CANARY} true"))
    line = r"\ds +0 +review +yes: 2 changes, 1 commit +job.sh test --token \.\.\.\n"
    assert re.search(line, ok(box.stockade("runs")))
    run = json.loads(ok(box.stockade("runs", "--json")))[1]
    assert run["ended"] - run["started"] > 1
    assert box.host("grep", "-r", CANARY, box.state).stdout == ""
