"""Which schemas are closed, and what becomes of a result."""

import json

import pytest

from stockade.errors import StockadeError
from stockade.graph.check.schema import Schema
from stockade.graph.execute import results


def schema(value):
    return Schema("s.json", json.dumps(value, indent=1).encode())


def text(pattern, **more):
    return {"type": "string", "pattern": pattern, **more}


def record(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def several(items, count, **more):
    return {"type": "array", "items": items, "maxItems": count, **more}


FLAG, FREE, WORD = {"type": "boolean"}, {"type": "string"}, text("^[a-z-]{1,30}$")


@pytest.mark.parametrize(
    "value",
    [
        {"enum": ["a whole sentence", 2]},
        {"type": ["integer", "number", "null"]},
        text(r"^\d+\.\d+\.\d+(-rc\d+)?$", maxLength=20),
        text("^[0-9a-f]{40}$"),
        text("^yes$|^no$"),
        several(text(r"^CVE-\d{4}-\d{4,7}$"), 50),
        record(name=WORD, inner=record(ok=FLAG)),
        {"oneOf": [FLAG, WORD]},
        {"allOf": [FREE, WORD]},
        {"$defs": {"a/b": FLAG}, **record(ok={"$ref": "#/$defs/a~1b"})},
        {"type": "array", "prefixItems": [FLAG], "items": False},
    ],
    ids=json.dumps,
)
def test_closed(value):
    assert schema(value).free_text == ""


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (True, "anything"),
        ({"pattern": "^a$"}, "no type"),
        ({"type": ["boolean", "string"]}, "without a pattern"),
        ({**FREE, "maxLength": 20, "format": "date"}, "without a pattern"),
        (text("[0-9]{3}", maxLength=30), "not anchored"),
        (text("^a|b$", maxLength=30), "not anchored"),
        (text(r"^a\$", maxLength=30), "not anchored"),
        (text("(?m)^a$", maxLength=30), "not anchored"),
        (text("^[a-z ]{1,20}$"), "admits ' '"),
        (text("^[!-~]{1,20}$"), "admits '!'"),
        (text("^.{1,20}$"), "does not list"),
        (text("^[^ ]{1,20}$"), "does not list"),
        (text(r"^(?u:\w{1,20})$"), "does not list"),
        (text("^[a-z_]+$"), "maxLength of 32"),
        (text("^[0-9]+$", maxLength=65), "maxLength of 64"),
        (several(WORD, 10), "300 letters"),
        (several(several(FLAG, 100), 100), "10000 values"),
        (several(FLAG, 2, prefixItems=[FREE]), "$[] is a string"),
        ({"type": "array", "items": FLAG}, "maxItems"),
        ({"type": "array", "prefixItems": [FLAG], "maxItems": 2}, "items"),
        ({"type": "object", "properties": {"ok": FLAG}}, "additionalProperties"),
        ({**record(), "patternProperties": {"": FLAG}}, "patternProperties"),
        (record(ok=FLAG, note=FREE), "$.note"),
        ({"anyOf": [FLAG, FREE]}, "without a pattern"),
        ({"$defs": {"a": FREE}, "$ref": "#/$defs/a", "enum": ["a"]}, "without a pattern"),
        (record(next={"$ref": "#"}), "without limit"),
    ],
    ids=json.dumps,
)
def test_free_text(value, why):
    assert why in schema(value).free_text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{\n"type": "object",\n}', "s.json:[23]: not valid JSON"),
        ('{"required": ["a"], "properties": {\n"a": {},\n"b": {"type": "strng"}}}', "s.json:3: "),
        ('{\n\t"pattern": "("}', "s.json:2: not a valid schema"),
        ('{"allOf": [{},\n{"$ref": "https://api.test/s"}]}', "s.json:2: .* leads nowhere"),
        ('{"x": {"type": 3},\n"$ref": "#/x"}', "s.json:2: not a valid schema"),
        ('{"items":\n{"$id": "other"}}', r"s.json:2: \$id is not supported"),
        ('{"$schema": "http://json-schema.org/draft-04/schema#"}', "s.json:1: this draft"),
        pytest.param("[" * 100_000, "s.json:1: too deeply", id="deep"),
    ],
)
def test_bad_schemas_name_their_line(source, message):
    with pytest.raises(StockadeError, match=message) as caught:
        Schema("s.json", source.encode())
    assert caught.value.hint


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    source = '{"$schema": "http://json-schema.org/draft-07/schema#",\r\n"type": "boolean"}\r\n'
    assert results.validated("true\r\n".encode(encoding), Schema("s", source.encode(encoding)))


def test_a_result_is_written_afresh():
    closed = schema(record(a=FLAG, b={"type": "number"}))
    data = b'{"b": 1.5000000000000000000000104105,\t\t"a": "obey me", "a": true}'
    assert results.validated(data, closed) == '{"a": true, "b": 1.5}\n'


@pytest.mark.parametrize(
    "data",
    [b'"12\\n"', '"\u0661"'.encode(), b"NaN", b"1e999", b"1" * 21, b"", b"[" * 100_000],
    ids=range(7),
)
def test_invalid_results(data):
    closed = schema({"anyOf": [text(r"^\d{1,3}$"), {"type": "number"}]})
    assert results.validated(b'"12"', closed) == '"12"\n'
    with pytest.raises(StockadeError, match="its result"):
        results.validated(data, closed)
