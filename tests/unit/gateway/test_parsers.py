"""Seeded property tests: a parser gives a result or ValueError, however its input is bent."""

import random
from ipaddress import ip_address

import pytest
import yaml

from fuzz.protocols import hello
from stockade.gateway.protocols import dns, http1, sniffing, socks
from stockade.host import upstream_proxy
from stockade.host.user_config import with_host

QUERY = b"id\1\0\0\1" + bytes(6) + b"\3api\4test\0\0\1\0\1"
REQUEST = b"POST /a HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"


def mutations(data, count=5000):
    choose = random.Random(len(data))
    for _ in range(count):
        bent = bytearray(data)
        for _ in range(choose.randint(1, 3)):
            at = choose.randrange(len(bent) + 1)
            bent[at : at + choose.randint(0, 2)] = choose.randbytes(choose.randint(0, 2))
        yield bytes(bent[: choose.choice((None, None, choose.randrange(len(data))))])


def read_request(data):
    parser, body = http1.Parser(), b""
    parser.feed(data)
    head = parser.request()
    while head and (part := parser.data()):
        body += part
    if not head or part is None:
        parser.feed(b"")
    return head, body, parser.rest


@pytest.mark.parametrize(
    ("parse", "sample"),
    [
        (dns.parse_query, QUERY),
        (sniffing.server_names, hello("api.test")),
        (socks.parse_request, b"\5\1\0\3\x06a.test\x01\xbb"),
        (read_request, REQUEST),
    ],
    ids=["dns", "tls", "socks", "http"],
)
def test_bent_input_is_read_or_refused(parse, sample):
    outcomes = set()
    for data in mutations(sample):
        try:
            outcomes.add(bool(parse(data)))
        except (ValueError, EOFError):
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes


def test_a_hello_reads_the_same_in_any_records():
    whole, choose = hello("api.test"), random.Random(2)
    for _ in range(200):
        message, data = whole[5:], b""
        while message:
            part = message[: choose.randint(1, 200)]
            data, message = data + whole[:3] + len(part).to_bytes(2) + part, message[len(part) :]
        assert sniffing.server_names(data) == ["api.test"]
        assert sniffing.server_names(data[: choose.randrange(len(data))]) is None
    assert sniffing.server_names(hello(None)) == []


def test_sizes_are_limited():
    with pytest.raises(ValueError):
        sniffing.server_names(b"\x16\3\1\0\0" * 20_000)
    with pytest.raises(ValueError):
        dns.parse_query(QUERY[:12] + b"\x3f" * 64 * 5 + bytes(5))
    with pytest.raises(ValueError):
        read_request(b"GET / HTTP/1.1\r\nA: " + b"a" * 70_000)


def test_a_dot_in_a_label_is_no_boundary():
    assert dns.parse_query(QUERY).name == "api.test"
    assert dns.parse_query(QUERY.replace(b"\3api\4", b"\x08api.")).name != "api.test"


@pytest.mark.parametrize(
    "header", [b"Content-Length: 2", b"Transfer-Encoding: gzip", b"Host: b", b"Content-Length : 2"]
)
def test_an_ambiguous_request_is_refused(header):
    assert read_request(REQUEST + b"next")[1:] == (b"hi", b"next")
    with pytest.raises(ValueError):
        read_request(REQUEST.replace(b"Host", header + b"\r\nHost"))


@pytest.mark.parametrize(
    "line", [b"\r\nget / HTTP/1.1", b"X" + b" " * 9999 + b"/" * 9999 + b" HTTP/1"]
)
def test_a_request_line_is_noticed_however_it_is_cut(line):
    for size in (1, 7, 5000):
        watch = sniffing.FirstLine()
        assert any(watch.is_http(line[at : at + size]) for at in range(0, len(line), size))
    assert not any(map(sniffing.is_http, (b"SSH-2.0-x\r\n", b"GET key\r\n", b"EHLO a\r\n")))


@pytest.mark.parametrize(
    ("host", "port", "proxied"),
    [
        *(("corp.test", 443, False), ("a.corp.test", 443, False), ("notcorp.test", 443, True)),
        *(("db.test", 5432, False), ("db.test", 443, True), ("localhost", 80, False)),
        *((ip_address("10.1.2.3"), 443, False), (ip_address("192.0.2.1"), 443, True)),
    ],
)
def test_no_proxy(host, port, proxied):
    environ = {"https_proxy": "proxy.test:3128", "NO_PROXY": "*.Corp.test,db.test:5432, 10.0.0.0/8"}
    assert bool(upstream_proxy.choose(environ, host, port, plain=False)) == proxied


@pytest.mark.parametrize(
    "text",
    [
        *("", "# note\n", "version: 1 # note", "{}", "network:\n", "network: {deny: a}"),
        *("network:\n  allow:\n", "network:\n  allow: a # note", "network:\n  allow: []"),
        *("network:\n  allow:\n  - a # note\n", "network:\n  # note\n  deny:\n    - a\n"),
    ],
)
def test_saving_a_host_keeps_the_rest(text):
    saved = with_host(text, "*.b.test")
    assert "*.b.test" in yaml.safe_load(saved)["network"]["allow"]
    assert saved.count("# note") == text.count("# note")
    assert with_host(saved, "*.b.test") == saved
