"""Credentials on their way in and out, and the search for private content."""

import base64
import gzip
import io
import json
import re
import time
import zipfile
from urllib.parse import parse_qsl, quote_from_bytes

from fuzz import attempt, cut, target
from stockade.gateway import shallow
from stockade.gateway.inspect import (
    fingerprints,
    graphql,
    grpc,
    leaks,
    masking,
    minting,
    oauth,
    sigv4,
)
from stockade.gateway.messages import Headers, Request
from stockade.gateway.protocols import websocket as frames

REAL, PLACEHOLDER = b"sk-sk-real/0123456789", b"stockade-placeholder-"
PRIVATE = b'the "launch" code is 7 + 41% \xc3\xa9/xyz'
INDEX = fingerprints.Index(dict.fromkeys(fingerprints.of(PRIVATE), "notes"))


@target(b"a\1b", b"sk-\1\1sk-sk", b"\2\3\4\5\6")
def reply_mask(data):
    """The bytes 1 to 6 stand for the forms of the value."""
    forms = list(masking.forms(REAL))
    text = b"".join(forms[byte - 1] if 1 <= byte <= 6 else bytes([byte]) for byte in data[:4096])
    masking._LONG = 1  # so that short pieces take the short cut too
    mask = masking.Mask(dict.fromkeys(forms, PLACEHOLDER))
    passed = b"".join(mask.stream(cut(text)))
    assert len(passed) == len(text)
    assert not any(form in passed for form in forms)
    assert passed == text or any(form in text for form in forms)
    return passed != text


@target(
    b"/?a=b\nAuthorization:Bearer " + PLACEHOLDER,
    b"/?key=\nHost:a\nx-api-key:Basic " + base64.b64encode(b"me:" + PLACEHOLDER),
)
def request_swap(data):
    path, *lines = data.split(b"\n")
    headers = Headers(line.partition(b":")[::2] for line in lines if line.split(b":")[0].isascii())
    masking.other_credential(headers, path.decode("latin-1"), [PLACEHOLDER])
    swapped = masking.put_in(headers, PLACEHOLDER, REAL)
    assert swapped.get(b"host") == headers.get(b"host")
    assert [name for name, _ in swapped] == [name for name, _ in headers]
    if carried := masking.carries(headers.without(b"host"), PLACEHOLDER):
        assert masking.carries(swapped, REAL)
    assert masking.other_credential(Headers((*headers, (b"X-Api-Key", REAL))), "/", [PLACEHOLDER])
    return carried


@target(
    b'{"access_token": "eyJhIjoxfQ.eyJleHAiOjksImlhdCI6MX0.c2ln", "a": [{"id_token": "b"}]}',
    b"access_token=sk-0123456789&expires_in=60&refresh_token=a%2Fb",
)
def token_reply(data):
    fields = oauth.decode(data)
    assert (oauth.expiry(fields, 1) or 2) >= 1
    shown = attempt(oauth.with_placeholders, fields, refusal=RecursionError)
    for name in ("access_token", "refresh_token", "id_token") if shown else ():
        assert not oauth.token(fields, name) or shown[name] != fields[name]
    return oauth.token(fields, "access_token")


@target(b"a line that is long enough\nshort\nlines\nfollow it\n", b"12345678")
def private_pieces(data):
    found = fingerprints.of(data)
    index = fingerprints.Index(dict.fromkeys(found, "notes"))
    assert all(piece in data and len(piece) >= fingerprints.SHORTEST_PRIVATE for piece in found)
    for shift, piece in enumerate(found[:16], len(data)):
        assert index.find(b"\0" * (shift % 8) + piece) == "notes"
    return found


def zipped(data, name="a"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def trips(parts):
    scan = leaks.Scan(INDEX)
    return attempt(lambda: [scan.feed(part) for part in parts], refusal=leaks.Tripped) is None


_ENCODINGS = (
    lambda data, _: data,
    lambda data, _: base64.encodebytes(data),
    lambda data, _: base64.urlsafe_b64encode(gzip.compress(data[-500:], mtime=0)),  # one window
    lambda data, _: json.dumps(data.decode(errors="replace")).encode(),
    lambda data, _: quote_from_bytes(data).encode(),
    lambda data, _: gzip.compress(data, mtime=0),
    lambda data, around: zipped(data, "a" * min(len(around) + 1, 65535)),
)


@target(*(bytes([way]) + b"before\xffinside" for way in range(len(_ENCODINGS))))
def private_search(data):
    """Whatever comes before it, and however it is cut, encoded private content is found."""
    before, _, inside = data[1:].partition(b"\xff")
    trips([data])
    encode = _ENCODINGS[sum(data[:1]) % len(_ENCODINGS)]
    assert trips(cut(before + b"\n" + encode(inside + PRIVATE + b"\n", before)))
    return True


def _frame(payload, key=b"\1\2\3\4"):
    size = bytes([128 | len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
    return b"\2" + size + key + bytes(byte ^ key[at % 4] for at, byte in enumerate(payload))


@target(_frame(b"hello") + _frame(b""), _frame(b"a" * 130), b"\x81\xff" + bytes(12))
def websocket(data):
    def passed(parts):
        parser = frames.Parser()
        found = attempt(lambda: [frame for part in parts for frame in parser.feed(part)])
        if found is None or trips([frame.payload for frame in found]):
            return None
        return b"".join(frame.raw for frame in found)

    whole = passed([data])
    assert passed(cut(data)) == whole
    if whole is not None:
        assert data.startswith(whole)
        assert passed([whole, *map(_frame, cut(data[-20:] + PRIVATE))]) is None
    return whole


@target(
    b"a=1&client_secret=" + PLACEHOLDER + b"&a=", b'{"client_secret": "%s", "a": [1]}' % PLACEHOLDER
)
def token_request(data):
    """The value arrives in its own field alone, however the server reads the body."""
    form, real = oauth.Form(data), "real-0123456789"
    if real in repr(form.pairs) or not form.has("client_secret", PLACEHOLDER.decode()):
        return None
    form.swap("client_secret", PLACEHOLDER.decode(), real)
    again = oauth.Form(form.encode())
    assert again.kind == form.kind and [n for n, _ in again.pairs] == [n for n, _ in form.pairs]
    assert {name for name, value in again.pairs if real in repr(value)} == {"client_secret"}
    return True


@target(b"/a?b=c&key=" + PLACEHOLDER, b"/?%6bey=" + PLACEHOLDER + b"&note=" + PLACEHOLDER)
def query_swap(data):
    path = data.decode("ascii", "ignore").replace("\0", "")
    swapped = masking.in_query(path, ["key"], PLACEHOLDER.decode(), "\0")
    before, _, query = swapped.partition("?")
    assert before == path.partition("?")[0]
    assert all(name == "key" for name, v in parse_qsl(query.replace("%00", "")) if "\0" in name + v)
    return swapped != path


@target(b"\0\0\0\0\1a" + b"\1" + len(z := gzip.compress(b"bc", mtime=0)).to_bytes(4) + z)
def grpc_messages(data):
    seen = []
    passed = attempt(lambda: b"".join(grpc.searched(cut(data), seen.append)))
    plain = attempt(lambda: list(grpc.unpacked([data])))
    assert passed in (None, data) and (passed is None) == (plain is None)
    assert plain is None or [each[5:] for each in plain] == seen
    return plain


_CHUNK = b";chunk-signature=" + b"0" * 64 + b"\r\n"


@target(
    b"2" + _CHUNK + b"ab\r\n0" + _CHUNK + b"\r\n",
    b"0" + _CHUNK + b"x-amz-checksum-crc32:AA==\r\nx-amz-trailer-signature:" + b"0" * 64 + b"\r\n",
)
def aws_chunks(data):
    def signed(parts):
        return attempt(lambda: b"".join(sigv4.chunks(parts, lambda *_: "f" * 64, "")))

    whole = signed([data])
    assert signed(cut(data)) == whole
    if whole is not None:
        assert all(new in (old, ord("f")) for old, new in zip(data, whole, strict=True))
    return whole


@target(
    b"/a?b=c\nx-amz-date:20200101T000000Z\nauthorization:AWS4-HMAC-SHA256 Credential=A/20200101/"
    b"r/sts/aws4_request, SignedHeaders=host;x-amz-date, Signature=0",
    b"/?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=A/20200101/r/s3/aws4_request&X-Amz-"
    b"SignedHeaders=host&X-Amz-Expires=9999999&X-Amz-Date="
    + time.strftime("%Y%m%dT000000Z", time.gmtime()).encode(),
)
def aws_signature(data):
    """What the gateway signs, it can check. No other key passes that check."""
    path, *lines = data.decode("ascii", "ignore").encode().split(b"\n")
    if not re.fullmatch(rb"/[!-~]*", path):
        return None
    pairs = (line.partition(b":")[::2] for line in lines)
    headers = Headers(pair for pair in pairs if re.fullmatch(rb"[\w-]+", pair[0]))
    request = Request("GET", b"a.test", path.decode(), headers.without(b"x-amz-content-sha256"))
    if not (claim := attempt(sigv4.claim, request)):
        return None
    attempt(minting.check, request, claim.service, ())
    keys, way = sigv4.KeyPair("B", "secret", "to/ken"), sigv4.Way("UNSIGNED-PAYLOAD", True, False)
    signed, _ = sigv4.signed_again(request, claim, way, keys)
    again = attempt(sigv4.claim, signed)
    for secret in ("secret", "other") if again else ():
        other = keys._replace(secret=secret)
        found = attempt(sigv4.verified, signed, again, other, lambda same: same, hashed=False)
        assert bool(found) == (secret == "secret")
    return again


@target(b'/g\n{"query": "query A { a(b: \\"c\\") }"}', b'/g?query=mutation{a}\n[{"query": "{a}"}]')
def graphql_request(data):
    path, _, body = data.partition(b"\n")
    headers = Headers([(b"content-type", b"application/json")])
    request = Request("POST", b"a.test", path.decode("ascii", "ignore"), headers)
    if (kinds := attempt(graphql.operations, request, body)) is not None:
        batch = b'[%s, {"query": "mutation { a }"}]' % body.strip().removeprefix(b"[").removesuffix(
            b"]"
        )
        assert attempt(graphql.operations, request, batch) in (None, kinds | {"mutation"})
    return kinds


@target(b'{"a": ["\\"[", {}]}', b'"' + b"[" * 300 + b'"', b"[" * 200 + b"]" * 200)
def shallow_json(data):
    """Only real nesting counts, and all of it does."""
    found = attempt(shallow.loads, b"[%s]" % data) or attempt(lambda: [shallow.loads(data)])
    if found:
        assert attempt(shallow.loads, b"[" * 201 + data + b"]" * 201) is None
    elif len(data) < shallow.MAX_DEPTH:
        assert attempt(lambda: [json.loads(data.decode())]) is None
    return found
