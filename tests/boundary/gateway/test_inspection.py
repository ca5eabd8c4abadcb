"""Ending TLS, and rules on methods and paths."""

import hashlib
import os
import threading

import pytest

from support.box import ok, refused
from support.memory import peak_memory
from support.network import Echo, Web
from support.rules import profile

ALL = {"inspect": "all"}
ROUTES = {"proxy": "curl -s", "direct": "curl -s --noproxy '*'"}


def test_only_hosts_that_need_it_are_inspected(box, serve, network):
    first, second = serve(Web, tls=True), serve(Web, "other.test", tls=True)
    script = f"curl -sv {first.url} {second.url} 2>&1 | grep -o 'issuer: CN=[A-Za-z]*'"
    limited, exempt = (
        {"host": first.target, "methods": "GET"},
        {"host": second.target, "inspect": False},
    )
    for flags in (
        profile(box, network, allow=[limited, second.target]),
        profile(box, network, allow=[first.target, exempt], keys=ALL),
    ):
        assert ok(box.sh(script, *flags)) == "issuer: CN=Stockade\nissuer: CN=tests\n"
    flags = profile(box, network, allow=[limited | {"inspect": False}])
    refused(box.run(*flags, "true"), "cannot be exempt")


def test_the_authority_is_the_runs_own_and_its_key_is_on_no_disk(box, network):
    script = "cat $NODE_EXTRA_CA_CERTS | tail -n 5 | md5sum > sum; echo ready; read line"
    sums = set()
    for _ in range(2):
        run = box.spawn(script, *profile(box, network, keys=ALL))
        stored = [path.read_bytes() for path in box.state.rglob("*") if path.is_file()]
        assert any(b"BEGIN CERTIFICATE" in data for data in stored)
        assert not any(b"PRIVATE KEY" in data for data in stored)
        run.communicate("\n")
        sums.add((box.project / "sum").read_text())
    assert len(sums) == 2


def test_the_real_server_is_verified(box, serve, network):
    server = serve(Web, tls=True)
    unknown = box.profile(f"network: {{allow: {server.target}, inspect: all}}")
    assert "certificate is not valid" in box.sh(f"curl -sk {server.url}", *unknown).stdout
    address = f"198.51.100.10:{server.port}"
    flags = profile(box, network, allow=[address], keys=ALL)
    assert "mismatch" in box.sh(f"curl -s https://{address}", *flags).stdout
    assert server.seen == []


@pytest.mark.parametrize("route", ROUTES)
def test_keep_alive_chunks_and_large_bodies(box, serve, network, route):
    class Mirror(Web):
        def respond(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(self.body), self.body))

    server, data = serve(Mirror, tls=True), os.urandom(20_000_000)
    box.write("data", data)
    curl = ROUTES[route]
    script = f"""
        {curl} -T data {server.url}/a --next {curl[5:]} -T - {server.url}/b < data | sha256sum
    """
    output = ok(box.sh(script, *profile(box, network, allow=[server.target], keys=ALL)))
    assert output.split()[0] == hashlib.sha256(data * 2).hexdigest()
    assert server.connections == 1
    assert server.seen[1][2]["Transfer-Encoding"] == "chunked"


def test_a_streamed_reply_is_not_buffered(box, serve, network):
    heard = threading.Event()

    class Streams(Web):
        def respond(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nready\n")
            heard.wait(60)
            self.wfile.write(b"rest\n")
            self.close_connection = True

    server = serve(Streams, tls=True)
    key = {"name": "KEY", "hosts": server.target}  # replies are searched for it on the way
    flags = profile(box, network, allow=[server.target], credentials=[key])
    run = box.spawn(f"curl -sSN {server.url}", *flags, env={"KEY": "a-made-up-key-0123456789"})
    heard.set()
    assert (run.stdout.read(), run.wait()) == ("rest\n", 0)


def test_another_host_an_ambiguous_length_and_other_protocols_are_refused(box, serve, network):
    server, raw = serve(Web, tls=True), serve(Echo)
    source = f"""
        import socket, ssl
        def send(text):
            client = socket.create_connection(("api.test", {server.port}))
            client = ssl.create_default_context().wrap_socket(client, server_hostname="api.test")
            client.sendall(text.replace("|", "\\r\\n").encode())
            print(client.recv(12).decode()[9:])
        send("POST / HTTP/1.1|Host: other.test||")
        send("POST / HTTP/1.1|Host: api.test|Content-Length: 5|Transfer-Encoding: chunked||0||")
        send("POST / HTTP/1.1|Host: api.test|Content-Length: 1|Content-Length: 2||ab")
        send("PRI * HTTP/2.0||SM||")
        send("POST /fine HTTP/1.1|Host: api.test|Content-Length: 2||ab")
        client = socket.create_connection(("api.test", {raw.port}))
        client.sendall(b"SSH-2.0-x\\r\\n"); print(client.recv(9))
    """
    flags = profile(
        box,
        network,
        allow=[
            {"host": "api.test:*", "methods": "POST"},
            f"x.test:{server.port}",
            f"x.test:{raw.port}",
        ],
    )
    assert ok(box.python(source, *flags)).split() == ["403", "400", "400", "400", "200", "b''"]
    assert ([seen[1] for seen in server.seen], raw.seen) == (["/fine"], [])


@pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])
@pytest.mark.parametrize("route", ROUTES)
def test_methods_and_paths(box, serve, network, route, tls):
    server = serve(Web, tls=tls)
    rule = {"host": server.target, "methods": ["get"], "paths": ["/repos/acme/**"]}
    keys = {"deny": [f"{server.url}/repos/acme/vault"]}
    attempts = {
        "/repos/acme/app?token=hush": 200,
        "/repos/%61cme": 200,
        "/repos/acme/app -X DELETE": 403,
        "/repos/acme/app -H X-HTTP-Method-Override:DELETE": 403,
        "/repos/acme/app -H Upgrade:websocket": 403,
        "/repos/acme-evil": 403,
        "/repos/acme/../evil": 403,
        "/repos/acme/%2e%2e%2fevil": 403,
        "/repos/acme/Vault/x": 403,
    }
    curl = f"{ROUTES[route]} --path-as-is -o /dev/null -w '%{{http_code}} ' {server.url}"
    script = "set -f\n" + "\n".join(curl + attempt for attempt in attempts)
    output = ok(box.sh(script, *profile(box, network, allow=[rule], keys=keys)))
    assert list(map(int, output.split())) == list(attempts.values())
    assert len(server.seen) == 2
    events = [(e["method"], e["path"], e["status"], e["decision"]) for e in box.events("request")]
    assert events[0] == ("GET", "/repos/acme/app", 200, "allow")
    assert events[2] == ("DELETE", "/repos/acme/app", 403, "deny")
    assert "hush" not in ok(box.stockade("log", "--json"))


def test_a_url_is_a_prefix_rule_and_explain_knows(user_box, serve):
    server = serve(Web)
    flags = ("--allow-host", f"{server.url}/docs/")
    done = user_box.sh(f"curl -sf {server.url}/docs2 {server.url}/docs/a", *flags)
    assert done.stdout == "hello\n"
    assert f"{server.target} GET /docs2 (1x)" in done.stderr
    verdicts = [user_box.explain(f"{server.url}/{p}", *flags)["verdict"] for p in ("docs/a", "b")]
    assert verdicts == ["allowed", "denied"]
    assert "limits nothing" in user_box.run(*flags, "--allow-host", "*:*", "true").stderr


def test_memory_stays_flat_through_large_transfers(user_box, serve, network):
    size = 256 * 1024 * 1024

    class Bulk(Web):
        def do_PUT(self):
            for _ in range(size >> 20):
                self.rfile.read(1 << 20)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            for _ in range(size >> 20):
                self.wfile.write(bytes(1 << 20))

    server = serve(Bulk, tls=True)
    script = (
        f"truncate -s {size} /tmp/f; curl -sT /tmp/f {server.url} | wc -c > n; echo ready; read x"
    )
    run = user_box.spawn(script, *profile(user_box, network, allow=[server.target], keys=ALL))
    assert (user_box.project / "n").read_text() == f"{size}\n"
    assert peak_memory(run.pid) < size / 3


def test_only_a_get_can_open_a_websocket(user_box, serve, network):
    server = serve(Web)
    flags = profile(user_box, network, allow=[{"host": server.target, "methods": ["POST"]}])
    ok(user_box.run(*flags, "curl", "-fsS", "-d", "", "-H", "Upgrade: websocket", server.url))
    assert [(method, headers["Upgrade"]) for method, _, headers, _ in server.seen] == [
        ("POST", None)
    ]
