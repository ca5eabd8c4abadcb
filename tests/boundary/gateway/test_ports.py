"""Ports: pairs, opening them during a run, and the hints that lead there."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import system, tiers
from support.box import STOCKADE, ok, refused
from support.console import Console
from support.network import Web

no_vm = tiers.skip("Hints", "vm")
SERVER = "python3 -m http.server -b 127.0.0.1 {0} 2>/dev/null >&2"


def serving(port):
    wait = f"until curl -so /dev/null localhost:{port}; do sleep 0.05; done"
    return f"{SERVER.format(port)} & {wait}; echo ready; read line"


def fetch(box, port, host="localhost"):
    return box.host("curl", "-sg", f"{host}:{port}").stdout


def follow_advice(box, text):
    """From another folder, as the user would paste it."""
    [words] = re.findall(r"stockade (allow .*\d)\s*$", text)
    return ok(box.stockade(*words.split(), cwd=box.outside))


def test_a_pair_of_ports_and_a_free_one(box):
    box.write("index.html", "inside\n")
    flags = box.profile("network:\n  publish:\n    - 18000:3000\n    - 0:3000")
    run = box.spawn(serving(3000), *flags)
    port = re.search(r"port 3000 is published as localhost:(\d+)", run.stderr.readline())[1]
    found = [fetch(box, 18000), fetch(box, port), fetch(box, port, "[::1]"), fetch(box, 3000)]
    assert found == ["inside\n"] * 3 + [""]
    assert [(e["port"], e["inside"]) for e in box.events("publish")] == [
        (18000, 3000),
        (int(port), 3000),
    ]
    assert run.communicate("\n")[1] == ""


@pytest.mark.parametrize(
    ("ports", "words"),
    [
        (["0"], "0:8000 picks"),
        (["3000:0"], "is not a port"),
        (["0.0.0.0:3000:3000"], "give no address"),
        (["3000:61080"], "the proxy's"),
        (["3000:1", "3000:2"], "already leads to port 1"),
    ],
)
def test_a_bad_pair_is_refused(user_box, ports, words):
    refused(user_box.run(*(w for port in ports for w in ("--publish", port)), "true"), words)


def test_a_hint_leads_to_publishing_during_the_run(box):
    box.write("index.html", "inside\n")
    run = box.spawn(serving(3000) + "; cat /run/stockade/refusals")
    hint = run.stderr.readline()
    assert "port 3000" in hint and fetch(box, 3000) == ""
    assert "localhost:3000" in follow_advice(box, hint)
    assert fetch(box, 3000) == "inside\n"
    assert "localhost:3000" in ok(box.stockade("allow", "--publish", "0:3000"))
    refused(box.stockade("allow", "--publish", "3000:3001"), "in use", "0:3001")
    refused(box.stockade("allow", "--forward", "3000"), "is published")
    refused(box.stockade("allow", "--publish", "0:61080"), "the proxy's")
    refused(box.stockade("allow", "3000"), "--publish 3000")
    free = json.loads(ok(box.stockade("allow", "--json", "--publish", "0:3001")))["port"]
    told, errors = run.communicate("\n")
    assert "--publish 3000" in told and f"3001 is published as localhost:{free}" in told
    assert errors == "" and fetch(box, 3000) == ""


@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]"])
@no_vm
def test_a_hint_leads_to_forwarding_during_the_run(box, serve, address):
    server, other = serve(Web, "127.0.0.1"), serve(Web, "127.0.0.1")
    call = f"curl -sg {address}:{server.port}"
    run = box.spawn(f"{call}; echo ready; read line; {call}")
    hint = run.stderr.readline()
    assert f"localhost:{server.port}" in hint and server.connections == 0
    follow_advice(box, hint)
    refused(box.stockade("allow", "--publish", f"0:{server.port}"), "is forwarded")
    assert run.communicate("\n") == ("hello\n", "")
    assert other.connections == 0


@no_vm
def test_the_sandbox_is_not_told_which_of_the_hosts_ports_are_in_use(user_box, serve):
    used = serve(Web, "127.0.0.1", 4998).port  # one that the kernel picks could have 4999 in it
    script = f"""
        curl -s localhost:{used} localhost:4999
        until grep -q 4999 /run/stockade/refusals; do sleep 0.05; done
        grep -v '^#' /run/stockade/refusals
    """
    done = user_box.sh(script, "--fail-on-block")
    lines = re.sub(rf"\d\d:\d\d:\d\d|{used}|4999", "", ok(done)).splitlines()
    assert lines[:2] == lines[2:] and "--forward" in lines[1]
    assert f"--forward {used}" in done.stderr and "4999" not in done.stderr


@no_vm
def test_a_call_just_before_the_end_gets_its_hint(user_box, serve):
    port = serve(Web, "127.0.0.1").port
    done = user_box.run("bash", "-c", f"exec 2>/dev/null; echo > /dev/tcp/127.0.0.1/{port}")
    assert done.returncode == 1 and f"--forward {port}" in done.stderr
    assert user_box.run("-q", "curl", "-s", f"localhost:{port}").stderr == ""


@tiers.skip("Hints", "gvisor")
def test_waiting_for_ones_own_server_is_no_call_to_the_hosts(user_box, serve):
    port = serve(Web, "127.0.0.1").port
    # So that no look of the gateway's falls between the call and the server.
    user_box.stretch("stockade.gateway.lookout.LOOK_SECONDS", 100)
    source = f"""
        import socket
        assert socket.socket().connect_ex(address := ("127.0.0.1", {port}))
        with socket.create_server(address) as server, socket.create_connection(address):
            server.accept()[0].close()
            input("ready\\n")
    """
    run = user_box.spawn(f"exec python3 {user_box.write('wait.py', source)}")
    assert run.communicate("\n")[1] == ""


def test_another_port_of_an_allowed_host_is_logged_as_refused(user_box, serve):
    server = serve(Web)
    done = user_box.sh(f"curl -s --noproxy '*' {server.url}", "--allow-host", "api.test")
    assert f"--allow-host {server.target}" in done.stderr and server.connections == 0


def test_on_a_terminal_the_hint_comes_between_lines(user_box):
    console = Console(user_box, STOCKADE, "run", "-c", SERVER.format(3000))
    console.expect(r"stockade: .*allow --run \w+ --publish 3000\n\r")
    console.type("\x03")
    console.process.wait()


@no_vm
def test_npm_run_dev_is_opened_and_reaches_the_hosts_server(user_box, serve):
    box, api = user_box, serve(Web, "127.0.0.1")
    box.env["PATH"] += f":{Path(shutil.which('node')).parent}"
    box.write("package.json", '{"scripts": {"dev": "node server.js"}}')
    box.write(
        "server.js",
        f"""
        require("http").createServer((_, reply) => fetch("http://localhost:{api.port}")
            .then(r => r.text(), () => "no API").then(text => reply.end(text))
        ).listen(5173, "localhost")
    """,
    )
    console = Console(box, STOCKADE, "run", "npm", "run", "dev")
    follow_advice(box, console.expect(r"stockade allow .* --publish 5173")[0])
    assert fetch(box, 5173) == "no API"
    follow_advice(box, console.expect(rf"stockade allow .* --forward {api.port}")[0])
    assert fetch(box, 5173) == "hello\n"


@no_vm
def test_a_picked_port_is_named_again_once_its_server_is_up(user_box):
    script = f"echo cleared; {SERVER.format(3000)}"
    console = Console(user_box, STOCKADE, "run", "--publish", "0:3000", "-c", script)
    port = console.expect(r"(?s)cleared.*published as localhost:(\d+)\n")[1]
    assert "Directory listing" in fetch(user_box, port)
    assert (
        f"localhost:{port} to port 3000" in user_box.start(STOCKADE, "log", "-f").stdout.readline()
    )


def test_a_full_screen_program_is_not_written_over(user_box):
    script = f"stty raw; {SERVER.format(3000)} & until grep -q 3000 /run/stockade/refusals"
    script += "; do sleep 0.1; done; sleep 0.5; echo last"
    console = Console(user_box, STOCKADE, "run", "-c", script)
    assert "stockade" not in console.expect("(?s)^.*last")[0]
    console.expect("port 3000.*: --publish 3000")


def test_a_rule_is_saved_for_one_project(user_box, serve):
    box, server, local = user_box, serve(Web), serve(Web, "127.0.0.1")
    box.repository()
    box.git("worktree", "add", worktree := box.base / "worktree")
    run = box.spawn("echo ready; read line")
    [live] = system.until(lambda: json.loads(ok(box.stockade("runs", "--json"))))
    ok(box.stockade("allow", "--project", "--run", live["id"], server.target, cwd=box.outside))
    run.communicate("\n")
    ok(box.stockade("allow", "--save", "--project", "--forward", str(local.port)))
    ok(box.stockade("allow", "--project", "--publish", "0:3000"))
    script = f"curl -sf {server.url} {local.url}"
    for folder in (box.project, worktree):
        done = box.sh(script, cwd=folder)
        assert ok(done) == "hello\n" * 2 and "3000 is published" in done.stderr
    assert box.sh(script, cwd=box.outside).stdout == ""
    assert box.git("status", "--porcelain") == ""
    [file] = (box.home / ".config/stockade/projects").iterdir()
    assert box.sh(f"echo x >> {file}", "--write", box.home / ".config").returncode
    assert file.read_text().startswith(f"# Your own rules for {box.project}\n")
