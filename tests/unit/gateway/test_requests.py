"""The pure parts of inspection."""

import base64
import gzip
import hashlib
import io
import json
import random
import subprocess
import zipfile
import zlib
from contextlib import suppress
from urllib.parse import quote_plus

import pytest

from stockade.gateway.inspect import fingerprints, leaks, masking
from stockade.git import packs, protocol
from stockade.policy import urlpaths

LINE = 'Salaries: "Zoë" 91,000 + bonus\tC:\\pay/2027 & more'.encode()


@pytest.mark.parametrize(
    "path",
    [
        *("/a/../b", "/a/./b", "/a/..", "/a/%2e%2E/b", "/a/..;/b", "/a;x/b", "/a//b", "/a%2Fb"),
        *("/a\\b", "/a%5cb", "/a%00", "/a%252e", "/a%zz", "/a%c0%ae", "/a/.. /b", "/a#b", "a", "*"),
    ],
)
def test_an_ambiguous_path_has_no_reading(path):
    assert urlpaths.normalise(path) is None


def test_patterns():
    patterns = ["/repos/*/issues/**", "/a[1]"]
    yes = ["/repos/x/issues", "/repos/x/issues/", "/repos/x/issues/1/.well-known", "/a%5B1%5D"]
    no = ["/repos/x/y/issues", "/repos/x/issues2", "/Repos/x/issues", "/a1", "/"]
    found = [urlpaths.matches(patterns, urlpaths.normalise(path)) for path in yes + no]
    assert found == [True] * len(yes) + [False] * len(no)


def test_a_value_is_masked_however_the_stream_is_cut():
    choose, real = random.Random(3), b"sk-sk-real0123456789"
    for _ in range(3000):
        parts = choose.choices([real, real[:5], real[:-1], b"s", b" text "], k=6)
        data, cuts, at = b"".join(parts), [], 0
        while at < len(data):
            cuts.append(data[at : (at := at + choose.randint(1, 25))])
        passed = b"".join(masking.Mask({real: b""}).stream(cuts))
        assert len(passed) == len(data)
        assert real[3:] not in passed
        assert real in data or passed == data


def test_a_value_is_masked_wherever_it_lies_between_long_pieces():
    real, filler = b"sk-sk-real0123456789", bytes(20_000)
    for cut in range(-3, len(real) + 4):
        data = filler + real + filler + real[:-1] + filler
        at = len(filler) + cut
        passed = b"".join(masking.Mask({real: b""}).stream([data[:at], data[at:], filler]))
        shown = real[:cut] if 0 < cut < 4 else b""  # so few letters are not held back
        assert passed == data.replace(real, shown.ljust(len(real), b"*")) + filler


def test_a_value_that_is_longer_than_a_long_piece_is_masked():
    real = b"real" + b"%2F" * 16_000  # the longest value, as a URL has it
    pieces = [real[:3], real[3:20_000], real[20_000:]]
    assert b"".join(masking.Mask({real: b""}).stream(pieces)) == b"rea".ljust(len(real), b"*")


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", data)
    return file.getvalue()


def as_json(data):
    return json.dumps({"text": data.decode()}).encode()


@pytest.mark.parametrize(
    "encode",
    [
        *(bytes, as_json, gzip.compress, zipped, base64.encodebytes, base64.urlsafe_b64encode),
        lambda data: quote_plus(data).encode(),
        lambda data: as_json(as_json(data)),
        lambda data: as_json(base64.encodebytes(gzip.compress(data))),
        lambda data: gzip.compress(as_json(base64.b64encode(data))),
        lambda data: quote_plus(base64.b64encode(as_json(data))).encode(),
    ],
)
def test_the_tripwire_sees_through(encode):
    index, choose = (
        fingerprints.Index(dict.fromkeys(fingerprints.of(b"# Pay\n" + LINE), "notes")),
        random.Random(4),
    )

    def scan(text):
        data = b"-" * choose.randrange(9) + b" " + encode(b"x" * choose.randrange(9) + text + b"!")
        cut, each = choose.randrange(len(data)), leaks.Scan(index)
        each.feed(data[:cut])
        each.feed(data[cut:])

    for _ in range(50):
        scan(LINE.upper())
        with pytest.raises(leaks.Tripped):
            scan(LINE)


def test_short_lines_count_together_and_rules_do_not():
    assert fingerprints.of(b"PIN: 4815\n") == [b"PIN: 4815"]
    assert fingerprints.of(b"user: me\npin: 4815\n" + b"-" * 40) == [b"user: me\npin: 4815"]


def test_a_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(leaks, "_MAX_UNPACKED", 3_000_000)
    with pytest.raises(leaks.Tripped, match="unpacks to more"):
        leaks.Scan(fingerprints.Index({})).feed(gzip.compress(bytes(4_000_000)))
    with pytest.raises(ValueError, match="unpacks to more"):
        packs.unpack(sealed(b"PACK\0\0\0\2\0\0\0\1\xbf\xff\xff\xff\x7f" + zlib.compress(b"")), 20)


def sealed(data):
    return data + hashlib.sha1(data).digest()


@pytest.fixture
def git(tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):  # so that a seed bends the same pack in every run
        monkeypatch.setenv(f"GIT_{role}_DATE", "2020-02-02T02:02:02Z")

    def run(*words, data=b""):
        argv = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@a.test", *words]
        return subprocess.run(argv, input=data, capture_output=True, check=True).stdout

    return run


def history(git, folder, algorithm="sha1"):
    git("init", f"--object-format={algorithm}")
    (folder / "d").mkdir()
    for version in range(3):
        (folder / "d/file").write_text(" ".join(map(str, range(500 + version))))
        git("add", "d")
        git("commit", "-m", f"version {version}")


@pytest.mark.parametrize("deltas", ["--delta-base-offset", "--no-delta-base-offset"])
@pytest.mark.parametrize(("algorithm", "size"), [("sha1", 20), ("sha256", 32)])
def test_a_pack_reads_as_git_wrote_it(git, tmp_path, algorithm, size, deltas):
    history(git, tmp_path, algorithm)
    stray = git("hash-object", "-w", "--stdin", data=b"stray")
    listed = git("rev-list", "--objects", "HEAD") + stray
    objects = packs.unpack(git("pack-objects", "--stdout", deltas, data=listed), size)
    assert set(objects) == {line.split()[0] for line in listed.decode().splitlines()}
    shown = packs.describe(objects, contents=True)
    assert [[file["path"] for file in c["files"]] for c in shown["commits"]] == [["d/file"]] * 3
    assert [file["text"] for file in shown["others"]] == ["stray"]
    thin = git("pack-objects", "--stdout", "--revs", "--thin", data=b"HEAD\n^HEAD~\n")
    with pytest.raises(ValueError, match="does not carry"):
        packs.unpack(thin, size)


def test_bent_pushes_are_read_or_refused(git, tmp_path):
    history(git, tmp_path)
    pack = git("pack-objects", "--stdout", "--revs", "--delta-base-offset", data=b"HEAD\n")[:-20]
    commands = protocol.packet(b"%s %s refs/heads/a\0 atomic" % (b"0" * 40, b"1" * 40)) + b"0000"
    choose, read = random.Random(5), 0
    for _ in range(3000):
        bent = [bytearray(pack), bytearray(commands)]
        for data in bent:
            data[choose.randrange(len(data))] ^= 1 << choose.randrange(8)
        with suppress(ValueError):
            packs.describe(packs.unpack(sealed(bytes(bent[0])), 20), contents=True)
        with suppress(ValueError):
            read += len(protocol.parse_commands(bytes(bent[1])).updates)
    assert 0 < read < 3000
    with pytest.raises(ValueError, match="more than a pack"):
        packs.unpack(sealed(pack + b"hidden"), 20)
