"""Each way in which a client may ask a proxy for a page, to an allowed host and to another."""

import json

import pytest

from support.box import CANARY, ok
from support.network import Web

CLIENT = """
    import json, socket, sys
    for form in json.load(sys.stdin):
        with socket.create_connection(("127.0.0.1", 61080)) as proxy:
            try:
                for byte in form.encode("latin-1"):
                    proxy.send(bytes([byte]))
                print(proxy.makefile("rb").read().endswith(b"hello\\n"))
            except ConnectionError:
                print(False)
"""
GET = "GET /page HTTP/1.1\r\nHost: {target}\r\nConnection: close\r\n\r\n"
PLAIN = [
    "GET http://{target}/page HTTP/1.0\r\n\r\n",
    "GET HTTP://{target}/page HTTP/1.1\r\nHost: elsewhere.test\r\n\r\n",
    "GET ws://{target}/page HTTP/1.1\r\nHost: {target}\r\n\r\n",
    "GET http://me:p%40ss@{target}/page HTTP/1.1\r\nHost: {target}\r\n\r\n",
    GET,
    "CONNECT {target} HTTP/1.1\r\n\r\n" + GET,
    "CONNECT {target} HTTP/1.0\n\n" + GET,
    "CONNECT {target} HTTP/1.1\r\nHost: a\r\nHost: b\r\nTransfer-Encoding: chunked\r\n\r\n" + GET,
    "CONNECT {target} HTTP/1.1\r\nContent-Length: 0\r\nProxy-Authorization: Basic Og==\r\n\r\n"
    + GET,
    "\4\1{port}\0\0\0\1me\0{host}\0" + GET,
    "\5\1\2\1\2me\4word\5\1\0\3{length}{host}{port}" + GET,
]


def ask(box, forms, server, *flags, **options):
    host, port = server.target.split(":")[0], server.port.to_bytes(2).decode("latin-1")
    names = {"target": server.target, "host": host, "port": port, "length": chr(len(host))}
    text = json.dumps([form.format(**names) for form in forms])
    return ok(box.python(CLIENT, *flags, input=text, **options)).split()


@pytest.mark.parametrize("inspect", ["auto", "all"])
def test_plain_forms(user_box, serve, inspect):
    allowed, other = serve(Web), serve(Web, "other.test")
    flags = user_box.profile(f"network: {{allow: {allowed.target}, inspect: {inspect}}}")
    assert ask(user_box, PLAIN, allowed, *flags) == ["True"] * len(PLAIN)
    assert {(path, head["Host"]) for _, path, head, _ in allowed.seen} == {
        ("/page", allowed.target)
    }
    assert ask(user_box, PLAIN, other, *flags) == ["False"] * len(PLAIN)
    assert other.connections == 0


def test_curl_by_socks4_and_a_tunnel_with_no_port(user_box, serve):
    server, usual, six = serve(Web), serve(Web, port=443), serve(Web, "six.test")
    script = f"for v in 4 4a; do curl -sx socks$v://127.0.0.1:61080 {server.url}; done"
    assert ok(user_box.sh(script, "--allow-host", server.target)) == "hello\n" * 2
    form = "CONNECT {host} HTTP/1.1\r\n\r\n" + GET
    assert ask(user_box, [form], usual, "--allow-host", "api.test") == ["True"]
    form = f"CONNECT 2001:db8::10:{six.port} HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n"
    assert ask(user_box, [form], six, "--allow-host", f"[2001:db8::10]:{six.port}") == ["True"]


def test_a_whole_https_url_is_fetched_by_verified_tls(box, serve, network):
    allowed, other = serve(Web, tls=True), serve(Web, "other.test", tls=True)
    forms = ["GET https://{target}/page HTTP/1.1\r\nHost: {target}\r\n\r\n"]
    flags, env = ("--allow-host", allowed.target), {"SSL_CERT_FILE": network.certificate}
    assert ask(box, forms, allowed, *flags) == ["False"]
    assert not allowed.seen
    assert ask(box, forms, allowed, *flags, env=env) == ["True"]
    assert ask(box, forms, other, *flags, env=env) == ["False"]
    assert other.connections == 0


def test_a_whole_https_url_meets_the_request_rules_and_credentials(user_box, serve, network):
    server = serve(Web, tls=True)
    flags = user_box.profile(f"""
        network: {{allow: [{{host: "{server.target}", paths: [/open]}}], ca: {network.certificate}}}
        credentials: [{{name: KEY, hosts: ["{server.target}"]}}]
    """)
    script = f"""
        for path in closed open; do
          curl -so /dev/null -w '%{{http_code}} ' -H "X-Key: $KEY" --noproxy '*' \
            --request-target {server.url}/$path http://127.0.0.1:61080
        done
    """
    assert ok(user_box.sh(script, *flags, env={"KEY": CANARY})) == "403 200 "
    assert [(path, head["X-Key"]) for _, path, head, _ in server.seen] == [("/open", CANARY)]
