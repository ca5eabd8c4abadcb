"""`allow`, `approve` and `log`, from a second terminal."""

import json

from support import system
from support.box import STOCKADE, ok, refused
from support.console import Console
from support.network import Web

DIRECT = "curl -sf --noproxy '*'"


def test_allow_widens_a_live_run(box, serve):
    server, local = serve(Web), serve(Web, "127.0.0.1")
    attempt = f"curl -sf {server.url}; {DIRECT} {server.url} {local.url}"
    run = box.spawn(f"{attempt}; echo ready; read line; {attempt}", "--deny-host", "other.test")
    assert server.connections == local.connections == 0
    for target in (server.target, local.target):
        assert target in ok(box.stockade("allow", target))
    refused(box.stockade("allow", "other.test"), "denied by --deny-host")
    refused(box.stockade("allow", "a b"), "not a host")
    assert run.communicate("\n")[0] == "hello\n" * 3
    refused(box.stockade("allow", server.target), "no live run")
    assert box.sh(attempt).stdout == ""


def test_save_keeps_the_rule_and_the_files_comments(user_box, serve):
    box, server = user_box, serve(Web)
    config = box.write(box.home / ".config/stockade/config.yaml", "# mine\nhome: project\n")
    ok(box.stockade("allow", "--save", server.url))
    assert config.read_text().startswith("# mine\n")
    assert ok(box.sh(f"curl -s {server.url}")) == "hello\n"


def test_nothing_inside_reaches_the_control_channel(box):
    script = f"""
        find {box.home} /run /tmp -type s; cat /proc/net/unix | grep control
        echo ready; read line
    """
    run = box.spawn(script, "--read", box.home)
    assert len(list(box.state.glob("runs/*/control"))) == 1
    run.communicate("\n")
    assert not list(box.state.glob("runs/*/control"))


def waiting(box):
    return [held["id"] for held in json.loads(ok(box.stockade("approve", "--json")))]


def test_an_unlisted_connection_waits_for_an_answer(box, serve, network):
    wanted, other = serve(Web, port=80), serve(Web, "other.test")
    script = f"echo ready; {DIRECT} api.test; curl -s {other.url} http://no.test api.test"
    run = box.spawn(script, *box.profile("network: {unlisted: ask, deny: no.test}"))
    assert system.until(lambda: waiting(box)) == ["api.test:80"]
    assert wanted.connections == 0
    refused(box.stockade("approve", "api.test:81"), "did you mean 'api.test:80'")
    ok(box.stockade("approve", "api.test:80"))
    system.until(lambda: waiting(box) == [other.target])
    ok(box.stockade("approve", "--deny", other.target))
    first, second, third, fourth = run.stdout.read().splitlines()
    assert first == fourth == "hello"
    assert "the user refused it" in second
    assert "denied by" in third
    assert other.connections == 0


def test_approve_asks_on_a_terminal(user_box, serve):
    server = serve(Web)
    flags = user_box.profile("network: {unlisted: ask}")
    run = user_box.spawn(f"echo ready; curl -s {server.url}", *flags)
    system.until(lambda: waiting(user_box))
    console = Console(user_box, STOCKADE, "approve")
    console.expect(f"(?s){server.target}.*Approve")
    console.type("y\n")
    assert run.stdout.read() == "hello\n"


def test_nobody_answers(user_box, network):
    flags = user_box.profile("network: {unlisted: ask, ask_timeout: 200ms}")
    assert "nobody approved it" in user_box.sh("curl -s never-approved.test", *flags).stdout
    assert not any(b"never-approved" in query for query in network.lookups)


def test_the_log_groups_by_host_and_holds_no_secrets(box, serve):
    server = serve(Web)
    script = f"""
        head -c 50000 /dev/zero | curl -s -H 'X-Key: hush' --data-binary @- '{server.url}/?q=hush'
        {DIRECT} {server.url}; curl -s http://me:hush@other.test/?hush
    """
    ok(box.sh(script, "--allow-host", server.target))
    _, _, first, second = (line.split() for line in ok(box.stockade("log")).splitlines())
    assert first[:4] == [server.target, "2", "0", "0"]
    assert (first[4][:2], first[5]) == ("50", "kB")
    assert second[:4] == ["other.test:80", "0", "0", "1"]
    assert "hush" not in ok(box.stockade("log", "--json"))
    [line] = ok(box.stockade("log", "--blocked", "--json")).splitlines()
    assert json.loads(line)["host"] == "other.test"
    assert "--allow-host other.test" in ok(box.stockade("log", "--blocked"))


def test_follow_prints_events_until_the_run_ends(user_box):
    run = user_box.spawn("echo ready; read line; curl -s later.test")
    follower = user_box.start(STOCKADE, "log", "--follow")
    assert " start " in follower.stdout.readline()
    run.communicate("\n")
    later, end = follower.stdout.read().splitlines()
    assert ("later.test:80" in later, " end " in end, follower.wait()) == (True, True, 0)
