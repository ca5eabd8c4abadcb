"""The direct route, a tunnel's tie to its name, ports, open mode and company proxies."""

import socket
import textwrap
from contextlib import suppress

import pytest

from support import system
from support.box import ok, refused
from support.network import FAR, Echo, Web

DIRECT = "curl -s --noproxy '*'"
TUNNELS = {
    "direct": DIRECT,
    "connect": "curl -s --proxytunnel",
    "socks": "curl -s -x socks5h://${HTTP_PROXY#http://}",
    "socks, resolved first": "curl -s -x socks5://${HTTP_PROXY#http://}",
}


def test_an_allowed_name_resolves_and_another_fails_unseen(box, network):
    script = "getent hosts svc.test; getent ahosts unheard-of.test || echo failed"
    done = box.sh(script, "--allow-host", "svc.test")
    assert ok(done).split() == ["198.18.0.2", "svc.test", "failed"]
    assert not any(b"unheard-of" in query or b"svc" in query for query in network.lookups)
    assert [(e["host"], e["decision"]) for e in box.events("lookup")] == [
        ("unheard-of.test", "deny")
    ]
    assert "--allow-host unheard-of.test" in done.stderr


def test_the_hosts_resolver_set_up_does_not_divert_it(box, serve, root_box):
    server, etc = serve(Web), root_box.outside
    root_box.write(etc / "up/nsswitch.conf", "hosts: resolve [!UNAVAIL=return] files\n")
    root_box.write(etc / "up/hosts", f"{FAR['api.test']} api.test\n")
    root_box.link(etc / "up/resolv.conf", "/var/run/systemd/resolve/stub-resolv.conf")
    setup = f"mount -t overlay none -o lowerdir={etc}/up:/etc /etc"
    script = f"{DIRECT} {server.url}"
    done = box.under_mounts(setup, "run", "--allow-host", server.target, "-c", script)
    assert ok(done) == "hello\n"


def test_lookups_work_when_resolv_conf_is_hidden(user_box, serve):
    server = serve(Web)
    flags = ("--allow-host", server.target, "--deny", "/etc/resolv.conf")
    assert ok(user_box.sh(f"{DIRECT} {server.url}", *flags)) == "hello\n"


def test_a_server_inside_binds_a_port_that_a_rule_names(box, serve):
    serve(Web, port=80)
    box.write("index.html", "inside\n")
    script = f"""
        {DIRECT} api.test
        python3 -m http.server -b 127.0.0.1 80 2>/dev/null >&2 &
        until curl -s localhost; do sleep 0.05; done
        {DIRECT} api.test
    """
    assert ok(box.sh(script, "--allow-host", "api.test")) == "hello\ninside\nhello\n"


@pytest.mark.parametrize("route", TUNNELS)
def test_a_tunnel_is_tied_to_its_name(box, serve, route):
    plain, secure, curl = serve(Web), serve(Web, tls=True), TUNNELS[route]
    script = f"""
        {curl} -k --connect-to other.test:1:{secure.target} https://other.test:1/fronted
        {curl} -f {plain.url}/first --next {curl[5:]} -f -H 'Host: other.test' {plain.url}/fronted
        {curl} -f --request-target http://other.test/fronted {plain.url}
        {curl} -k {secure.url}/own
    """
    done = box.sh(script, "--allow-host", plain.target, "--allow-host", secure.target)
    assert ok(done) == "hello\n" * 2
    assert [seen[1] for seen in plain.seen + secure.seen] == ["/first", "/own"]
    assert "TLS names another site, other.test" in done.stderr
    assert "(2x): HTTP names another site, other.test" in done.stderr


def test_a_request_in_pieces_is_tied_too(user_box, serve):
    server = serve(Web)
    source = f"""
        import socket, time
        for host, cut in (("other.test", 1), ("other.test", 6), ("api.test", 6)):
            client = socket.create_connection(("api.test", {server.port}))
            request = f"GET /{{host}} HTTP/1.0\\r\\nHost: {{host}}\\r\\n\\r\\n".encode()
            client.sendall(request[:cut]); time.sleep(0.2); client.sendall(request[cut:])
            print(b"hello" in client.makefile("rb").read())
    """
    assert ok(user_box.python(source, "--allow-host", server.target)).split() == ["False"] * 2 + [
        "True"
    ]
    assert [seen[1] for seen in server.seen] == ["/api.test"]


def test_keep_alive_outlives_a_server_that_closes_idle_connections(user_box, serve):
    class HangsUp(Web):
        def respond(self):
            self.reply(b"hello")
            self.close_connection = self.path == "/last"
            if self.close_connection:
                self.connection.shutdown(socket.SHUT_WR)
                user_box.write("closed")

    server = serve(HangsUp)
    source = f"""
        import http.client, os, time
        client = http.client.HTTPConnection("{server.target}")
        for path in ("/", "/last", "/"):
            client.request("POST", path, b"x" * 100_000); print(client.getresponse().read())
            while path == "/last" and not os.path.exists("closed"):
                time.sleep(0.01)
    """
    assert ok(user_box.python(source, "--allow-host", server.target)) == "b'hello'\n" * 3
    assert server.connections == 2


def test_the_last_bytes_on_the_direct_route_arrive(box, serve):
    class Sink(Echo):
        def handle(self):
            self.server.seen.append(self.request.makefile("rb").read())

    server = serve(Sink)
    box.stretch("stockade.gateway.FLUSH_SECONDS", 20)
    source = f"""
        import socket
        socket.create_connection(("api.test", {server.port})).sendall(bytes(5_000_000))
    """
    ok(box.python(source, "--allow-host", server.target))
    assert len(system.until(lambda: server.seen)[0]) == 5_000_000
    assert [event["sent"] for event in box.events("close")] == [5_000_000]


def test_bad_dns_and_tls_bytes_harm_nothing_else(user_box, serve):
    server = serve(Echo)
    source = f"""
        import random, socket
        choose, stub = random.Random(1), socket.socket(type=socket.SOCK_DGRAM)
        held = socket.create_connection(("api.test", {server.port}))
        for size in range(100):
            stub.sendto(b"id\\1\\0\\0\\1" + choose.randbytes(size), ("198.18.0.1", 53))
        for junk in (b"\\x16\\3\\1\\0\\5\\1\\0\\0\\1x", b"\\x16\\3\\1\\xff\\xff" * 9,
                     b"\\x15\\3\\1\\0\\2\\1Z", b"GET / HTTP/9\\n\\n"):
            client = socket.create_connection(("api.test", {server.port}))
            client.sendall(junk); client.shutdown(socket.SHUT_WR); client.makefile("rb").read()
        held.sendall(b"alive"); print(held.recv(9).decode())
    """
    assert ok(user_box.python(source, "--allow-host", server.target)) == "alive\n"
    assert server.seen == [b"alive"]


def test_open_mode_logs_and_honours_deny(box, serve):
    names = ("api.test", "other.test", "intranet.wild.test")
    servers = [serve(Web, name, 80) for name in names]
    script = f"""
        curl -sf {" ".join(names)}; {DIRECT} -f {" ".join(names)}
        curl -sfp -H 'Host: other.test' {FAR["api.test"]}
    """
    assert box.sh(script, "--allow-host", "*", "--deny-host", "other.test").stdout == "hello\n" * 2
    assert [len(server.seen) for server in servers] == [2, 0, 0]
    allowed = [(e["route"], e["host"]) for e in box.events() if e["decision"] == "allow"]
    assert allowed[:2] == [("http", "api.test"), ("direct", "api.test")]


@pytest.mark.parametrize("outside", ["127.0.0.1", "::1"])
def test_forward_joins_both_loopbacks(box, serve, outside):
    declared, other = serve(Web, outside), serve(Web, outside)
    urls = [f"http://{a}:{s.port}" for s in (other, declared) for a in ("127.0.0.1", "[::1]")]
    assert (
        ok(box.sh(f"curl -sg {' '.join(urls)}", "--forward", str(declared.port))) == "hello\n" * 2
    )
    assert other.connections == 0


def dev_servers(address):
    return f"""
        for port in 3000 3001; do
            python3 -m http.server -b {address} $port 2>/dev/null >&2 &
            until curl -so /dev/null localhost:$port; do sleep 0.05; done
        done
        echo ready; read line
    """


@pytest.mark.parametrize("inside", ["127.0.0.1", "::1"])
def test_publish_shows_one_port_on_loopback(box, inside):
    box.write("index.html", "inside\n")
    run = box.spawn(dev_servers(inside), "--publish", "3000")
    urls = ("127.0.0.1:3000", "[::1]:3000", "localhost:3001", "this-machine.test:3000")
    assert [box.host("curl", "-sg", url).stdout for url in urls] == ["inside\n"] * 2 + [""] * 2
    refused(box.run("--publish", "3000", "touch", "marker"), "port 3000", "in use")
    assert not (box.project / "marker").exists()
    run.communicate("\n")
    ok(box.run("--publish", "3000", "true"))


def test_ports_on_a_machine_without_ipv6(user_box, serve):
    server, setting = serve(Web, "127.0.0.1"), "/proc/sys/net/ipv6/conf/lo/disable_ipv6"
    user_box.write("index.html", "inside\n")
    system.run("sh", "-c", f"echo 1 > {setting}")
    try:
        script = f"curl -so fetched {server.url}\n" + textwrap.dedent(dev_servers("127.0.0.1"))
        run = user_box.spawn(script, "--publish", "3000", "--forward", str(server.port))
        assert ok(user_box.host("curl", "-s", "localhost:3000/fetched")) == "hello\n"
        run.communicate("\n")
    finally:
        system.run("sh", "-c", f"echo 0 > {setting}")


def test_a_port_goes_one_way(user_box):
    refused(user_box.run("--publish", "3000", "--forward", "3000", "true"), "port 3000")
    refused(user_box.run("--publish", "80", "true"), "above 1023")


class CompanyProxy(Web):
    """Knows a name that this machine cannot resolve."""

    def respond(self):
        if self.headers["Proxy-Authorization"] != "Basic bWU6cEBzcy13b3JkLTc3":
            return self.reply(b"", status=407)
        if self.command != "CONNECT":
            return self.reply(b"by proxy\n")
        host, _, port = self.path.partition(":")
        with socket.create_connection((FAR[host], int(port))) as server, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            system.run(
                "socat",
                *(f"FD:{s.fileno()}" for s in (self.request, server)),
                pass_fds=(self.request.fileno(), server.fileno()),
            )
        self.close_connection = True
        return None

    do_CONNECT = Web.do_GET


def test_a_company_proxy_is_used_and_its_password_stays_outside(box, serve, network):
    proxy, secure = serve(CompanyProxy, "127.0.0.1"), serve(Web, tls=True)
    near = serve(Web, "sub.wild.test")
    url = f"http://me:p%40ss-word-77@{proxy.target}"
    env = {"HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": "a.test, .wild.test"}
    allow = f"[{secure.target}, {near.target}, only-there.test]"
    flags = box.profile(
        f"{{network: {{allow: {allow}, ca: {network.certificate}}}, env: {{pass: '*'}}}}"
    )
    script = f"""
        for curl in "curl -sf" "curl -sf --noproxy *"; do
            set -f; $curl {secure.url} http://only-there.test/x {near.url} https://other.test
        done
        set +f; cat /proc/*/environ /run/stockade/* > found
    """
    done = box.sh(script, *flags, env=env)
    assert done.stdout == "hello\nby proxy\nhello\n" * 2
    assert [seen[1] for seen in proxy.seen] == [secure.target, "http://only-there.test/x"] * 2
    assert "word-77" not in (box.project / "found").read_text("latin-1") + str(box.events())
    assert not any(b"only-there" in query for query in network.lookups)
    env["HTTPS_PROXY"] = f"me:wrong@{proxy.target}"
    assert "answered 407" in box.sh(f"curl -v {secure.url}", *flags, env=env).stderr
    env["HTTPS_PROXY"] = f"socks5://me:word-77@{proxy.target}"
    done = box.sh(f"curl -sf {secure.url}", *flags, env=env)
    assert "HTTPS_PROXY is not of the form" in done.stderr
    assert "word-77" not in done.stderr
    assert secure.connections == 2


def test_only_certificates_of_a_ca_file_come_in(box, serve, network):
    server = serve(Web, tls=True)
    both = box.write(
        box.outside / "ca.pem", network.key.read_bytes() + network.certificate.read_bytes()
    )
    script, flags = (
        f"! grep -r PRIVATE /run/stockade && curl -s {server.url}",
        ("--allow-host", server.target),
    )
    assert ok(box.sh(script, *flags, *box.profile(f"network: {{ca: {both}}}"))) == "hello\n"
    assert box.sh(script, *flags).returncode == 60
    planted = box.write("ca.pem", network.certificate.read_bytes())
    done = box.sh(script, *flags, env={"SSL_CERT_FILE": planted})
    assert (done.returncode, "SSL_CERT_FILE is left out" in done.stderr) == (60, True)
    refused(box.run(*box.profile(f"network: {{ca: {box.write('empty')}}}"), "true"), "no PEM")


def test_a_client_can_retry_when_the_server_drops_a_kept_connection(user_box, serve):
    class DropsTheSecond(Web):
        asked = 0

        def respond(self):
            self.asked += 1
            self.close_connection = self.asked == 2
            if not self.close_connection:
                super().respond()

    server = serve(DropsTheSecond)
    curl = ("curl", "-fsS", "--noproxy", "*", server.url, server.url)
    assert ok(user_box.run("--allow-host", server.target, *curl)) == "hello\n" * 2
    assert server.connections == 2


def test_requests_that_cannot_be_read_say_why(user_box, serve):
    server = serve(Web)
    done = user_box.sh(
        f"curl -s {server.url}/?q=é {server.url}/?q=e", "--allow-host", server.target
    )
    assert "percent-encode the URL\nhello" in ok(done)
    source = r"""
        import socket
        with socket.create_connection(("127.0.0.1", 61080)) as proxy:
            proxy.sendall(bytes([5, 1, 0, 5, 1, 0, 9]) + bytes(6))
            print(*proxy.makefile("rb").read()[:4])
    """
    assert ok(user_box.python(source)) == "5 0 5 8\n"
