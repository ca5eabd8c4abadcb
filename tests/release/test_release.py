"""What each pinned release stored still opens, and every name that it showed is still there."""

import base64
import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from release import archive, scene, surface
from support.box import USER, ok, refused

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/state.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=[USER, 0], ids=["user", "root"])
def box(request, release):
    with closing(scene.Scene(request.param)) as box:
        archive.restore(box, release / "state.tar.xz")
        yield box


def test_no_name_has_disappeared(serve):
    with closing(scene.Scene(USER)) as box:
        scene.build(box, serve)
        today = set(surface.collect(box, sys.executable))
    assert RELEASES
    for release in RELEASES:
        pinned = (release / "surface.txt").read_text().splitlines()
        assert [name for name in pinned if name not in today] == []


def test_trust_and_homes(box):
    box.enter("trusted")
    assert ok(box.sh("echo $FROM_PROFILE; cat ~/note")) == "trusted\nproject\n"
    assert ok(box.sh("cat ~/note", "--home", "shared:team")) == "shared\n"
    box.write("more.yaml", "env: {set: {FROM_PROFILE: changed}}\n")
    refused(box.sh("true"), "more.yaml", "has changed")


def test_runs_and_logs(box):
    box.enter("logged")
    [run] = box.json("runs")
    assert (run["status"], run["mode"], run["live"]) == (7, "direct", False)
    assert "other.test:8080" in ok(box.stockade("log"))
    blocked = ok(box.stockade("log", "--blocked", "--json")).splitlines()
    assert {json.loads(line)["host"] for line in blocked} == {"sub.wild.test", "six.test"}
    ok(box.stockade("clean", "--all"))
    left = {Path(each["workspace"]).name for each in box.json("runs", "--all")}
    assert "logged" not in left and left >= {"overlay", "copy", "quarantined", "pushed"}


@pytest.mark.parametrize("name", ["quarantined", "crashed"])
def test_quarantined_files_come_back(box, name):
    box.enter(name)
    planted = box.project / ".mcp.json"
    assert planted.exists() == (name == "crashed")
    assert ".mcp.json" in ok(box.stockade("diff"))
    assert not planted.exists()
    ok(box.stockade("apply", "--protected"))
    assert planted.read_text() == "{}\n"


@pytest.mark.parametrize("kind", ["overlay", "copy"])
def test_a_review_is_resumed_and_applied(box, kind):
    box.enter(kind)
    [run] = box.json("runs")
    [layer] = box.state.glob(f"runs/{run['id']}/held/*/layer.json")
    assert json.loads(layer.read_text())["kind"] == kind
    assert "+two" in ok(box.stockade("diff", "--patch"))
    assert ok(box.sh("ls folder; echo more >> loose", "--resume", run["id"])) == "new\n"
    box.write("kept", "the user's\n")
    ok(box.stockade("apply"))
    assert " ".join(sorted(os.listdir(box.project))) == ".git file folder kept link loose tool"
    assert os.listdir(box.project / "folder") == ["new"]
    texts = [(box.project / name).read_text() for name in ("link", "loose", "kept")]
    assert texts == ["one\ntwo\n", "loose\nmore\n", "the user's\n"]
    assert os.access(box.project / "tool", os.X_OK)
    for branch in ("main", "side"):
        assert box.git("log", "--format=%s", branch) == "Second line\nfirst\n"


@pytest.mark.parametrize("kind", ["overlay", "copy"])
def test_a_review_is_applied_only_where_the_host_is_as_it_was(box, kind):
    box.enter(kind)
    box.write("loose", "the user's\n")
    assert "loose" in (done := box.stockade("apply")).stderr and done.returncode
    assert (box.project / "file").read_text() == "one\n"
    (box.project / "loose").unlink()
    ok(box.stockade("apply"))
    assert (box.project / "file").read_text() == "one\ntwo\n"


def test_a_held_push_is_sent(box, serve):
    box.enter("pushed")
    forge = serve(box.forge(), *scene.FORGE)
    [push] = box.json("approve")
    ok(box.stockade("approve", push["id"]))
    assert box.git("-C", box.outside / "app.git", "show", "agent/fix:file") == "one\ntwo\n"
    assert base64.b64decode(forge.seen[-1][2]["Authorization"][6:]).endswith(scene.TOKEN.encode())


def test_a_paused_graph_goes_on(box):
    box.enter("graph")
    [held] = box.json("approve")
    ok(box.stockade("approve", held["id"]))
    reader, actor = box.json("graph", "run", "--resume", "graph.yaml")["agents"]
    assert (reader["detail"], actor["state"]) == ("kept from before", "done")
    assert json.loads((box.project / "got").read_text()) == "hello"
