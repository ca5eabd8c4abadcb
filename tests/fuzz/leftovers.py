"""What a sandbox leaves for a later look: an index, a to-do list, settings, changes and output."""

import hashlib
import io
import json
import os
import stat
import tarfile
import tempfile
from pathlib import Path

from fuzz import attempt, cut, target
from fuzz.repositories import GIT, _repository
from stockade.errors import StockadeError
from stockade.git import command, entries, hazards, index, patch
from stockade.graph.cluster import archive, replies
from stockade.run import scrollback, seeds
from stockade.run.screen import Screen


def _index(version):
    with _repository() as repo:
        rows = b"".join(b"100644 %s\t%s\0" % (b"1" * 40, n) for n in (b"a/b/c", b"a/b/d", b"e"))
        words = ("update-index", f"--index-version={version}", "-z", "--index-info")
        GIT.run(*words, data=rows, folder=repo.top)
        GIT.run("write-tree", "--missing-ok", folder=repo.top)
        return Path(repo.gitdir, "index").read_bytes()[:-20]


@target(_index(2), _index(4))
def index_file(data):
    """If both can read it, git finds the same entries."""
    data += hashlib.sha1(data).digest()
    if not (found := attempt(index.parse, data, "sha1")):
        return None
    attempt(list, index.under_false_trees(found, "sha1"))
    with _repository() as repo:
        Path(repo.gitdir, "index").write_bytes(data)
        words = ("ls-files", "-z", "--sparse")
        listed = attempt(GIT.run, *words, folder=repo.top, refusal=command.GitError)
    if listed is not None and b"link" not in found.extensions:
        assert listed.split(b"\0")[:-1] == [entry.name for entry in found.entries]
    return found


@target(b"pick 1234 a\n exec b\nx\nu refs/heads/c\nupdate-ref refs/d\n", b"ref: refs/replace/a\n")
def git_directory_file(data):
    """What is left in a dangerous file's place is not dangerous itself."""

    def judged(name, content):
        return hazards.in_new(
            "/g", name, hazards.Area(lambda _: stat.S_IFREG, lambda _: content), GIT
        )

    names = {*hazards.UNFINISHED, "HEAD", "objects/info/alternates"} - {"sequencer/opts"}
    dangers = {name: judged(name, data) for name in names}
    for name, danger in dangers.items():
        assert not (danger and danger.harmless and judged(name, danger.harmless))
    return any(dangers.values())


@target(b'{"a": {"b": 2}, "c": [1]}', b"c = 1\n[a]\nd = 1979-05-27\n")
def saved_settings(data):
    """Whatever an agent saved in its copy, the user's change arrives."""
    merged = []
    for name, old, new in (("s.json", b'{"z": 1}', b'{"z": 2}'), ("s.toml", b"z = 1", b"z = 2")):
        if text := attempt(seeds._merged, name, old, new, data):
            assert seeds.formats.parse(name, text)["z"] == 2
            merged.append(text)
    return merged


@target(b"a\nb\nc\n\xffa\nc\nd", b"\0a\xff\0b", b"a\r\n\xff")
def file_patch(data):
    """git apply makes the new content of the old."""
    old, _, new = data[:4096].partition(b"\xff")
    sides = (patch.Side("a b", entries.FILE, content) for content in (old, new))
    if text := patch.between(*sides, binary=True).text:
        with _repository() as repo:
            (file := Path(repo.top, "a b")).write_bytes(old)
            GIT.run("apply", "--whitespace=nowarn", data=text, folder=repo.top)
            assert file.read_bytes() == new
    return text


@target(b"\x1b[?1049h\x1b[1;31m\x1b[>1u\x1b[2;5r\x1b]0;a\a\x1b(0", b"\x1b[6n\x1b[?25l\x1b[")
def terminal_output(data):
    """However it is cut, undoing it leaves nothing to undo."""
    whole, pieces = Screen(), Screen()
    whole.feed(data)
    for part in cut(data):
        pieces.feed(part)
    undo = whole.undo()
    assert undo == pieces.undo()
    assert len(undo) < 1000 and not scrollback.answers(undo)
    assert len(scrollback.without_effects(data)) <= len(data)
    return undo


def _archive():
    with tarfile.TarFile(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, kind in (("a", tarfile.DIRTYPE), ("a/l", tarfile.SYMTYPE), ("a/m", b"0")):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, "../../beside", 0o700
            tar.addfile(member)
    return file.getvalue()[:1536]


def _with_checksums(data):
    for at in range(0, len(data), 512):
        block = data[at : at + 512].ljust(512, b"\0")
        total = sum(block[:148] + b" " * 8 + block[156:])
        yield block[:148] + b"%06o\0 " % total + block[156:]


@target(_archive())
def node_archive(data):
    """Nothing lands outside its place."""
    file = io.BytesIO(b"".join(_with_checksums(data[:8192])))
    with tempfile.TemporaryDirectory() as folder:
        (top := Path(folder, "top").resolve()).mkdir()
        (beside := Path(folder, "beside")).mkdir()
        places = (lambda path: f"{top}{path}", lambda _: False)
        attempt(archive.unpack, file, *places, refusal=(StockadeError, OSError))
        assert sorted(os.listdir(folder)) == ["beside", "top"] and not os.listdir(beside)
        return os.listdir(top)


_EVENT = {"time": "2026-01-01T00:00:00.000Z", "event": "end", "status": 0, "v": 1, "run": "a"}


@target(json.dumps(["n", "1", "", "", False, ["a"], json.dumps(_EVENT) + "\n", []]).encode())
def node_report(data):
    """Each line of its log is written afresh, as one line of this run's."""
    if not (found := attempt(replies.read, data, refusal=StockadeError)):
        return None
    found[0].failure()
    lines = attempt(list, replies.log_entries(found[0], "here"), refusal=StockadeError)
    for line, _ in lines or ():
        assert line.count(b"\n") == 1 and json.loads(line)["run"] == "here"
    return lines
