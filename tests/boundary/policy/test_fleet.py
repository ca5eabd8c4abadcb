"""A managed fleet: the administrator's copy of the logs, and advice that respects the locks."""

import hashlib
import json
import os
import re
import socket

import pytest

from support import system
from support.box import CANARY, never_ran, ok, refused
from support.network import Web


def test_a_rule_that_would_be_overruled_is_not_saved(user_box, manage):
    box = user_box
    manage.write_text('locked: [network.publish]\nnetwork: {deny: "*.bad.test"}')
    refused(box.stockade("allow", "--save", "--publish", "3000"), "locks", "nothing was saved")
    refused(box.stockade("allow", "--project", "a.bad.test"), "policy.yaml:2", "nothing was saved")
    assert not list(box.home.glob(".config/**/*.yaml"))
    assert "Saved in" in ok(box.stockade("allow", "--save", "good.test"))
    manage.write_text("locked: [network.allow]")
    for rule in (["more.test"], ["--forward", "5432"]):
        refused(box.stockade("allow", "--save", *rule), "locks network.allow")


def test_a_locked_audit_folder_gets_every_log_or_nothing_starts(box, manage):
    (logs := box.base / "logs").mkdir()
    os.chown(logs, 0, 4)
    logs.chmod(0o3733)
    manage.write_text(f"locked: [audit]\naudit: {logs}")
    (logs / "earlier").write_text(CANARY)
    flags = (*box.profile(f"audit: {box.outside}"), "--write", logs, "--read", logs / "earlier")
    done = box.sh(f"curl -s http://api.test; cat {logs}/*; rm {logs}/*; true", *flags, umask=0o77)
    assert CANARY not in ok(done) and "locks audit" in done.stderr
    [copy], [own] = logs.glob("*.jsonl"), box.state.glob("runs/*/audit.jsonl")
    assert (copy.stem, copy.read_text()) == (own.parent.name, own.read_text())
    assert (copy.stat().st_mode & 0o777, copy.stat().st_gid) == (0o640, 4)
    assert box.events("connect") and not list(box.outside.iterdir())

    [start] = box.events("start")
    assert start["user"] == ("root" if box.uid == 0 else str(box.uid))
    assert start["machine"] == socket.gethostname()
    assert f"stockade {start['version']}\n" == ok(box.stockade("--version"))
    assert start["managed"] == hashlib.sha256(manage.read_bytes()).hexdigest()
    digests = [
        json.loads(ok(box.stockade("explain", "--json", *flags, *more)))["digest"]
        for more in ((), ("--allow-host", "api.test"))
    ]
    assert digests[0] == start["policy"] != digests[1]

    logs.rename(box.base / "gone")
    refused(never_ran(box.run("true")), "policy.yaml:2", "ask the administrator")
    logs.mkdir()
    with system.tmpfs(logs, 0):
        system.run("mount", "-o", "remount,ro", logs)
        refused(never_ran(box.run("true")), "Read-only file system")


@pytest.mark.slow
def test_a_graph_and_its_agents_each_leave_a_copy(user_box, manage):
    logs = user_box.mkdir(user_box.base / "logs")
    manage.write_text(f"audit: {logs}")
    graph = user_box.write("graph.yaml", "agents: {one: {run: ['true']}}")
    user_box.stockade("graph", "run", graph)
    own = {path.parent.name: path.read_text() for path in user_box.state.glob("runs/*/audit.jsonl")}
    assert len(own) == 2 and {path.stem: path.read_text() for path in logs.iterdir()} == own


@pytest.mark.slow
def test_no_hint_advises_what_a_lock_forbids(user_box, manage, serve):
    box, local = user_box, serve(Web, "127.0.0.1")
    box.env["WANTED"] = "yes"
    file = box.write(box.outside / "file")
    box.write(".env", "A=b")
    box.write("requirements.txt", "")
    box.env["PIP_INDEX_URL"] = "http://api.test/simple"
    script = f"""
        cat .env {file}; echo $WANTED; curl -s http://api.test {local.url}
        curl -s --noproxy '*' other.test; timeout 1.8 python3 -m http.server 8123
        cat /run/stockade/boundary.md /run/stockade/refusals; exit 1
    """
    advice = r"--(?:allow-host|read|write|env|forward|publish)\b"
    advice += "|stockade allow|-p python|list .* under"

    def said():
        runs = [
            box.sh(script),
            box.stockade("log", "--blocked"),
            box.stockade("explain", file, "$WANTED", "api.test", ".git/hooks"),
        ]
        return "".join(done.stdout + done.stderr for done in runs)

    manage.write_text("version: 1")
    assert len(set(re.findall(advice, said()))) >= 8
    keys = "network.allow, network.publish, filesystem.read, filesystem.unprotect"
    manage.write_text(f"locked: [{keys}, env.pass, env.set]")
    text = said()
    assert not re.findall(advice, text), text
    for key in ("network.allow", "network.publish", "filesystem.read", "env.pass"):
        assert f"only the administrator can change that: {key} is locked" in text
    learned = ok(box.stockade("learn", "-c", f"cat {file}; curl -s http://api.test"))
    assert "    - " not in learned and learned.count("is locked") == 2


def test_nobody_is_asked_what_nobody_could_allow(user_box, manage):
    manage.write_text("locked: [network.allow]")
    done = user_box.sh("curl -s http://api.test", *user_box.profile("network: {unlisted: ask}"))
    assert "'unlisted: ask' is dropped" in done.stderr and not user_box.events("ask")


def test_a_locked_env_pass_says_what_a_built_in_profile_loses(user_box, manage):
    box, line = user_box, ("echo $NODE_ENV $TERM", "-p", "node")
    box.env["TERM"] = "vt100"
    manage.write_text("locked: [env.pass]")
    done = box.sh(*line)
    assert (ok(done), done.stderr) == ("vt100\n", "")
    done = box.sh(*line, env={"NODE_ENV": "test"})
    assert ok(done) == "vt100\n" and "the node profile runs without your NODE_ENV" in done.stderr
    manage.write_text("locked: [env.pass]\nenv: {pass: NODE_ENV}")
    done = box.sh(*line, env={"NODE_ENV": "test"})
    assert (ok(done), done.stderr) == ("test vt100\n", "")


def test_locks_hold_for_graphql_slashes_and_kinds_of_credential(user_box, manage):
    rule, keys = (
        "{host: a.test, paths: /g",
        "{name: AWS_SECRET_ACCESS_KEY, kind: aws, hosts: a.test",
    )

    def policy(limits, more):
        return f"network: {{allow: {rule}{limits}}}}}\ncredentials: {keys}{more}}}\n"

    def explained(*arguments):
        flags = user_box.profile(policy(*arguments))
        return json.loads(ok(user_box.stockade("explain", "--json", *flags)))

    manage.write_text(policy(", graphql: query", "") + "locked: [network.allow, credentials]")
    assert explained(", graphql: query", "")["overridden"] == []
    for wider in (
        ("", ", reveal: 'sts:AssumeRole'"),
        (", graphql: query, encoded_slashes: true", ", from: {profile: admin}"),
    ):
        found = explained(*wider)
        assert [line.split()[-1] for line in found["overridden"]] == [
            "credentials",
            "network.allow",
        ]
        assert [
            each["value"]
            for key in ("network.allow", "credentials")
            for each in found["policy"][key]
        ] == [
            "a.test:443,80 /g (GraphQL query)",
            "AWS_SECRET_ACCESS_KEY from AWS's usual sources, to sign for a.test:443,80",
        ]
    manage.write_text("locked: [credentials]")
    flags = (*user_box.profile(policy("", "")), "--env", "AWS_*")
    env = dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), CANARY) | {
        "AWS_REGION": "r"
    }
    assert ok(user_box.sh("env | grep AWS_ | grep -v BUNDLE", *flags, env=env)) == "AWS_REGION=r\n"
