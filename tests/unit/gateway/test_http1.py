"""What h11 writes for the gateway is what the gateway was given."""

import pytest

from stockade.gateway.messages import Headers
from stockade.gateway.protocols.http1 import CHUNKED, RequestHead, ResponseHead, Writer, relayed


def written(head, *parts):
    writer = Writer(head)
    return writer.head + b"".join(writer.body(parts))


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
def test_each_end_sees_the_others_version(version):
    request = RequestHead(b"GET", b"/HTTP/1.1", version, Headers([(b"host", b"a")]))
    assert written(request) == b"GET /HTTP/1.1 HTTP/%s\r\nhost: a\r\n\r\n" % version
    response = ResponseHead(200, b"OK", version, Headers())
    assert written(response, b"a") == b"HTTP/%s 200 OK\r\nConnection: close\r\n\r\na" % version


def test_an_empty_part_does_not_end_a_chunked_body():
    head = ResponseHead(200, b"OK", b"1.1", Headers([CHUNKED]))
    assert written(head, b"a", b"", b"b").endswith(b"\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n")


@pytest.mark.parametrize(("method", "status"), [(b"HEAD", 200), (b"GET", 304), (b"GET", 101)])
def test_a_reply_without_a_body_gains_no_header(method, status):
    head = Writer(ResponseHead(status, b"x", b"1.1", Headers()), method).head
    assert head == b"HTTP/1.1 %d x\r\n\r\n" % status


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
@pytest.mark.parametrize(("method", "status"), [(b"GET", 200), (b"HEAD", 200), (b"GET", 103)])
@pytest.mark.parametrize("length", [[], [(b"content-LENGTH", b"5")]])
@pytest.mark.parametrize("reason", [b"", b"Fine \xe9"])
def test_a_relayed_head_is_the_one_that_h11_writes(version, method, status, length, reason):
    headers = [(b"a", b""), (b"A", b"b\t\xff"), *length, (b"Connection", b"close")]
    head = ResponseHead(status, reason, version, Headers(headers))
    assert relayed(head) == Writer(head, method).head


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
@pytest.mark.parametrize("target", [b"*", b"/a?b=%20", b"http://a/"])
@pytest.mark.parametrize("length", [[], [(b"content-LENGTH", b"0")]])
def test_a_relayed_request_is_the_one_that_h11_writes(version, target, length):
    headers = [(b"a", b""), (b"hOst", b"a"), (b"A", b"b\t\xff"), *length]
    head = RequestHead(b"OPTIONS", target, version, Headers(headers))
    assert relayed(head) == written(head)


def test_a_header_that_cannot_be_sent_is_not_quoted():
    headers = Headers([(b"Host", b"a"), (b"Authorization", b"secret\r\nA: b")])
    with pytest.raises(ValueError, match=r"^not valid HTTP$"):
        Writer(RequestHead(b"GET", b"/", b"1.1", headers))
