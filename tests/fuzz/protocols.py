"""What a sandbox sends to the gateway before anything is decided."""

import ipaddress
import re
import socket
import ssl
from contextlib import suppress
from urllib.parse import unquote_to_bytes

import h2.connection
import h2.events
import h2.exceptions

from fuzz import attempt, cut, target
from stockade.gateway.messages import Headers
from stockade.gateway.protocols import dns, http1, http2, sniffing, socks
from stockade.gateway.routes import proxy
from stockade.gateway.transport import relay
from stockade.gateway.transport.http1 import Reader
from stockade.policy import hosts, urlpaths


def hello(name):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def _as_it_arrives(parse, data):
    """A parser that asks for more must come to the verdict that all of the data gets."""
    whole, so_far = attempt(lambda: parse(data) or 0), b""
    for piece in cut(data):
        so_far += piece
        if (early := attempt(lambda: parse(so_far) or 0)) != 0:  # noqa: B023
            assert early == whole
    return whole


@target(b"id\1\0\0\1" + bytes(6) + b"\3api\4test\0\0\1\0\1")
def dns_query(data):
    if query := attempt(dns.parse_query, data):
        reply = dns.reply(query, dns.FOUND, b"\1\2\3\4")
        assert reply[:2] == data[:2] and len(reply) <= 512
        assert dns.parse_query(reply[:2] + b"\0" + reply[3:])[:2] == query[:2]
        if isinstance(attempt(hosts.parse_host, query.name), str):
            labels = (bytes([len(label)]) + label.encode() for label in query.name.split("."))
            assert data[12:].startswith(b"".join(labels) + b"\0")
    return query


@target(b"\5\1\0\3\6a.test\1\xbbmore", b"\5\1\0\1\xc0\0\2\1\0P", b"\5\1\0\4" + bytes(18))
def socks_request(data):
    if offer := socks.parse_offer(data):
        assert data[:2] + b"".join(offer) == data and len(offer[0]) == data[1]
    if _as_it_arrives(lambda part: (socks.parse_request(part) or ())[:3], data):
        _, host, port, rest = socks.parse_request(data)
        name = host.encode("latin-1")
        address = bytes([len(name)]) + name if data[3] == 3 else ipaddress.ip_address(host).packed
        assert data[4:] == address + port.to_bytes(2) + rest
        return True
    return False


def _openssl_name(data):
    names, incoming = [], ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _, name, __: names.append(name)
    incoming.write(data)
    with suppress(ssl.SSLError):
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return next(iter(names), None)


@target(hello("api.test"), hello(None))
def tls_hello(data):
    def read(part):
        return (names := sniffing.server_names(part)) is not None and [names]

    found = _as_it_arrives(read, data)
    if found and "".join(found[0]).isascii() and (name := _openssl_name(data)):
        assert found == [[name]]
    return found


@target(b"GET / HTTP/1.1\r\n", b"\r\n x\t/a b\x85http/1", b"GET http://a.test/\n")
def first_line(data):
    """However a request's line is cut, it does not pass for another protocol."""
    whole, watch = sniffing.FirstLine().is_http(data), sniffing.FirstLine()
    assert any(map(watch.is_http, cut(data))) == whole
    assert sniffing.is_http(data) or not whole
    words = data.decode("latin-1").partition("\n")[0].split()  # as http.server reads it
    assert whole or not (len(words) == 3 and words[0] == "GET" and words[2].startswith("HTTP/"))
    return whole


class _Pieces:
    def __init__(self, pieces):
        self.left = list(pieces)

    def recv(self, _):
        return self.left.pop(0) if self.left else b""

    def settimeout(self, _):
        pass


_UPGRADE = http1.RequestHead(b"GET", b"/", b"1.1", Headers([(b"upgrade", b"a")]))


def _message(pieces, answering=None):
    stream = _Pieces(pieces)
    reader = Reader(stream, answering)
    with suppress(ValueError, EOFError):
        head = reader.response() if answering else reader.request(b"", relay.Greeting(stream))
        return head, b"".join(reader.body()), reader.parser.rest + b"".join(stream.left)
    return None


@target(
    b"PUT http://a:8 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    b"PUT /a HTTP/1.0\r\nContent-Length: 2\r\nA: b\r\n c\r\n\r\nhiGET",
    b"CONNECT [::1]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
)
def http_request(data):
    """What is passed on reads as the same request, with nothing left over to be a second one."""
    found = _message([data])
    if len(data) < 60_000:  # the limit on a head applies only while it is unfinished
        assert _message(cut(data)) == found
    if found:
        request, body, _ = found
        attempt(proxy._destination, request)
        kept = http1.end_to_end(request.headers).without(b"host")
        request = request._replace(headers=Headers(((b"Host", b"a"), *kept)))
        writer = http1.Writer(request)
        assert not re.search(rb"\r(?!\n)|(?<!\r)\n|\0", writer.head)
        assert _message([b"".join((writer.head, *writer.body([body])))]) == (request, body, b"")
    return found


@target(
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\na\r\n0\r\nA: b\r\n\r\n",
    b"HTTP/1.0 404 No\r\nContent-Length: 1\r\n\r\nab",
    b"HTTP/1.1 101 Yes\r\nUpgrade: a\r\n\r\nab",
)
def http_response(data):
    found = _message([data], _UPGRADE)
    assert len(data) > 60_000 or _message(cut(data), _UPGRADE) == found
    return found


@target(b"Api.Test.", b"192.0.2.1", b"::ffff:192.0.2.1", b"2001:db8::1")
def host_name(data):
    host = attempt(hosts.parse_host, data.decode("latin-1"))
    if host:
        assert hosts.parse_host(str(host)) == host
        assert hosts.split_port(hosts.join_port(host, 1)) == (str(host), "1")
    if isinstance(host, str):  # the C library must not take it for an address; this asks no server
        assert attempt(socket.inet_aton, host, refusal=OSError) is None
    return host


def glob(pattern, names):
    """The plain, slow reading of `*` and `**`."""
    if not pattern:
        return not names
    if pattern[0] == "**":
        return any(glob(pattern[1:], names[at:]) for at in range(len(names) + 1))
    form = ".*".join(map(re.escape, re.split(r"\*+", pattern[0])))
    return bool(names and re.fullmatch(form, names[0], re.DOTALL)) and glob(pattern[1:], names[1:])


@target(b"/a/**/c*\n/a/b%20/c%41", b"/[a]?/*\n/[a]%3f/x")
def url_path(data):
    pattern, _, text = data.decode(errors="surrogateescape").partition("\n")
    if (path := urlpaths.normalise(text)) is None:
        return False
    assert path.encode() == unquote_to_bytes(text)
    assert path.count("/") == text.count("/") and not {".", ".."} & {*path.split("/")}
    matched = urlpaths.matches([pattern[:1000]], path[:65536])
    if len(data) < 100 and pattern.count("*") < 8:
        assert matched == glob(pattern.split("/"), path.split("/"))
    return matched


def _http2_upload():
    client = h2.connection.H2Connection()
    client.initiate_connection()
    for number in (1, 3):
        head = {":method": "PUT", ":scheme": "https", ":authority": "a.test", ":path": "/"}
        client.send_headers(number, head.items())
    for number, data, padding in ((1, b"a", None), (1, b"b", None), (3, b"c", None), (1, b"d", 2)):
        client.send_data(number, data, pad_length=padding)
    client.send_data(3, b"e", end_stream=True)
    return client.data_to_send().removeprefix(http2.PREFACE)


@target(_http2_upload())
def http2_frames(data):
    """However the bytes are cut, each stream gets what h2 alone would have given it."""

    def streams(frames):
        machine, found = http2.machine(client=False), {}
        for frame in frames:
            if isinstance(frame, http2.GoAway):
                raise ValueError  # h2 alone would stop here
            for event in machine.receive_data(frame):
                if isinstance(event, h2.events.RequestReceived):
                    head = attempt(http2.request, event.headers)
                    assert not head or not re.search(rb"[\0\r\n]", b"".join(map(b"".join, head[3])))
                    found[event.stream_id] = b""
                elif isinstance(event, h2.events.DataReceived):
                    found[event.stream_id] += event.data
        return found

    frames, data = http2.Frames(from_client=True), http2.PREFACE + data
    refusal = (ValueError, h2.exceptions.H2Error)
    joined = attempt(streams, (f for part in cut(data) for f in frames.feed(part)), refusal=refusal)
    assert joined is None or attempt(streams, [data], refusal=Exception) in (joined, None)
    return joined


@target(b"/a%2Fb/c%2f%41", b"/plain")
def encoded_slashes(data):
    path = data.decode("latin-1")
    if (letters := urlpaths.with_slashes(path)) is not None:
        assert letters.count("/") == path.count("/")
        as_slashes = urlpaths.normalise(re.sub("(?i)%2f", "/", path))
        assert letters.replace(urlpaths.SLASH, "/") == as_slashes
    return letters
