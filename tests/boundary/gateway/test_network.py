import json
import os
import socketserver
import textwrap
import time

import pytest

from support import system
from support.box import ok
from support.network import Echo, Web

ROUTES = {"http": "", "connect": "--proxytunnel", "socks": "-x socks5h://${HTTP_PROXY#http://}"}
TUNNEL = """
    import os, socket, time
    def proxy():
        return socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].split(":")[2])))
    def tunnel(target):
        client = proxy()
        client.sendall(f"CONNECT {target} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
        assert b" 200 " in client.recv(100)
        return client
"""


def client(box, source, *flags):
    return box.python(textwrap.dedent(TUNNEL) + textwrap.dedent(source), *flags)


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_reaches_the_allowed_host_alone(box, serve, route):
    allowed, other_port, other_host = serve(Web), serve(Web), serve(Web, "other.test")
    urls = " ".join(server.url for server in (other_host, other_port, allowed))
    done = box.sh(f"curl -sf {ROUTES[route]} {urls}", "--allow-host", allowed.target)
    assert done.stdout == "hello\n"
    assert (other_host.connections, other_port.connections, allowed.connections) == (0, 0, 1)
    assert [(e["route"], e["host"], e["port"], e["decision"]) for e in box.events()] == [
        (route, "other.test", other_host.port, "deny"),
        (route, "api.test", other_port.port, "deny"),
        (route, "api.test", allowed.port, "allow"),
    ]


def test_there_is_no_way_round_the_gateway(box, serve, network):
    far, near = serve(Web), serve(Web, "127.0.0.1")
    script = f"curl -sm 5 --noproxy '*' {far.url} {near.url}; getent hosts leak.example; echo ran"
    assert box.sh(script).stdout == "ran\n"
    assert (far.connections, near.connections) == (0, 0)
    assert not any(b"leak" in query for query in network.lookups)
    assert ok(box.host("curl", "-s", far.url, near.url)) == "hello\n" * 2


def test_https_on_the_default_port(box, serve, network):
    serve(Web, port=443, tls=True)
    flags = ("--allow-host", "https://API.Test/", "--read", network.certificate)
    source = "import urllib.request as r; print(r.urlopen('https://api.test').read())"
    env = ("--env", f"SSL_CERT_FILE={network.certificate}")
    assert ok(box.python(source, *flags, *env)) == "b'hello\\n'\n"


def test_only_allowed_names_are_looked_up(box, network):
    script = "curl -s http://unlisted-name.example http://listed-name.example"
    done = box.sh(script, "--allow-host", "listed-name.example")
    assert "cannot reach listed-name.example:80" in done.stdout
    assert any(b"\x0blisted-name" in query for query in network.lookups)
    assert not any(b"unlisted-name" in query for query in network.lookups)


def test_a_refusal_says_why_and_the_summary_gives_a_flag_that_works(box, serve):
    server = serve(Web)
    done = box.sh(f"curl -si {server.url} {server.url}")
    assert done.stdout.startswith("HTTP/1.1 403 ")
    assert "no rule allows it" in done.stdout
    assert "refused 2 connections" in done.stderr
    flag = done.stderr.partition("to allow it: ")[2].split()[:2]
    allowed = box.sh(f"curl -s {server.url}", *flag)
    assert (allowed.stdout, allowed.stderr) == ("hello\n", "")


def test_deny_wins_and_names_its_line(box, serve):
    server = serve(Web, "sub.wild.test")
    allow = 'network:\n  allow: "*.wild.test:*"\n'
    assert ok(box.sh(f"curl -s {server.url}", *box.profile(allow))) == "hello\n"
    for denial in ("SUB.wild.test.", "198.51.100.0/24"):
        flags = box.profile(f"{allow}  deny: {denial}")
        assert f"denied by {flags[1]}:3" in box.sh(f"curl -s {server.url}", *flags).stdout
    assert server.connections == 1


@pytest.mark.parametrize(
    ("name", "rule", "reason", "address"),
    [
        ("loop.wild.test", "loop.wild.test", "a loopback address", "127.0.0.1"),
        ("this-machine.test", "this-machine.test", "this machine", "198.51.100.1"),
        ("intranet.wild.test", "*.wild.test", "a private address", "10.77.0.2"),
    ],
)
def test_a_name_may_not_lead_inwards(box, serve, name, rule, reason, address):
    server = serve(Web, name)
    script, flags = f"curl -s {server.url}", ("--allow-host", f"{rule}:{server.port}")
    assert f"{address} is {reason}" in box.sh(script, *flags).stdout
    assert server.connections == 0
    assert ok(box.sh(script, *flags, "--allow-host", f"{address}:{server.port}")) == "hello\n"


def test_exact_names_addresses_and_ipv6(box, serve):
    private, six = serve(Web, "intranet.wild.test"), serve(Web, "six.test")
    urls = f"{private.url} {six.url} http://[2001:db8::10]:{six.port}"
    rules = (private.target, six.target, "[2001:db8::/64]:*")
    flags = [word for rule in rules for word in ("--allow-host", rule)]
    assert ok(box.sh(f"curl -sg {urls}", *flags)) == "hello\n" * 3


@pytest.mark.parametrize("port", [0, 80])
def test_a_localhost_rule_forwards_one_port(box, serve, port):
    declared, other = serve(Web, "127.0.0.1", port), serve(Web, "127.0.0.1")
    script = (
        f"curl -s http://localhost:{declared.port} {other.url}; curl -sf --noproxy '' {other.url}"
    )
    assert box.sh(script, "--allow-host", f"localhost:{declared.port}").stdout == "hello\n"
    assert other.connections == 0
    assert box.events()[0]["route"] == "forward"


def test_a_half_close_passes_and_a_quiet_tunnel_lasts(box, serve):
    class AnswersLate(socketserver.StreamRequestHandler):
        def handle(self):
            data = self.rfile.read()
            time.sleep(1.5)  # three times socat's own patience
            self.wfile.write(data.upper())

    server = serve(AnswersLate)
    source = f"""
        client = tunnel("{server.target}")
        client.sendall(b"late"); client.shutdown(socket.SHUT_WR)
        print(client.makefile().read())
    """
    assert ok(client(box, source, "--allow-host", server.target)) == "LATE\n"


def test_a_tunnel_outlasts_the_time_limit_on_requests(user_box, serve):
    server = serve(Echo)
    source = f"""
        idle, client = proxy(), tunnel("{server.target}")
        assert idle.recv(1) == b""
        time.sleep(1)
        client.sendall(b"still here"); print(client.recv(100).decode())
    """
    assert ok(client(user_box, source, "--allow-host", server.target)) == "still here\n"


def test_the_servers_half_close_passes_and_last_words_arrive(box, serve):
    class SpeaksFirst(socketserver.StreamRequestHandler):
        def handle(self):
            time.sleep(0.1)
            self.wfile.write(b"banner")
            self.request.shutdown(1)
            self.server.seen.append(self.rfile.read())

    server = serve(SpeaksFirst)
    box.stretch("stockade.gateway.FLUSH_SECONDS", 20)
    source = f"""
        client = tunnel("{server.target}")
        print(client.makefile().read())
        client.sendall(b"x" * 3_000_000)
    """
    assert ok(client(box, source, "--allow-host", server.target)) == "banner\n"
    assert len(system.until(lambda: server.seen)[0]) == 3_000_000


@pytest.mark.parametrize("framing", ["", "-H 'Transfer-Encoding: chunked'"])
def test_plain_requests_keep_their_bodies_and_lose_proxy_headers(box, serve, framing):
    server = serve(Web)
    data = box.write("data", os.urandom(3_000_000)).read_bytes()
    script = (
        f"curl -s {framing} -U a:b -H 'Host: other.test' --data-binary @data '{server.url}/p?q=1'"
    )
    assert ok(box.sh(script, "--allow-host", server.target)) == "hello\n"
    [(method, path, headers, body)] = server.seen
    assert (method, path, headers.get_all("Host")) == ("POST", "/p?q=1", [server.target])
    assert body == data
    assert not [name for name in headers if name.lower().startswith("proxy")]


def test_a_second_request_cannot_ride_on_the_first(box, serve):
    class Records(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            time.sleep(0.3)
            self.server.seen.append(self.request.recv(65536))

    server = serve(Records)
    source = f"""
        client = proxy()
        client.sendall(b"GET {server.url}/first HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n"
                       b"GET http://other.test/second HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n")
        print(client.makefile().read())
    """
    assert "Connection: close" in ok(client(box, source, "--allow-host", server.target))
    assert b"/first" in system.until(lambda: server.seen)[0]
    assert b"second" not in server.seen[0]


def test_an_upgrade_becomes_a_tunnel(box, serve):
    class Upgrades(Web):
        def respond(self):
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: echo\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())

    server = serve(Upgrades)
    source = f"""
        client = proxy()
        client.sendall(b"GET {server.url} HTTP/1.1\\r\\nHost: x\\r\\nUpgrade: echo\\r\\n\\r\\n")
        assert b" 101 " in client.recv(1000)
        client.sendall(b"ping\\n"); print(client.recv(100))
    """
    assert ok(client(box, source, "--allow-host", server.target)) == "b'PING\\n'\n"


def test_bad_bytes_close_one_connection_and_stay_text(box, serve):
    server = serve(Echo)
    source = f"""
        name = b"\\x1b[2J\\n\\0.api.test"
        for junk in (b"\\x16\\x03\\x01" * 9, b"GET / HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n",
                     b"CONNECT api.test:0 HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n",
                     b"A" * 70000, b"\\5\\1\\2", b"\\5\\1\\0" + b"?" * 9,
                     b"\\5\\1\\0\\5\\1\\0\\3" + bytes([len(name)]) + name + b"\\0P"):
            client = proxy(); client.sendall(junk); client.shutdown(socket.SHUT_WR)
            client.makefile("rb").read()
        client = tunnel("{server.target}")
        client.sendall(b"alive"); print(client.recv(100).decode())
    """
    done = client(box, source, "--allow-host", "*.api.test", "--allow-host", server.target)
    assert ok(done) == "alive\n"
    assert "\\x1b[2J\\n" in done.stderr
    assert "\x1b" not in done.stderr
    assert [event["decision"] for event in box.events()].count("allow") == 1


def test_many_connections_at_once(user_box, serve):
    server = serve(Echo)
    source = f"""
        clients = [tunnel("{server.target}") for _ in range(200)]
        for number, client in enumerate(clients): client.sendall(b"%d" % number)
        print(all(int(client.recv(9)) == number for number, client in enumerate(clients)))
    """
    assert ok(client(user_box, source, "--allow-host", server.target)) == "True\n"


def test_the_bridge_is_ready_at_once_without_ipv6(user_box, serve):
    server = serve(Web, "127.0.0.1")
    setting = "/proc/sys/net/ipv6/conf/lo/disable_ipv6"
    system.run("sh", "-c", f"echo 1 > {setting}")
    try:
        flags = ("--allow-host", server.target, "curl", "-s", "--noproxy", "", server.url)
        assert {user_box.run(*flags).stdout for _ in range(20)} == {"hello\n"}
    finally:
        system.run("sh", "-c", f"echo 0 > {setting}")


def test_audit_copy_quiet_and_fail_on_block(box, serve):
    server = serve(Web)
    script = f"curl -s '{server.url}/path?secret=1' > /dev/null; echo forged >> log; exit $code"
    flags = ("--audit", "log", "--fail-on-block", "-q")
    done = box.sh(f"exec 2>/dev/null; code=0; {script}", *flags)
    assert (done.returncode, done.stderr) == (123, "")
    text = (box.project / "log").read_text()
    assert [json.loads(line)["event"] for line in text.splitlines()] == ["start", "connect", "end"]
    assert "secret" not in text
    assert box.sh(f"code=7; {script}", *flags).returncode == 7
    ok(box.sh(f"code=0; {script}", *flags, "--allow-host", server.target))


@pytest.mark.parametrize("route", ["", "--noproxy '*'", "--proxytunnel"])
def test_headers_that_connection_names_go_no_further(user_box, serve, route):
    class Noting(Web):
        def end_headers(self):
            self.send_header("Connection", "X-Back, content-length")
            self.send_header("X-Back", "1")
            self.send_header("X-Kept", "1")
            super().end_headers()

    server = serve(Noting)
    headers = "-H 'Connection: x-NOTE ,host, Content-Length' -H 'X-Note: 1' -H 'X-Kept: 1'"
    script = f"curl -si {route} {headers} -d body {server.url}"
    reply = ok(user_box.sh(script, "--allow-host", server.target))
    [(_, _, seen, body)] = server.seen
    assert (seen["X-Note"], seen["X-Kept"], seen["Host"], body) == (
        None,
        "1",
        server.target,
        b"body",
    )
    assert "X-Back" not in reply and "X-Kept" in reply and "Content-Length: 6" in reply


@pytest.mark.parametrize("error", ["ValueError", "KeyError"])
@pytest.mark.parametrize("where", ["request", "upload", "tunnel", "lookup"])
def test_an_exception_in_the_gateway_is_logged(user_box, serve, where, error):
    box, server = user_box, serve(Web)
    broken = f"""
        import socket
        def recv(self, *arguments, real=socket.socket.recv):
            if b"poison" in (data := real(self, *arguments)):
                raise {error}("poison")
            return data
        def recvfrom(self, *arguments, real=socket.socket.recvfrom):
            if b"poison" in (found := real(self, *arguments))[0]:
                raise {error}("poison")
            return found
        socket.socket.recv, socket.socket.recvfrom = recv, recvfrom
    """
    box.write(box.outside / "sitecustomize.py", broken)
    late = "(printf '{}'; sleep 0.3; echo poison) | socat -t1 - TCP:" + server.target
    script = {
        "request": f"curl -s {server.url}/poison",
        "upload": late.format(
            "PUT / HTTP/1.1\\r\\nHost: api.test\\r\\nContent-Length: 7\\r\\n\\r\\n"
        ),
        "tunnel": late.format("\\0\\0\\0"),
        "lookup": "getent hosts poison.test >/dev/null &",
    }[where]
    flags, env = ("--allow-host", server.target), {"PYTHONPATH": box.outside}
    first = f'[ "$(curl -s {server.url})" = hello ] && echo ready'
    run = box.spawn(f"{first}; {script}\nread x", *flags, env=env)
    system.until(lambda: box.events("error"))
    run.communicate("\n")
    assert {event["error"].split()[0] for event in box.events("error")} == {error}
    assert "poison" not in str(box.events("error"))


def test_damaged_records_are_not_passed_over_in_silence(user_box):
    box = user_box
    for _ in range(2):
        ok(box.sh("true"))
    first, second = (path.parent for path in box.state.glob("runs/*/run.json"))
    assert box.stockade("log", first.name).stderr == ""
    with open(first / "audit.jsonl", "a") as log:
        log.write('{"v": 1, "ti\n')
    assert "an event is missing" in box.stockade("log", first.name).stderr
    (second / "run.json").write_text("")
    assert f"{second}/run.json is damaged" in box.stockade("runs").stderr
