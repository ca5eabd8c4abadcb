import base64
import gzip
import json
import os
import time

import pytest

from support import clients, helpers, system
from support.box import ok, refused
from support.memory import holds
from support.network import WEBSOCKET_CLIENT, Web, WebSocketEcho
from support.rules import profile

REAL = "ghp_MadeUp0123456789abcdefghijklmnopqrst"


def with_token(box, network, server, *others, **keys):
    credential = {"name": "TOKEN", "hosts": [server.target], **keys}
    allow = [each.target for each in (server, *others)]
    return profile(box, network, allow=allow, credentials=[credential], env={"pass": "*"})


def sent(server, header="Authorization"):
    return [headers[header] for _, _, headers, _ in server.seen]


def test_the_value_goes_into_headers_for_its_hosts_alone(box, serve, network):
    own, other = serve(Web, tls=True), serve(Web, "other.test", tls=True)
    script = f"""
        exec > /dev/null
        curl -s -H "Authorization: Bearer $TOKEN" -d $TOKEN {own.url}/$TOKEN {other.url}
        curl -s --noproxy '*' -u me:$TOKEN {own.url}
        echo $TOKEN > placeholder; cat /proc/*/environ > environ; test -s environ
    """
    ok(
        box.sh(
            script, *with_token(box, network, own, other), env={"TOKEN": REAL, "ALIAS": f"x{REAL}"}
        )
    )
    placeholder = (box.project / "placeholder").read_text().strip()
    assert (placeholder[:4], len(placeholder)) == ("ghp_", len(REAL))
    assert sent(own) == [
        f"Bearer {REAL}",
        "Basic " + base64.b64encode(f"me:{REAL}".encode()).decode(),
    ]
    assert (own.seen[0][1], own.seen[0][3]) == (f"/{placeholder}", placeholder.encode())
    assert sent(other) == [f"Bearer {placeholder}"]
    assert f"ALIAS=x{placeholder}" in (box.project / "environ").read_text()
    assert REAL not in (box.project / "environ").read_text() + ok(box.stockade("log", "--json"))
    assert [event["credential"] for event in box.events("request")] == ["TOKEN"] * 2
    again = ok(box.sh("echo $TOKEN", *with_token(box, network, own), env={"TOKEN": REAL}))
    assert again.strip() != placeholder


@pytest.mark.parametrize("host", ["api.test", "127.0.0.1"])
def test_plain_http_needs_an_http_url(box, serve, network, host):
    server = serve(Web, host)
    script = f'curl -s -H "Authorization: $TOKEN" {server.url}'
    for hosts in (server.target, server.url):
        ok(box.sh(script, *with_token(box, network, server, hosts=hosts), env={"TOKEN": REAL}))
    assert [value == REAL for value in sent(server)] == [False, True]


def test_a_reply_never_repeats_the_value(box, serve, network):
    class Repeats(Web):
        def respond(self):
            value = self.headers["Authorization"]
            body, more = f"<{value}> <{REAL}>".encode(), ""
            if self.path == "/gzip":
                body = gzip.compress(body[:9]) + gzip.compress(body[9:])  # two members
                more = "Content-Encoding: gzip\r\n"
            if self.path == "/br":
                more = "Content-Encoding: br\r\n"
            head = f"HTTP/1.1 200 {value}\r\nEcho: {value}\r\n{more}Transfer-Encoding: chunked"
            self.wfile.write(f"{head}\r\n\r\n".encode())
            for byte in body:
                self.wfile.write(b"1\r\n%c\r\n" % byte)
            self.wfile.write(b"0\r\nTrailer: %s\r\n\r\n" % value.encode())

    server = serve(Repeats, tls=True)
    urls = " ".join(f"{server.url}/{path}" for path in ("plain", "gzip", "br"))
    script = (
        f'curl -si --compressed -H "Authorization: $TOKEN" {urls}; curl -si -u me:$TOKEN {urls}'
    )
    output = ok(box.sh(script, *with_token(box, network, server), env={"TOKEN": REAL}))
    assert (output.count("> <ghp_"), output.count("HTTP/1.1 502")) == (4, 2)
    assert len(set(sent(server))) == 2
    for value in sent(server):
        assert value[10:] not in output


def test_a_websocket_never_repeats_the_value(user_box, serve, network):
    class Tells(WebSocketEcho):
        def echo(self, text):
            return REAL.encode() if len(text) == len(REAL) else text

    server = serve(Tells, tls=True)
    clients.install(user_box)
    user_box.write("client.js", WEBSOCKET_CLIENT)
    script = f"node --experimental-websocket client.js wss://{server.target} $TOKEN g; echo $TOKEN"
    output = ok(user_box.sh(script, *with_token(user_box, network, server), env={"TOKEN": REAL}))
    told, short, placeholder = output.split()
    assert (told, short) == (placeholder, "g")


def test_exclusive_refuses_a_strangers_key(box, serve, network):
    server = serve(Web, tls=True)
    strangers = "ghp_SomebodyElses0123456789abcdefghijklm"
    attempts = [
        '-H "X-Api-Key: $TOKEN" -b session=strangers',
        "",
        f'-H "X-Api-Key: {strangers}"',
        f'-H "X-Api-Key: $TOKEN" -H "Authorization: Bearer {strangers}"',
        f"-u {strangers}:$TOKEN",
        f"-G -d key={strangers}",
    ]
    script = "\n".join(
        f"curl -so /dev/null -w '%{{http_code}} ' {a} {server.url}" for a in attempts
    )
    done = box.sh(script, *with_token(box, network, server, exclusive=True), env={"TOKEN": REAL})
    assert ok(done).split() == ["200"] * 2 + ["403"] * 4
    assert (sent(server, "X-Api-Key"), sent(server, "Cookie")) == ([REAL, None], [None, None])
    assert strangers not in done.stderr + ok(box.stockade("log", "--json"))
    shared = box.sh(script, *with_token(box, network, server), env={"TOKEN": REAL})
    assert ok(shared).split() == ["200"] * 6


def test_a_missing_source_stops_the_run_unless_optional(box, serve, network):
    server = serve(Web, tls=True)
    sources = ({"env": "TOKEN"}, {"file": box.outside / "absent"}, {"command": ["false"]})
    for source in sources:
        flags = with_token(box, network, server, **{"from": source})
        refused(box.run(*flags, "touch", "marker"), "TOKEN is missing", "optional: true")
    assert not (box.project / "marker").exists()
    flags = with_token(box, network, server, optional=True, exclusive=True)
    assert (
        ok(box.sh(f"echo ${{TOKEN-unset}}; curl -su own:login {server.url}", *flags))
        == "unset\nhello\n"
    )
    refused(box.run(*flags, "true", env={"TOKEN": "two\nlines"}), "cannot go in a header")


def test_a_json_file_is_hidden_read_again_and_shown_with_a_placeholder(box, serve, network):
    server = serve(Web, tls=True)
    store = box.write(
        box.outside / "auth.json", json.dumps({"a": {"key": REAL, "refresh": "hush"}})
    )
    keys = {"from": {"file": store, "field": "a.key"}, "file": "~/.tool/auth.json"}
    use = f"""curl -s -H "Authorization: $(cut -d'"' -f6 ~/.tool/auth.json)" {server.url} >&2"""
    script = f"{use}; cat {store} ~/.tool/auth.json > seen; echo ready; read line; {use}"
    run = box.spawn(script, *with_token(box, network, server, **keys), "--read", box.outside)
    store.write_text(json.dumps({"a": {"key": "rotated-0123456789"}}))
    run.communicate("\n")
    assert sent(server) == [REAL, "rotated-0123456789"]
    shown = json.loads((box.project / "seen").read_text())["a"]
    assert (list(shown), shown["key"] != REAL) == (["key"], True)


def test_a_template_and_a_variable_of_another_name(user_box, serve, network):
    server = serve(Web, tls=True)
    keys = {"from": {"env": "REAL"}, "file": "~/.netrc"}
    keys["template"] = "machine api.test login me password {{TOKEN}}\n"
    script = f"echo ${{REAL-unset}}; curl -sn {server.url}"
    done = user_box.sh(script, *with_token(user_box, network, server, **keys), env={"REAL": REAL})
    assert ok(done) == "unset\nhello\n"
    assert base64.b64decode(sent(server)[0][6:]).decode() == f"me:{REAL}"
    flags = with_token(user_box, network, server, file="new.json")
    refused(user_box.run(*flags, "true", env={"TOKEN": REAL}), "creates none")


def test_a_command_runs_outside_and_again_when_it_expires(box, serve, network):
    server = serve(Web, tls=True)
    value = box.write(box.outside / "value", "first-0123456789")
    box.stub("token", f"cat {value}")
    box.script("token", "echo planted-0123456789")
    box.env["PATH"] = f"{box.project}:{box.env['PATH']}"
    keys = {"from": {"command": ["token"], "ttl": "100ms"}}
    use = f'curl -so /dev/null -H "Authorization: $TOKEN" {server.url}'
    run = box.spawn(f"{use}; echo ready; read x; {use}", *with_token(box, network, server, **keys))
    value.write_text("second-0123456789")
    time.sleep(0.2)
    run.communicate("\n")
    assert sent(server) == ["first-0123456789", "second-0123456789"]
    keys = {"from": {"command": ["sh", box.project / "token"]}}
    refused(box.run(*with_token(box, network, server, **keys), "true"), "a sandbox can write")


def test_only_the_gateway_holds_secrets(box, serve, network):
    server = serve(Web, tls=True)
    secrets = file, command, pip, npm, private = [os.urandom(20).hex() for _ in range(5)]
    box.env["PATH"] += ":/usr/local/bin"
    url = server.url.replace("//", f"//me:{pip}@")
    box.write(box.home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\n")
    box.write(box.home / ".npmrc", f"registry={server.url}\n//{server.target}/:_authToken={npm}\n")
    box.write("notes.md", private)
    sources = {
        "FILE": {"file": box.write(box.outside / "file", file)},
        "COMMAND": {"command": ["cat", box.write(box.outside / "command", command)]},
    }
    flags = profile(
        box,
        network,
        keys={"registries": ["pip", "npm"]},
        credentials=[{"name": n, "from": s, "hosts": server.target} for n, s in sources.items()],
        filesystem={"private": "notes.md"},
    )
    script = f'curl -s -H "A: $FILE $COMMAND" {server.url} > /dev/null; echo ready; read _'
    launcher = box.spawn(script, *flags).pid
    assert server.seen[-1][2]["A"] == f"{file} {command}"
    found = {pid: holds(pid, secrets) for pid in (launcher, *system.descendants(launcher))}
    [gateway] = helpers.named(launcher, "gateway")
    assert {pid: some for pid, some in found.items() if some} == {gateway: set(secrets)}


def test_an_optional_source_that_fails_is_not_taken_for_absent(user_box, serve, network):
    box, server = user_box, serve(Web, tls=True)

    def run(source, **keys):
        keys |= {"from": source, "optional": True}
        return box.sh("echo ran", *with_token(box, network, server, **keys))

    absent = run({"file": box.outside / "absent"}, exclusive=True)
    assert (absent.stdout, absent.stderr) == ("ran\n", "")
    for source in ({"command": ["false"]}, {"file": box.write(box.outside / "closed", mode=0)}):
        assert ok(done := run(source)) == "ran\n" and "goes on without it" in done.stderr
        refused(run(source, exclusive=True), "TOKEN is missing")
