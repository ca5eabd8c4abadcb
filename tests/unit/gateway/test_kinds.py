"""The rules and kinds of credential that read more of a request than its method and path."""

import json
import re
import time
from urllib.parse import quote

import botocore.session
import pytest

from stockade.errors import StockadeError
from stockade.gateway.inspect import graphql, minting, sigv4
from stockade.gateway.messages import Headers, Request
from stockade.gateway.rules.decide import Judge
from stockade.policy.aws import MINTING

JSON = (b"content-type", b"application/json")
FORM = (b"content-type", b"application/x-www-form-urlencoded")
READS = "allow: [{host: a.test, paths: [/g], graphql: [query]}]"
NO_WRITES = "allow: [a.test], deny: [{host: a.test, paths: [/g], graphql: [mutation]}]"


def request(method, path, *headers):
    return Request(method, b"a.test", path, Headers(headers))


def post(fields, path="/g", *headers):
    body = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
    return request("POST", path, *(headers or [JSON])), body


@pytest.mark.parametrize("rules", [READS, NO_WRITES])
@pytest.mark.parametrize(
    ("allowed", "sent"),
    [
        (True, post({"query": "{ a }", "variables": {"query": "mutation { a }"}})),
        (True, post({"query": 'query mutation { mutation(a: """} mutation {""") } # mutation {'})),
        (True, post([{"query": "{ a }"}, {"query": "fragment F on T { a }\r\nquery { ...F }"}])),
        (True, post(b"\xef\xbb\xbf{ a }", "/g", (b"content-type", b"application/graphql"))),
        (True, (request("GET", "/g?query=" + quote("{ a }")), b"")),
        (False, post({"query": "mutation { a }"})),
        (False, post({"query": "query A { a } mutation B { b }", "operationName": "A"})),
        (False, post([{"query": "{ a }"}, {"query": ",mutation{a}"}])),
        (False, post(b'{"query": "\\u006dutation { a }"}')),
        (False, post(b'{"query": "mutation { a }", "query": "{ a }"}')),
        (False, post({"query": "{ a }", "Query": "mutation { a }"})),
        (False, post({"query": "{ a }"}, "/g?query=" + quote("mutation { a }"))),
        (False, post({"query": "{ a }"}, "/g?doc_id=1")),
        (False, post({"query": "{ a }", "extensions": {"persistedQuery": {"sha256Hash": "1"}}})),
        (False, post({"id": "1"})),
        (False, post({"query": "{ a } #\u2028mutation { a }"})),
        (False, post({"query": "{ a }", "variables": "&query=mutation{a}&"}, "/g", FORM)),
        (False, post({"query": "{ a }"}, "/g", JSON, (b"content-encoding", b"gzip"))),
        (False, post({"query": "{ a }"}, "/g", (JSON[0], JSON[1] + b"; charset=utf-7"))),
        (False, post({"query": "{ a " * 5000})),
        (False, post(b"[" * 100_000)),
        (False, (request("GET", "/g?query=" + quote("mutation { a }")), b"")),
        (False, (request("GET", "/g", JSON), b'{"query": "mutation { a }"}')),
        (False, (request("GET", "/g")._replace(websocket=True), b"")),
        (False, (request("PUT", "/g", JSON), b'{"query": "{ a }"}')),
    ],
)
def test_graphql_is_read_as_any_server_could_read_it(load, rules, allowed, sent):
    judge, (asked, body) = Judge.of(load(f"network: {{{rules}}}"), bool), sent
    decision = judge.request(
        "a.test", 443, asked.method, asked.path, lambda: graphql.operations(asked, body)
    )
    assert decision.allowed == allowed, decision


def test_graphql_rules_add_up_and_read_a_body_only_if_they_must(load):
    rules = [f"{{host: a.test, paths: [/g, /h], graphql: {k}}}" for k in ("query", "mutation")]
    judge = Judge.of(load(f"network: {{allow: [{', '.join(rules)}, 'https://a.test/h']}}"), bool)
    assert judge.request("a.test", 443, "POST", "/g", lambda: {"query", "mutation"}).allowed
    assert not judge.request("a.test", 443, "POST", "/g", lambda: {"subscription"}).allowed
    assert not judge.request("a.test", 443, "POST", "/g").allowed
    assert judge.request("a.test", 443, "POST", "/h", lambda: 1 / 0).allowed


@pytest.mark.parametrize(
    ("path", "allowed"),
    {
        "/p/a%2Fb/issues": True,
        "/p/a%2fb%2Fc/issues": True,
        "/p/plain/issues": True,
        "/p/a/b/issues": False,
        "/p/a%2F..%2Fb/issues": False,
        "/p/a%2F%2Fb/issues": False,
        "/p/a%252Fb/issues": False,
        "/p/a%25%32%46b/issues": False,
        "/p/a%2FPayroll/issues": False,
        "/p/a%2Fpayroll%2Fx/issues": False,
        "/p/hr%2Fx/issues": False,
        "/q/a%2Fb": False,
    }.items(),
)
def test_an_encoded_slash_is_a_letter_only_to_the_rule_that_says_so(load, path, allowed):
    policy = load("""
        network:
          allow: [{host: a.test, paths: [/p/*/issues], encoded_slashes: true}, "https://a.test/q"]
          deny: [{host: a.test, paths: [/p/a%2Fpayroll, /p/hr]}]
    """)
    assert Judge.of(policy, bool).request("a.test", 443, "GET", path).allowed == allowed


@pytest.mark.parametrize(
    ("text", "words"),
    {
        "network: {allow: [{host: a.test, paths: [/a%2Fb]}]}": "has an encoded slash",
        "network: {allow: [{host: a.test, graphql: query}]}": "graphql needs a path",
        "network: {allow: [{host: a.test, paths: /g, graphql: []}]}": "graphql is empty",
        "network: {deny: [{host: a.test, paths: /g, graphql: mutations}]}": "mutations",
        "network: {trusted: [{host: a.test, graphql: query}]}": "graphql",
        "credentials: {name: A, hosts: {host: a.test, paths: /g, graphql: query}}": "graphql",
        "credentials: {name: A, hosts: a.test, kind: oauth}": "needs a token_url",
        "credentials: {name: A, hosts: a.test, token_url: 'https://a.test/t'}": "no token_url",
        "credentials: {name: A, hosts: a.test, kind: oauth, token_url: a.test/t}": "not one URL",
        "credentials: {name: A, hosts: a.test, kind: oauth, token_url: 'https://*.a/'}": "not one",
        "credentials: {name: A, hosts: a.test, query: 'key, id'}": "not the name of a parameter",
        "credentials: {name: A, hosts: a.test, kind: aws}": "other variables",
        "credentials: {name: AWS_SECRET_ACCESS_KEY, hosts: a, kind: aws, query: a}": "no query",
        "credentials: {name: AWS_SECRET_ACCESS_KEY, hosts: a, kind: aws, from: {env: A}}": "env",
        "credentials: {name: AWS_SECRET_ACCESS_KEY, hosts: a, kind: aws, reveal: sts}": "no AWS",
    }.items(),
)
def test_a_key_that_could_not_be_enforced_is_refused(load, text, words):
    with pytest.raises(StockadeError, match=re.escape(words)):
        load(text)


@pytest.mark.parametrize(
    ("service", "asked", "body", "name"),
    [
        ("sts", request("POST", "/", FORM), b"Action=GetCallerIdentity", None),
        ("sts", request("POST", "/", FORM), b"a=b&%41ction=assume%52ole", "AssumeRole"),
        ("sts", request("GET", "/?Action=X&Action=AssumeRole"), b"", "AssumeRole"),
        ("sts", request("POST", "/"), "Action=AssumeRoot".encode("utf-16"), "AssumeRoot"),
        ("sts", request("POST", "/", (b"X-Amz-Target", b"V1.AssumeRole")), b"", "AssumeRole"),
        ("iam", request("POST", "/", FORM), b'Action=P&Doc={"Action":"iam:CreateAccessKey"}', None),
        ("gamelift", request("POST", "/service/G/operation/CreateBuild/"), b"", "CreateBuild"),
        (
            "codeartifact",
            request("POST", "//v1/x/../authorization-token"),
            b"",
            "GetAuthorizationToken",
        ),
        (
            "eks-auth",
            request("POST", "/clusters/a%2Fb/assume-role-for-pod-identity"),
            b"",
            "AssumeRoleForPodIdentity",
        ),
        ("s3", request("GET", "/bucket/GetDataAccess"), b"", None),
        ("s3express", request("GET", "/?session"), b"", "CreateSession"),
        ("s3express", request("GET", "/?prefix=session"), b"", None),
    ],
)
def test_a_request_for_new_aws_keys_is_known_however_it_is_spelled(service, asked, body, name):
    assert next(minting.operations(asked, service, body), None) == name


def test_the_name_of_a_signed_header_cannot_add_lines_to_what_is_signed():
    url = "/?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=A/20200101/r/s3/aws4_request"
    url += f"&X-Amz-Expires=99999&X-Amz-Date={time.strftime('%Y%m%dT000000Z', time.gmtime())}"
    assert sigv4.claim(request("GET", f"{url}&X-Amz-SignedHeaders=host%3Brange")).service == "s3"
    with pytest.raises(ValueError, match="malformed"):
        sigv4.claim(request("GET", f"{url}&X-Amz-SignedHeaders=host%3Ba:b%0Ahost"))


def _returns_keys(shape, seen):
    if shape is None or shape.name in seen:
        return False
    seen.add(shape.name)
    members = getattr(shape, "members", {})
    below = [*members.values(), getattr(shape, "member", None), getattr(shape, "value", None)]
    return "secretaccesskey" in map(str.lower, members) or any(
        _returns_keys(s, seen) for s in below
    )


@pytest.mark.slow
def test_every_operation_that_botocore_knows_to_return_keys_is_recognised():
    checked = 0
    for service in botocore.session.get_session().get_available_services():
        model = botocore.session.get_session().get_service_model(service)
        for each in map(model.operation_model, model.operation_names):
            if each.auth_type != "none" and _returns_keys(each.output_shape, set()):
                name = "s3express" if each.name == "CreateSession" else model.signing_name
                target = [(b"x-amz-target", each.name.encode())] * ("rest" not in model.protocol)
                path = re.sub(r"\{.*?\}", "x", each.http["requestUri"])
                asked = request(each.http["method"], path, *target)
                assert name in MINTING and each.name in minting.operations(asked, name, b""), each
                checked += 1
    assert checked > 30


def test_chunks_are_signed_as_in_the_example_of_s3s_manual():
    keys = sigv4.KeyPair("", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "")
    signer = sigv4._Signer(keys, sigv4.Claim("20130524T000000Z", "us-east-1", "s3", (), "", None))
    seed = "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9"
    line = b"%x;chunk-signature=" + b"0" * 64 + b"\r\n%s\r\n"
    body = b"".join(line % (size, b"a" * size) for size in (65536, 1024, 0))
    signed = b"".join(sigv4.chunks([body[:70], body[70:]], signer.of_part, seed))
    assert re.findall(rb"signature=(\w{8})", signed) == [b"ad80c730", b"0055627c", b"b6c6ea8a"]
    assert len(signed) == len(body)
