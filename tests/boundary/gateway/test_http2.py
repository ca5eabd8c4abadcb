"""HTTP/2 through inspection: grpcio and curl, against a gRPC server and nginx."""

import hashlib
import os
import socketserver
import sys
from pathlib import Path

import pytest

from support import clients, searching, system
from support.box import ok
from support.memory import peak_memory
from support.network import FAR, Web, git_service
from support.rules import profile

REAL = "tok-MadeUp0123456789abcdefghijklmnop"
PRIVATE = "the launch code is seven and forty-one"
CLIENT = """
    import grpc, os, queue, time
    def connect(secure=True, **options):
        options = [(f"grpc.{name}", value) for name, value in options.items()]
        if secure:
            return grpc.secure_channel("api.test:7443", grpc.ssl_channel_credentials(), options)
        return grpc.insecure_channel("api.test:7080", options)
    channel, login = connect(), [("authorization", "Bearer " + os.environ["TOKEN"])]
    def say(text):
        print(str(text).replace(os.environ["TOKEN"], "PLACEHOLDER"))
    def attempt(call):
        try:
            say(call())
        except grpc.RpcError as error:
            say(f"{error.code().name} {error.details()}")
    def tell(text, method="Tell", on=None, **options):
        return (on or channel).unary_unary("/t/" + method)(text, metadata=login, **options)
    def chat(*texts):
        outgoing = queue.Queue()
        replies = channel.stream_stream("/t/Chat")(iter(outgoing.get, None), metadata=login)
        for text in texts:  # each waits for the answer to the last
            outgoing.put(text)
            say(next(replies))
        outgoing.put(None)
        return list(replies)
"""


@pytest.fixture(scope="module")
def _grpc(network):
    log, script = network.folder / "grpc.log", Path(searching.__file__).with_name("grpc_server.py")
    with network.daemon(
        [sys.executable, script, REAL, log, network.certificate, network.key], 7443
    ):
        yield log


@pytest.fixture
def heard(_grpc):
    _grpc.write_text("")
    return lambda: _grpc.read_text().splitlines()


def flags(
    box, network, allow=("api.test:*", "api.test:8443", "api.test:7443"), keys=None, **others
):
    token = {"name": "TOKEN", "hosts": ["api.test:*", "http://api.test:7080"]}
    box.env["TOKEN"] = REAL
    return profile(box, network, allow=allow, keys=keys, credentials=[token], **others)


def test_grpc_works_with_a_placeholder_and_never_sees_the_value(box, network, heard):
    source = """
    reply, call = channel.unary_unary("/t/Tell").with_call(b"a" * 99, metadata=login)
    say(reply[:40]); say(dict(call.initial_metadata())["seen"])
    say(dict(call.trailing_metadata())["left"])
    attempt(lambda: tell(b"fail"))
    attempt(lambda: chat(b"one", b"two"))
    attempt(lambda: len(tell(b"b" * 3_000_000, compression=grpc.Compression.Gzip)))
    attempt(lambda: tell(b"direct", on=connect(enable_http_proxy=0)))
    attempt(lambda: tell(b"plain", on=connect(secure=False)))
    attempt(lambda: tell(b"denied", "Admin"))
    attempt(lambda: channel.unary_unary("/t/Tell")(b"no token"))
    """
    options = flags(box, network, keys={"deny": [{"host": "api.test", "paths": ["/t/Admin"]}]})
    run = searching.python(box, CLIENT + source, *options)
    assert searching.search(box, run, lambda: [REAL], "TOKEN") == [
        "b'<PLACEHOLDER>aa'",
        "PLACEHOLDER",
        "<PLACEHOLDER>",
        "NOT_FOUND no PLACEHOLDER here",
        *("b'ONE'", "b'TWO'", "[]"),
        str(3_000_002 + len(REAL)),
        "b'<PLACEHOLDER>direct'",
        "b'<PLACEHOLDER>plain'",
        f"PERMISSION_DENIED Stockade refused this request: denied by {options[1]}:1",
        "UNAUTHENTICATED wrong token",
    ]
    assert "tell denied" not in heard() and "tell plain" in heard()
    requests = [(e["path"], e["decision"], e["credential"]) for e in box.events("request")]
    assert requests[-2:] == [("/t/Admin", "deny", None), ("/t/Tell", "allow", None)]
    assert requests[0] == ("/t/Tell", "allow", "TOKEN") and not box.events("error")


def test_each_grpc_message_is_searched_before_it_leaves(user_box, network, heard):
    box = user_box
    box.write("notes", PRIVATE)
    source = """
    notes = open("notes", "rb").read()
    attempt(lambda: chat(b"fine", notes))
    attempt(lambda: tell(notes * 9, compression=grpc.Compression.Deflate))
    attempt(lambda: channel.unary_unary("/t/Tell")(b"", metadata=[*login, ("a-bin", notes)]))
    attempt(lambda: tell(b"after"))
    """
    options = flags(box, network, filesystem={"private": ["notes"]})
    lines = searching.search(box, searching.python(box, CLIENT + source, *options), list, "TOKEN")
    assert (lines[0], lines[4]) == ("b'FINE'", "b'<PLACEHOLDER>after'")
    assert all("PERMISSION_DENIED" in line and "private file" in line for line in lines[1:4]), lines
    assert heard() == ["chat fine", "tell after"]


@pytest.mark.slow
def test_cancelling_and_not_reading_reach_the_server(user_box, network, _grpc, heard):
    source = """
    call = channel.unary_stream("/t/Wait")(b""); next(call); call.cancel()
    slow = connect(**{"http2.bdp_probe": 0})
    stalled = slow.unary_stream("/t/Flood")(b"")
    for _ in range(20):
        next(stalled)
    time.sleep(1); say(tell(b"beside", on=slow))
    """
    run = searching.python(user_box, CLIENT + source, *flags(user_box, network))
    assert run.stdout.readline() == "b'<PLACEHOLDER>beside'\n", run.communicate()
    assert "cancelled" in heard()
    assert 19 <= int(Path(f"{_grpc}.count").read_text()) < 45  # MiB that the server could send


@pytest.fixture
def nginx(user_box, network):
    """It retires each connection after five requests."""
    folder = user_box.mkdir(user_box.base / "served")
    folder.chmod(0o777)
    config = f"""
        daemon off; pid {folder}/pid; error_log {folder}/log; events {{}}
        http {{ access_log {folder}/access; client_body_temp_path {folder}/body; server {{
            listen 8443 ssl http2; root {folder}; keepalive_requests 5; client_max_body_size 50m;
            ssl_certificate {network.certificate}; ssl_certificate_key {network.key};
            location /who {{ return 200 "$server_protocol $http_authorization\\n"; }}
            location /put {{ dav_methods PUT; }}
            location /small {{ client_max_body_size 1k; dav_methods PUT; }}
        }} }}
    """
    with network.daemon(["/usr/sbin/nginx", "-c", user_box.write(folder / "conf", config)], 8443):
        yield folder


def test_curl_gets_the_version_that_it_would_outside(user_box, network, nginx, serve):
    box, old = user_box, serve(Web, tls=True)
    data = box.write("data", os.urandom(20 << 20)).read_bytes()
    script = f"""
        u=https://api.test:8443; set -e
        curl -sS -H "Authorization: $TOKEN" $u/who | sed "s/$TOKEN/PLACEHOLDER/"
        curl -sS --http1.1 $u/who; curl -sS -w '%{{http_version}}\\n' {old.url}
        curl -sS -T data $u/put; curl -sS $u/put | sha256sum; curl -sSI $u/put | grep -i length
        curl -sS -Z "$u/who?[1-40]" | uniq -c
        curl -s -o /dev/null -w '%{{http_code}}\\n' -T data $u/small
        curl -s -T data $u/never; curl -s -H 'Host: other.test' $u/who
    """
    deny = [{"host": "api.test", "paths": ["/never"]}]
    options = flags(box, network, keys={"deny": deny})
    assert [" ".join(line.split()) for line in ok(box.sh(script, *options)).splitlines()] == [
        *("HTTP/2.0 PLACEHOLDER", "HTTP/1.1", "hello", "1.1"),
        f"{hashlib.sha256(data).hexdigest()} -",
        f"content-length: {len(data)}",
        "40 HTTP/2.0",
        "413",
        f"Stockade refused this request: denied by {options[1]}:1",
        "Stockade refused api.test:8443: HTTP names another site, other.test",
    ]
    assert (nginx / "access").read_text().count("/who") == 42
    assert not box.events("error") and not box.events("unreachable")


@pytest.mark.slow
def test_git_node_and_java_over_http2(user_box, network, serve):
    box, folder = user_box, user_box.mkdir(user_box.base / "served")
    forge = serve(git_service(box.outside))
    config = f"""
        daemon off; pid {folder}/pid; error_log {folder}/log; events {{}}
        http {{ access_log {folder}/access; client_body_temp_path {folder}/body; server {{
            listen 8443 ssl http2; client_max_body_size 50m; proxy_buffering off;
            ssl_certificate {network.certificate}; ssl_certificate_key {network.key};
            location / {{ proxy_pass http://{FAR["api.test"]}:{forge.port}; }}
            location /who {{ return 200 "$server_protocol\\n"; }}
        }} }}
    """
    box.repository()
    box.git("clone", "--bare", ".", box.outside / "app.git")
    clients.install(box)
    url = "https://api.test:8443"
    node = "c = require('http2').connect(process.argv[1]), r = c.request({':path': '/who'})"
    node += "; r.on('end', () => c.close()).pipe(process.stdout)"
    script = f"""
        set -e; head -c 5000000 /dev/urandom > large; git add large; git commit -qm large
        git push -q {url}/app.git HEAD:agent/a; git push {url}/app.git HEAD:main 2>&1 | grep -c only
        git clone -qb agent/a {url}/app.git /tmp/again; cmp large /tmp/again/large
        node -e "{node}" {url}; java Get.java {url}/who
    """
    options = flags(box, network, git=[{"remote": f"{url}/app.git", "push": "agent/*"}])
    with network.daemon(["/usr/sbin/nginx", "-c", box.write(folder / "conf", config)], 8443):
        assert ok(box.sh(script, *options)).split() == ["1", "HTTP/2.0", "HTTP/2.0"]
    assert "HTTP/1" not in (folder / "access").read_text() and not box.events("error")


RAW = """
    import h2.connection, h2.config, h2.events, socket, ssl
    def connect(*offer):
        context = ssl.create_default_context(); context.set_alpn_protocols(offer)
        raw = socket.create_connection(("api.test", 8443))
        return context.wrap_socket(raw, server_hostname="api.test")
    def head(*more, path="/who", site="api.test", method="GET"):
        names = (":method", ":scheme", ":authority", ":path")
        return [*zip(names, (method, "https", site, path)), *more]
    def outcome(act):
        loose = dict(validate_outbound_headers=False, normalize_outbound_headers=False)
        client = connect("h2")
        machine = h2.connection.H2Connection(h2.config.H2Configuration(**loose))
        machine.initiate_connection(); last = act(machine)
        try:
            client.sendall(machine.data_to_send())
        except OSError:
            return "closed"
        while data := client.recv(65536):
            for event in machine.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived) and event.stream_id == last:
                    return event.headers[0][1].decode()
                if isinstance(event, h2.events.ConnectionTerminated):
                    return "closed"
    def once(headers):
        print(outcome(lambda machine: machine.send_headers(1, headers, True) or 1))
    def many(count, reset):
        def act(machine):
            for number in range(1, 2 * count, 2):
                machine.send_headers(number, head(path="/put", method="PUT"))
                reset and machine.reset_stream(number)
            machine.send_headers(number + 2, head(), True)
            return number + 2
        print(outcome(act))
"""


def test_what_a_stream_may_not_do_is_refused_and_logged(user_box, network, nginx):
    source = """
    once(head(("x", "a" * 3000)))
    once(head(site="other.test"))
    once(head(("host", "other.test")))
    once(head(path="https://other.test/"))
    once([(":method", "CONNECT"), (":authority", "api.test:22")])
    once(head(("x", "a\\r\\nhost: other.test")))
    once(head(("x", "~" * 70_000)))
    once(head(*[("x", "a" * 1000)] * 70))  # small as it is sent
    many(20, reset=True)
    many(256, reset=False)
    many(20_000, reset=True)
    try:
        connect("mqtt")
    except ssl.SSLError:
        print("no protocol")
    """
    done = user_box.run(*flags(user_box, network), sys.executable, "-c", f"if 1:{RAW}{source}")
    assert ok(done).split("\n")[:-1] == [
        *("200", "403", "closed", "403", "403", "closed", "closed", "closed"),
        *("200", "closed", "closed", "no protocol"),
    ]
    reasons = [e["reason"] for e in user_box.events() if e["decision"] == "deny"]
    assert {reason for reason in reasons if "1024 HTTP/2" not in reason} == {
        "HTTP names another site, other.test",
        "not valid HTTP/2",
        "not a request for a path",
        "its HTTP head is larger than 64 KiB",
        "it opened more than 256 streams at once",
        "it reset 1000 streams in 10 seconds",
        "it speaks mqtt, which cannot be inspected",
    }
    assert (nginx / "access").read_text().count("/who") == 2 and not user_box.events("error")


@pytest.mark.slow
def test_a_run_has_a_limit_on_streams_and_they_come_back(user_box, network, nginx):
    source = """
    import time
    clients = []
    for _ in range(5):
        clients.append(client := connect("h2")); machine = h2.connection.H2Connection()
        machine.initiate_connection()
        for number in range(1, 500, 2):
            machine.send_headers(number, head(path="/put", method="PUT"))
        client.sendall(machine.data_to_send())
    while "1024 HTTP/2 streams" not in open("/run/stockade/refusals").read():
        time.sleep(0.1)
    for client in clients:
        client.close()
    time.sleep(3); once(head())
    """
    user_box.write("notes", PRIVATE)  # so that each request waits in the gateway for its body
    options = flags(user_box, network, filesystem={"private": ["notes"]})
    assert ok(user_box.run(*options, sys.executable, "-c", f"if 1:{RAW}{source}")) == "200\n"


@pytest.mark.slow
def test_memory_stays_flat_through_a_large_download(user_box, network, nginx):
    os.truncate(user_box.write(nginx / "large", ""), 1 << 30)
    get = "curl -sS --http2 -o /dev/null https://api.test:8443"
    script = f"{get}/who; echo ready; read x; {get}/large; echo got; read x"
    run = user_box.spawn(script, *flags(user_box, network))
    before = peak_memory(run.pid)
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "got\n" and peak_memory(run.pid) < before + 45e6


def test_a_server_that_cannot_serve_the_client_is_named(user_box, network, serve):
    class Greets(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"* OK IMAP ready\r\n")
            self.request.recv(1)

    box, imap = user_box, serve(Greets, tls=True)
    serve(Web, port=8443, tls=True)
    source = f"""
    once(head())
    context = ssl.create_default_context()
    raw = socket.create_connection(("api.test", {imap.port}))
    print(context.wrap_socket(raw, server_hostname="api.test").recv(99))
    """
    options = flags(box, network, ["api.test:8443", imap.target])
    done = box.run(*options, sys.executable, "-c", f"if 1:{RAW}{source}")
    assert ok(done) == "502\nb''\n" and "its server speaks first" in done.stderr
    assert "which the server does not speak" in box.events("unreachable")[0]["reason"]


def test_a_connection_that_cannot_be_inspected_counts_only_as_refused(user_box, network, serve):
    box, server = user_box, serve(Web, tls=True)
    source = f"""if 1:
    import contextlib, socket, ssl
    def attempt(data, protocol="http/1.1"):
        context = ssl.create_default_context(); context.set_alpn_protocols([protocol or "-"])
        with contextlib.suppress(OSError):
            stream = socket.create_connection(("api.test", {server.port}))
            if protocol:
                stream = context.wrap_socket(stream, server_hostname="api.test")
            stream.sendall(data)
            while stream.recv(4096):
                pass
    attempt(b"GET / HTTP/1.0\\r\\n\\r\\n")
    attempt(b"", "mqtt"); attempt(b"\\x10\\0\\r\\n\\r\\n"); attempt(b"\\x10\\0", None)
    """
    ok(box.run(*flags(box, network, [server.target]), sys.executable, "-c", source))
    assert [e.get("withdraws") for e in box.events() if e["decision"] == "deny"] == [True] * 3
    row = ok(box.stockade("log")).splitlines()[-1].split()
    assert (row[:4], len(server.seen)) == ([server.target, "1", "1", "3"], 1)


@pytest.mark.parametrize("way", ["proxy", "direct", "inspected", "old", "tunnel"])
def test_a_reply_that_the_server_resets_does_not_look_whole(user_box, network, serve, way):
    class Resets(socketserver.BaseRequestHandler):
        def handle(self):
            whole = b"whole" in self.request.recv(4096)
            self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\npart")
            if not whole:
                system.until(lambda: (user_box.project / "out").exists())
                self.request.setsockopt(1, 13, b"\1" + bytes(7))  # SO_LINGER, for no time
                self.request.close()

    server = serve(Resets, tls=way == "inspected")
    curl = "curl -sN " + {"direct": "--noproxy '*'", "old": "-0 --noproxy '*'"}.get(way, "")
    script = f"{curl} {server.url}/whole; echo $?; {curl} -o out {server.url}; echo $?"
    allow = ["--allow-host", server.target]
    if way == "tunnel":
        read = f"import socket; s = socket.create_connection(('api.test', {server.port}))"
        read += "; s.send(b'%s'); s.recv(99); open('out', 'w'); s.recv(99)"
        script = "; ".join(
            f'python3 -c "{read % word}"; echo part$?; rm out' for word in ("whole", "x")
        )
    options = flags(user_box, network, [server.target]) if way == "inspected" else allow
    first, second = ok(user_box.sh(script, *options)).split()
    assert first == "part0" and second.removeprefix("part") in ("1", "18", "56")
