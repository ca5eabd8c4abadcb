"""The fuzz targets on their seeds, and on input of each kind that has broken a parser."""

import base64
import gzip
import json
import random
import stat

import pytest

from fuzz import inspection, profiles, repositories, targets
from stockade.errors import StockadeError
from stockade.gateway.inspect import leaks
from stockade.gateway.protocols import sniffing
from stockade.git import hazards, packs
from stockade.graph.check.schema import Schema
from stockade.graph.execute import results
from stockade.host.user_config import with_host
from stockade.policy import document

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize("name", targets())
def test_a_target_accepts_its_seeds(name):
    check, seeds = targets()[name]
    assert seeds and all(map(check, seeds))


@pytest.mark.parametrize(
    ("parts", "is_http"),
    [
        ([b"A" * 300 + b" /" + b"a" * 300, b" HTTP/1.1\r\n"], True),
        ([b"\x1e", b"GET / HTTP/1.1\r\n"], True),
        ([b"\x85\r\n\xa0GET / HTTP/1.1\r\n"], True),
        *(
            ([b"A " + b"a" * n + b" HT" + b"a" * 99 + b"TP/" + b"a" * 253, b"a"], False)
            for n in (11, 251)
        ),
    ],
)
def test_a_first_line_reads_the_same_in_pieces(parts, is_http):
    assert any(map(sniffing.FirstLine().is_http, parts)) == is_http
    assert sniffing.is_http(b"".join(parts)) == is_http


def test_a_zip_member_is_searched_after_a_long_header():
    data = inspection.zipped(inspection.PRIVATE, "a" * 9000)
    assert inspection.trips([data[:3000], data[3000:6000], data[6000:]])
    assert not inspection.trips([inspection.zipped(b"public", "a" * 9000)])


def test_a_long_archive_inside_another_is_searched():
    filler = random.Random(1).randbytes(100_000).hex().encode()
    inner = base64.b64encode(gzip.compress(filler + inspection.PRIVATE))
    assert inspection.trips([gzip.compress(inner)])


def test_unfinished_gzip_streams_are_limited():
    assert not inspection.trips([b"\x1f\x8b\x08\x08" * 64])
    with pytest.raises(leaks.Tripped, match="more than can be searched"):
        leaks.Scan(inspection.INDEX).feed(b"\x1f\x8b\x08\x08" * 65)


@pytest.mark.parametrize(
    "delta",
    [
        b"\xac\x80\2\x80\2\xa0\1",  # for a base of another size
        b"\xac\2\1\0\1a",  # the reserved instruction
        b"\xac\2\x2c\xb2\1\xff\0",  # copies past the end of its base
        b"\xac\2\0",  # shorter than any that git takes
    ],
)
def test_a_delta_that_git_refuses_is_refused(delta):
    assert repositories.git_delta(delta) is None


def test_a_tree_is_read_from_its_start():
    entry = b"100644 a\0" + b"b" * 20
    assert repositories.git_trees(entry)["commits"][0]["files"][0]["path"] == "a"
    assert repositories.git_trees(b"junk" + entry) is None
    assert repositories.git_trees(b"40000 " * 40_000) is None


def test_long_paths_count_towards_the_size_of_trees(monkeypatch):
    monkeypatch.setattr(packs, "_MAX_STEPS", 1000)
    inner = b"".join(b"100644 %d\0%s" % (n, b"b" * 20) for n in range(100))
    assert repositories.git_trees(b"40000 d\0" + b"t" * 20 + inner)
    assert not repositories.git_trees(b"40000 %s\0" % (b"d" * 4000) + b"t" * 20 + inner)


@pytest.mark.parametrize("tag", [b"!%c0%80", b"!%ed%a0%80"])
def test_a_tag_that_is_not_text_is_refused(load, tag):
    with pytest.raises(StockadeError, match="not valid YAML"):
        load(b"home: %s project" % tag)


def test_a_refusal_quotes_the_ends_of_a_long_value(load):
    with pytest.raises(StockadeError, match=r"'a{199}\.\.\.a+' is not a host$"):
        load(f"network: {{allow: {'a' * 200_000}}}")


def test_json_may_escape_an_emoji(load):
    text = "\U0001f600 \\ud83d\\ude00"
    assert load(json.dumps({"env": {"set": {"A": text}}})).variables({})["A"].value == text
    assert load(r"env: {set: {A: '\ud83d\ude00'}}").variables({})["A"].value == r"\ud83d\ude00"


def test_a_keyword_of_a_later_draft_is_passed_over():
    array = DRAFT_7 | {"type": "array", "maxItems": 1, "prefixItems": [{"type": 5}]}
    assert Schema("s.json", profiles.as_json(**array, items=True)).free_text
    assert not Schema("s.json", profiles.as_json(**array, items={"type": "null"})).free_text


def test_a_profile_from_python_has_the_same_depth():
    assert document.as_tree(json.loads("[" * 17 + "]" * 17), 1)
    with pytest.raises(StockadeError, match="nested too deeply"):
        document.as_tree(json.loads("[" * 18 + "]" * 18), 1)


@pytest.mark.parametrize(
    "text",
    [
        *("a: !!bool b", "a: !!timestamp b", "a: &a [*a]", "[" * 5000, "a: [", "a", "network: [a]"),
        "env: &a {}\nnetwork: *a",  # the host would be added to both
    ],
    ids=lambda text: text[:20],
)
def test_a_host_is_not_saved_in_an_unusual_file(text):
    with pytest.raises(ValueError, match="unusual"):
        with_host(text, "a.test")


@pytest.mark.parametrize(
    ("schema", "result"),
    [
        ({"multipleOf": 0.5}, b"1" * 400),
        ({"patternProperties": {"a": {}, "(?i)b": {}}, "additionalProperties": False}, b'{"a": 1}'),
        (DRAFT_7 | {"items": True, "additionalItems": False}, b"[1]"),
    ],
    ids=["number", "patterns", "items"],
)
def test_a_result_that_cannot_be_checked_is_refused(schema, result):
    schema = Schema("s.json", profiles.as_json(**schema))
    assert results.validated(b"1", schema) == "1\n"
    with pytest.raises(StockadeError, match="cannot be checked"):
        results.validated(result, schema)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("json", '{"a":' * 600 + "1" + "}" * 600),
        ("json", '"\\' * 300_000),
        ("toml", "a." * 2000 + "a = 1"),
        ("toml", f"[{'a' * 100_000}]\n" + "".join(f"t{n} = {{}}\n" for n in range(100))),
        ("yml", 'a: "\\UFFFFFFFF"'),
        (
            "yml",
            "a0: &a0 a\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
        ),
    ],
    ids=lambda text: text[:10],
)
def test_settings_that_cannot_be_copied_are_left_out(kind, text):
    copy, fault = profiles.copy_of(f"s.{kind}", text.encode(), {})
    assert fault and copy.strip() in (b"", b"{}")


def test_a_copy_of_toml_is_toml():
    assert profiles.agent_settings(b'b = inf\nc = "\\u007f"\n"\\U0001f600" = 1')


@pytest.mark.parametrize(
    "kind", [0x0A, 0x0C, 0x10, 0xFF], ids=["ALTSVC", "ORIGIN", "PRIORITY", "?"]
)
def test_an_extensions_frame_does_not_disturb_http2(kind):
    check, [seed] = targets()["http2_frames"]
    frame = b"\0\0\2" + bytes([kind]) + bytes(5) + b"\0\0"
    assert check(seed + frame) == check(seed) == {1: b"abd", 3: b"ce"}


def test_an_escape_ends_the_sequence_before_it():
    assert targets()["terminal_output"].check(b"\x1b(\x1b(\x0e") == b"\x1b(B"


def test_a_pointer_longer_than_any_path_is_not_walked():
    looked = []
    area = hazards.Area(lambda path: looked.append(path) or stat.S_IFDIR, bytes)
    assert area.target("/g", "a/../b") == "/g/b" and looked
    looked.clear()
    assert (area.target("/g", "a/../" * 1000), looked) == (None, [])


def test_a_host_is_not_added_to_a_mapping():
    with pytest.raises(ValueError, match="neither a list nor one entry"):
        with_host("network:\n allow: {a.test}", "b.test")


def test_a_commit_whose_parent_is_its_tree_has_a_commits_form():
    check, [commit, *_] = targets()["signed_object"]
    assert check(commit.replace(b"2" * 40, b"1" * 40)) == "commit"
