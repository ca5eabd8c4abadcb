"""What the driver makes of a node's reply, and what it will not send to one. No Ray is needed."""

import io
import json
import os
import stat
import tarfile
from pathlib import Path

import pytest

from stockade.errors import StockadeError
from stockade.graph.check import document
from stockade.graph.check.compiled import Compiled
from stockade.graph.cluster import replies
from stockade.graph.cluster.orders import DriverLoader
from stockade.host.facts import HostFacts
from stockade.state import held

FILE, FOLDER, LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE
END = {"v": 1, "time": "2026-01-05T10:15:02.000Z", "run": "other", "event": "end", "status": 0}


@pytest.fixture
def layer(tmp_path):
    (tmp_path / "outside").mkdir()
    made = held.new_layer(str(tmp_path / "run"), held.COPY, "/project")
    made.excluded.append("/project/.env")
    made.save()
    return made


def fill(layer, *members):
    with tarfile.TarFile(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, kind, *link in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.linkname = kind, 0o6755, "".join(map(str, link))
            tar.addfile(member)
    replies.fill_layers(io.BytesIO(file.getvalue()), layer.run_folder)


def test_files_arrive_in_the_layer_without_set_id_bits_or_hidden_paths(layer):
    fill(layer, ("project/a", FOLDER), ("project/a/b", FILE), ("project/.env", FILE))
    assert os.listdir(layer.files) == ["a"]
    assert stat.S_IMODE(os.stat(f"{layer.files}/a/b").st_mode) == 0o755


@pytest.mark.parametrize(
    "members",
    [
        [("project/../../../outside/x", FILE)],
        [("/project/x", FILE)],
        [("project", LINK, "OUTSIDE")],
        [("elsewhere/x", FILE)],
        [("project/a", LINK, "OUTSIDE"), ("project/a/x", FILE)],
        [("project/a", FOLDER), ("project/a", LINK, "OUTSIDE"), ("project/a/x", FILE)],
        [("project/a", tarfile.LNKTYPE, "/etc/passwd")],
        [("project/a", tarfile.BLKTYPE)],
    ],
)
def test_a_node_cannot_write_outside_the_layer(layer, tmp_path, members):
    outside = tmp_path / "outside"
    before = outside.stat()
    with pytest.raises((StockadeError, NotADirectoryError)):
        fill(layer, *([outside if part == "OUTSIDE" else part for part in m] for m in members))
    assert outside.stat() == before


def test_a_file_replaces_a_link_and_is_not_written_through_it(layer, tmp_path):
    fill(layer, ("project/a", LINK, tmp_path / "outside/x"), ("project/a", FILE))
    assert not os.listdir(tmp_path / "outside") and os.listdir(layer.files) == ["a"]


def reply(log, **changes):
    fields = replies.Report("node", "1", "", "", False, [], f"{json.dumps(log)}\n", [])._asdict()
    return json.dumps(list((fields | changes).values())).encode() + b"\n"


def test_a_log_is_written_afresh_for_the_run_here():
    [(line, _)] = replies.log_entries(replies.read(reply(END | {"more": 1}))[0], "mine")
    assert json.loads(line) == END | {"run": "mine"}


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"[]", b"7", b"[" * 100_000, reply(END, lines=[1]), reply(END, result=None)),
        *map(reply, ([], {}, END | {"status": "0"}, END | {"time": "\x1b"}, END | {"event": "x"})),
    ],
    ids=lambda data: str(data[-30:]),
)
def test_a_damaged_reply_is_refused(data):
    with pytest.raises(StockadeError, match="damaged"):
        list(replies.log_entries(replies.read(data)[0], "mine"))


@pytest.mark.parametrize(
    "profile",
    [
        {"network": {"forward": 6379}},
        {"network": {"publish": 8000}},
        {"network": {"unlisted": "ask"}},
        {"git": [{"remote": "https://api.test/app.git", "push": "agent/*", "hold": True}]},
        {"home": "project"},
    ],
)
def test_what_would_be_lost_on_a_node_is_refused(places, state, profile):
    path = Path(places.workspace, "graph.yaml")
    path.write_text(json.dumps({"agents": {"fix": {"run": "sh", "profile": profile}}}))
    given = (document.load(str(path), state), HostFacts(places, state, os.environ, os.getuid()))
    assert Compiled(*given, True).jobs
    with pytest.raises(StockadeError, match=r"graph\.yaml:1: .* does not work with --ray"):
        Compiled(*given, True, loader=DriverLoader)
