"""The pipeline, driven with plain data as any route would."""

import gzip
import json
import subprocess
import sys

import pytest

from stockade.errors import StockadeError
from stockade.gateway.inspect import bodies, fingerprints, grpc, sigv4
from stockade.gateway.inspect.pipeline import Pipeline
from stockade.gateway.inspect.secrets import Secret, Secrets
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.rules.decide import Judge, Target
from stockade.git.protocol import packet
from stockade.host.certificates import Trust
from stockade.state import pushes

REAL, PLACEHOLDER = b"made-up-0123456789", b"placeholder-abcdef"
PRIVATE = b"the launch code is 7 + 41 = xyz"
LOGIN = (b"Authorization", b"Bearer " + PLACEHOLDER)
KEY = "network: {allow: [api.test]}\ncredentials: [{name: KEY, hosts: api.test}]"
GIT = "git: [{remote: 'https://api.test/r.git', push: [agent/*], hold: %s}]\n" + KEY


class Log(list):
    written, record = 0, list.append

    def free_space(self):
        return 2**30


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def make(load, log, tmp_path):
    def pipeline(text, private=b""):
        policy = load(text)
        credentials = [
            Secret(each, None, {}, REAL.decode(), PLACEHOLDER.decode())
            for each in policy.gateway.credentials
        ]
        watched = dict.fromkeys(fingerprints.of(private), "notes")
        secrets = Secrets(None, credentials, watched, str(tmp_path))
        judge = Judge.of(policy, lambda _: False)
        return Pipeline(policy, Trust("", ()), secrets, judge, Journal(log))

    return pipeline


def begin(pipeline, secure=True):
    return pipeline.begin(Target("connect", "api.test", 443), secure, lambda: "192.0.2.1")


def request(method="GET", path="/", *headers, body=None):
    return Request(method, b"api.test", path, Headers(headers), body)


def unread():
    raise AssertionError("the body was read")
    yield


def push(branch):
    command = packet(b"%s %s refs/heads/%s\0" % (b"0" * 40, b"1" * 40, branch)) + b"0000"
    return request("POST", "/r.git/git-receive-pack", LOGIN, body=[command])


def test_the_pipeline_imports_no_wire_format_and_no_transport():
    code = "import sys, stockade.gateway.inspect.pipeline; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "stockade.gateway.inspect.gitgate" in loaded
    below = tuple(f"stockade.gateway.{name}" for name in ("protocols", "transport", "routes"))
    assert not [name for name in loaded if name.startswith(("h11", *below))]


def test_rules_decide_before_the_body_is_read(make, log):
    pipeline = make("network: {allow: [{host: api.test, methods: [PUT]}]}")
    with begin(pipeline) as exchange:
        allowed = request("PUT", "/a?q", body=unread())
        assert exchange.request(allowed) == allowed
        reply = Response(201, b"", Headers(), unread())
        assert exchange.response(reply) == reply
    for refused in (request("POST", body=unread()), request("PUT", "/?_method=DELETE")):
        with begin(pipeline) as exchange, pytest.raises(Refused):
            exchange.request(refused)
    assert [(e.decision, e.path, e.status) for e in log] == [
        ("allow", "/a", 201),
        *[("deny", "/", 403)] * 2,
    ]


def test_a_credential_goes_in_and_is_kept_out_of_the_reply(make, log):
    with begin(make(KEY)) as exchange:
        sent = exchange.request(request("GET", "/", LOGIN))
        assert sent.headers.get(b"authorization") == b"Bearer " + REAL
        packed = gzip.compress(b"you sent " + REAL)
        headers = [(b"Echo", REAL), (b"Content-Encoding", b"gzip"), (b"Content-Length", b"1")]
        reply = exchange.response(Response(200, REAL, Headers(headers), [packed[:20], packed[20:]]))
        assert reply[:3] == (200, PLACEHOLDER, ((b"Echo", PLACEHOLDER),))
        assert b"".join(reply.body) == b"you sent " + PLACEHOLDER
    assert [event.credential for event in log] == ["KEY"]


def test_a_credential_is_not_sent_in_the_clear(make):
    with begin(make(KEY), secure=False) as exchange:
        assert exchange.request(request("GET", "/", LOGIN)).headers[0] == LOGIN


def test_a_reply_that_cannot_be_masked_is_not_passed_on(make):
    with begin(make(KEY)) as exchange:
        exchange.request(request())
        with pytest.raises(Unreachable):
            exchange.response(Response(200, b"", Headers([(b"Content-Encoding", b"br")]), [b"x"]))


@pytest.mark.parametrize(
    "carrying",
    [
        lambda text: request("PUT", body=[text[:9], text[9:]]),
        lambda text: request("GET", "/" + text.decode()),
        lambda text: request("GET", "/", (b"Note", text)),
        lambda text: request()._replace(authority=text),
    ],
)
def test_private_content_is_refused_and_stays_out_of_the_log(make, log, carrying):
    pipeline = make("network: {allow: [api.test]}", PRIVATE)
    with begin(pipeline) as exchange:
        public = carrying(PRIVATE.upper())
        assert b"".join(exchange.request(public).body or ()) == b"".join(public.body or ())
    with begin(pipeline) as exchange, pytest.raises(Refused, match="private file notes"):
        exchange.request(carrying(PRIVATE))
    assert PRIVATE.decode() not in repr(log)


def test_requests_open_at_once_are_each_logged_once(make, log):
    pipeline = make(KEY)
    with begin(pipeline) as first, begin(pipeline) as second:
        first.request(request("GET", "/1"))
        second.request(request("GET", "/2"))
        second.response(Response(103, b"", Headers()))
        second.response(Response(200, b"", Headers()))
        pipeline.finish()
    assert [(event.path, event.status) for event in log] == [("/2", 200), ("/1", None)]


def test_a_push_to_another_branch_is_answered_in_the_servers_place(make):
    pipeline = make(GIT % "false")
    with begin(pipeline) as exchange:
        assert list(exchange.request(push(b"agent/a")).body) == push(b"agent/a").body
    with begin(pipeline) as exchange:
        answer = exchange.request(push(b"main"))
    assert answer.status == 200 and b"ng refs/heads/main" in b"".join(answer.body)


def test_a_held_push_is_stored_without_the_secret_and_with_a_version(make, tmp_path):
    with begin(make(GIT % "true")) as exchange:
        answer = exchange.request(push(b"agent/a"))
    (held,) = pushes.stored(str(tmp_path))
    assert held.id.encode() in b"".join(answer.body)
    assert [held.body()] == push(b"agent/a").body
    assert held.destination[:4] == ("https://api.test/r.git", "api.test", 443, "192.0.2.1")
    record = tmp_path / "pushes" / f"{held.id}.json"
    assert REAL not in record.read_bytes()
    fields = json.loads(record.read_text())
    assert fields.pop("v") == 1
    del fields["denied"]
    record.write_text(json.dumps(fields))  # as before there were versions
    assert list(pushes.stored(str(tmp_path))) == [held]
    record.write_text(json.dumps({**fields, "v": 3}))
    with pytest.raises(StockadeError, match="newer"):
        list(pushes.stored(str(tmp_path)))


def _unfinished(start, meanwhile):
    """A body that stalls after its first 3 MiB, while something else happens."""
    yield start + bytes(3 << 20)
    meanwhile()
    raise EOFError


@pytest.mark.parametrize(
    ("start", "read"),
    [
        (b"", lambda body: bodies.whole(body, 4 << 20)),
        (b"\0\1\0\0\0", lambda body: list(grpc.searched(body, len))),
        (b"ffffff;chunk-signature=%064d\r\n" % 0, lambda body: list(sigv4.chunks(body, str, ""))),
    ],
    ids=["whole", "gRPC", "AWS"],
)
def test_bodies_that_wait_in_memory_share_one_limit(monkeypatch, start, read):
    monkeypatch.setattr(bodies, "MAX_HELD", 8 << 20)

    def stall(count):
        read(_unfinished(start, lambda: count > 1 and stall(count - 1)))

    with pytest.raises(ValueError, match="in memory"):
        stall(3)
    with pytest.raises(EOFError):  # so the room has come back
        stall(2)


def test_a_body_that_a_rule_has_read_counts_until_its_request_ends(make, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_HELD", 5 << 20)
    pipeline = make("network: {allow: [{host: api.test, paths: [/g], graphql: [query]}]}")
    body = json.dumps({"query": "{ a }", "variables": {"a": "a" * (3 << 20)}}).encode()
    asked = request("POST", "/g", (b"content-type", b"application/json"), body=[body])
    with begin(pipeline) as first, begin(pipeline) as second:
        first.request(asked)
        with pytest.raises(Refused, match="in memory"):
            second.request(asked)
    with begin(pipeline) as third:
        assert third.request(asked).body == [body]
