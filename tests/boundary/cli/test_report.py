"""What scripts and CI jobs read: `run --report`, errors as JSON, and ranges of ports."""

import json
import os
import signal

import pytest

from support.box import CANARY, ok, refused


def report(box, name="report.json"):
    return json.loads((box.project / name).read_text())


def test_the_report_says_how_the_run_went(box, each_mode):
    script = "curl -s http://api.test http://api.test; echo x > new; exit 125"
    assert box.sh(script, "--report", "report.json", *each_mode).returncode == 125
    [run] = json.loads(ok(box.stockade("runs", "--json")))
    assert report(box) == {"run": run["id"], "status": 125, "refused": 2, "held": bool(each_mode)}
    if each_mode:
        assert "report.json" not in ok(box.stockade("diff"))
        ok(box.stockade("apply"))
        assert report(box)["run"] == run["id"]


def test_a_sandbox_cannot_prepare_or_change_the_report(box):
    victim, inside = box.write(box.outside / "victim"), box.write("victim")
    box.mkdir("out")
    forge = "echo forged > out/r; rm -f out/r; mv out gone; mkdir out; echo forged > out/r; exit 3"
    for plant in (f"ln -s {victim} out/r", "ln victim out/r", "mkfifo out/r"):
        ok(box.sh(f"rm -f out/r; {plant}"))
        assert box.sh(forge, "--report", "out/r").returncode == 3
        assert report(box, "out/r")["status"] == 3
    ok(box.sh(f"ln -s {box.outside} linked"))
    refused(box.run("--report", "linked/victim", "true"), "a sandbox could have planted")
    assert victim.read_text() == inside.read_text() == CANARY


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-p", "nowhere", "true"], "nowhere"),
        (["--deny", ".", "true"], "this rule hides"),
        (["-C", "/nowhere", "true"], "is not a folder"),
        (["--no-such-flag", "true"], "--no-such-flag"),
        ([], "give either"),
    ],
)
def test_a_refusal_replaces_an_earlier_report(user_box, words, cause):
    user_box.write("report.json", json.dumps({"status": 0, "padding": "x" * 999}))
    refused(user_box.run("--report", "report.json", *words), cause)
    found = report(user_box)
    assert cause in found.pop("error")
    assert found == {"run": None, "status": 125, "refused": 0, "held": False}


def test_the_report_of_other_endings(user_box):
    box, flags = user_box, ("--report", "report.json")
    box.sh("touch .envrc", "--fail-on-block", *flags)
    assert (report(box)["status"], report(box)["held"]) == (123, True)
    launcher = box.spawn("echo ready; read x", *flags)
    assert (box.project / "report.json").read_text() == ""
    launcher.send_signal(signal.SIGTERM)
    assert launcher.wait() == report(box)["status"] == 143
    reader, writer = os.pipe()
    ok(box.run("--report", f"/dev/fd/{writer}", "true", pass_fds=[writer]))
    os.close(writer)
    with open(reader) as file:
        assert json.load(file)["status"] == 0
    ok(box.run("--report", "/dev/null", "true"))
    refused(box.run("--report", "no/such/file", "true"), "--report", "No such file")


@pytest.mark.parametrize(
    "words",
    [
        "explain --json -p nowhere",
        "log --json",
        "runs --nope --json",
        "graph check --json none",
    ],
)
def test_with_json_an_error_is_json(user_box, words):
    refused(done := user_box.stockade(*words.split()))
    found = json.loads(done.stdout)
    assert set(found) == {"error", "hint"} and found["error"] in done.stderr


def test_a_commands_own_json_flag_is_not_stockades(user_box):
    for name in ("run", "learn"):
        refused(done := user_box.stockade(name, "--profile=nowhere", "tool", "--json"))
        assert done.stdout == ""


def test_ranges_of_ports(user_box):
    box = user_box
    each = "for p in 8001 8002 8011 8012 8021 8022"
    serve = 'socat TCP-LISTEN:$p,fork EXEC:"echo $p"'
    wait = "until socat -u TCP:localhost:$p - >/dev/null 2>&1; do :; done"
    flags = ("--publish", "18001-18002:8001-8002", "--publish", "0:8011-8012")
    box.spawn(f"{each}; do {serve} & {wait}; done; echo ready; read x", *flags)
    later = json.loads(ok(box.stockade("allow", "--json", "--publish", "8021 - 8022")))
    ports = {event["inside"]: event["port"] for event in box.events("publish")}
    assert later["ports"] == {"8021": 8021, "8022": 8022}
    assert (len(ports), ports[8001], ports[8002]) == (6, 18001, 18002)
    for inside, port in ports.items():
        read = ("socat", "-u", f"TCP:localhost:{port}", "-")
        assert ok(box.host(*read)) == f"{inside}\n"
    for text, cause in {"9-8": "backwards", "1-3:5-6": "differ", "2000-3000": "more than"}.items():
        refused(box.run("--publish", text, "true"), cause)
