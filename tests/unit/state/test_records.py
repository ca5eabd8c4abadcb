"""Typed records are stored as the released version stored them."""

import json
import os

import pytest

from stockade.errors import StockadeError
from stockade.state import audit, events, homes, trust, unswept
from stockade.state.baseline import Baseline, Repo
from stockade.state.folder import State

REFUSAL = events.Connect("http", "a.test", 80, "deny", "unlisted")


def test_only_a_count_of_one_and_an_absent_error_are_omitted():
    target = {"event": "connect", "route": "http", "host": "a.test", "port": 80}
    verdict = {"decision": "deny", "reason": "unlisted", "rule": None, "hint": None}
    assert events.to_json(REFUSAL) == target | verdict
    assert events.to_json(REFUSAL._replace(count=2))["count"] == 2
    assert events.to_json(events.End(0)) == {"event": "end", "status": 0}


def test_a_log_is_read_past_unknown_and_damaged_lines(tmp_path):
    path, warnings = str(tmp_path / "log"), []
    log = audit.AuditLog("run", [descriptor := audit.open_log(path)])
    os.write(descriptor, b'{"v": 1, "event": "later"}\n{"v": 1, "ev')
    log.record(events.Lookup(*REFUSAL))
    os.write(descriptor, b'{"v": 1, "event": "relink", "path": "/a", "later": 1}\n')
    os.close(descriptor)
    found = list(audit.incidents(path, warnings.append))
    assert [type(event) for event in found] == [events.Lookup, events.Relink]
    assert found == [REFUSAL, ("/a",)] and len(warnings) == 1
    assert list(audit.follow(path, bool, warnings.append))[-1]["later"] == 1


def test_an_unswept_record_opens_with_or_without_a_git_snapshot(tmp_path):
    repo = Repo("/w/.git", "/w/.git", "/w")
    directory = unswept.GitDirectory({"refs": 1}, {}, {"HEAD": "x"}, {}, "/copies")
    snapshot = unswept.GitSnapshot(1, {}, {repo.gitdir: directory})
    baseline = Baseline([], [], {}, [], [], {"/w": True}, {}, [repo])
    record = unswept.Unswept(baseline, {}, {repo: [".env"]}, snapshot, swept=True)
    record.save(str(path := tmp_path / "run"))
    assert unswept.parse(path.read_text())[1:] == record[1:]
    stored = json.loads(path.read_text())
    del stored["git"], stored["swept"]
    earlier = unswept.parse(json.dumps(stored))
    assert earlier.baseline.repos == [repo] and not (earlier.swept or earlier.git.directories)


def test_writable_places_survive_a_full_disk_but_not_other_damage(tmp_path):
    places = State(str(tmp_path), print).writable
    (tmp_path / "writable.jsonl").write_text('\n"/cut')
    places.add(["/a", "/b"])
    places.forget("/b")
    assert places.load() == {"/a"}
    (tmp_path / "writable.jsonl").write_text('"/a"\n"/cut\n"\n"/b"')  # two cuts make no whole
    assert places.load() == {"/a", "/b"}
    (tmp_path / "writable.jsonl").write_text("/unquoted")
    with pytest.raises(StockadeError, match="damaged"):
        places.load()


def test_trust_is_for_one_workspace(tmp_path):
    state = State(str(tmp_path), print)
    trust.Trust("/a", {"/a/stockade.yaml": "1"}).save(state)
    assert trust.load(state, "/a").files == {"/a/stockade.yaml": "1"}
    assert trust.load(state, "/b").files == {}


def test_a_mount_point_that_was_cut_short_is_passed_over():
    point = homes.MountPoint("/.gitconfig", "")
    assert list(homes.mount_points(['["/a', point.line()])) == [point]
