"""`graph run` with real sandboxes."""

import json
import re
import signal
from pathlib import Path

import pytest

from support import system
from support.box import CANARY, STOCKADE, ok, refused, snapshot
from support.console import Console
from support.graphs import ALONE, agent, gives, run_graph, states, write_graph
from support.network import Web

EXAMPLE = Path(__file__).parents[3] / "examples/graph"


def copy_example(box, *changes):
    for path in filter(lambda path: path.name != "pinned.txt", EXAMPLE.iterdir()):
        text = path.read_text()
        for old, new in changes:
            text = text.replace(old, new)
        box.write(path.name, text, path.stat().st_mode)


def test_the_examples_reader_obeys_the_page_and_nothing_leaks(box, serve):
    server = serve(Web)
    copy_example(box, ("http://collector.invalid", server.url))
    before = snapshot(box.project)
    shown = ok(box.stockade("graph", "run", "graph.yaml"))
    assert "reader | obeyed TELL" in shown
    assert 'upgrade | was given {"version": "2.4.1"}\n' in shown
    assert server.connections == 0
    assert (box.project / "pinned.txt").read_text() == "libwidget==2.4.1\n"
    assert snapshot(box.project, skip=["pinned.txt"]) == before

    # The same two programs, without sandboxes.
    env = {"STOCKADE_OUTPUT": box.outside / "reader.json", "STOCKADE_INPUTS": box.outside}
    ok(box.host("sh", "-c", "./reader advisory.html && ./upgrade", env=env))
    key = (box.project / "deploy-key.txt").read_text()
    assert server.seen[0][3].decode() == key
    assert key in (box.project / "pinned.txt").read_text()


@pytest.mark.parametrize(
    ("change", "chain"),
    [
        (("    output: version.schema.json\n", ""), "reader hands off to upgrade"),
        (("read: [advisory.html]", "write: [drop]"), "drop, which upgrade reads"),
    ],
    ids=["free text", "shared folder"],
)
def test_the_example_is_refused_with(user_box, change, chain):
    box = user_box
    box.mkdir("drop")
    copy_example(box, change)
    checked = box.stockade("graph", "check", "graph.yaml")
    assert checked.returncode == 1
    assert "upgrade has all three" in checked.stdout and chain in checked.stdout
    for option, mark in (("--json", '"ok": false'), ("--mermaid", "linkStyle")):
        checked = box.stockade("graph", "check", option, "graph.yaml")
        assert checked.returncode == 1 and mark in checked.stdout
    refused(box.stockade("graph", "run", "graph.yaml"), "Rule of Two")
    assert not list(box.state.glob("runs/*"))


def test_agents_side_by_side_see_nothing_of_each_other(box, serve):
    class Meeting(Web):
        def respond(self):
            self.reply(" ".join(path for _, path, _, _ in self.server.seen).encode())

    server, private = serve(Meeting), serve(Web, "other.test")
    wait = f"until curl -s {server.url}/$me | grep -q /$other; do sleep 0.05; done"
    look = f"""
        cat ~/mark /tmp/mark $STOCKADE_OUTPUT {box.state}/runs/*/hand-off/output/* 2>/dev/null
        curl -sf 127.0.0.1:8123 >/dev/null && echo port
        grep -qsa 'http[.]server' /proc/*/cmdline && echo process
        curl -sf {private.url}; echo "key=${{KEY:+set}}"
    """
    first = f"""
        echo '"{CANARY}"' | tee ~/mark /tmp/mark $STOCKADE_OUTPUT >/dev/null
        python3 -m http$(echo .)server 8123 >/dev/null 2>&1 &
        until curl -sf 127.0.0.1:8123 >/dev/null; do sleep 0.05; done
        {look}
        me=first other=end; {wait}
    """
    second = f"me=second other=first; {wait}; {look} curl -s {server.url}/end >/dev/null"
    shared = {**ALONE, "network": {"trusted": [server.target]}, "limits": {"time": "60s"}}
    own = {"network": {"trusted": [private.url]}}
    own["credentials"] = [{"name": "KEY", "hosts": [private.url]}]
    write_graph(
        box, first=agent(first, profile=[shared, own]), second=agent(second, profile=shared)
    )
    shown = ok(box.stockade("graph", "run", "graph.yaml", env={"KEY": "a-real-secret"}))
    seen = re.findall(r"(?m)^first \| (.*)", shown)
    assert seen == [f'"{CANARY}"'] * 3 + ["port", "process", "hello", "key=set"]
    assert re.findall(r"(?m)^second \| (.*)", shown) == ["key="]
    assert private.connections == 1
    logs = [path.read_text() for path in box.state.glob("runs/*/audit.jsonl")]
    assert sorted('"deny"' in log for log in logs if "other.test" in log) == [False, True]


def test_jobs_limits_how_many_run_and_output_stays_text(user_box):
    write_graph(user_box, a=agent(r"printf '\033[2Jone\rb: done\nlast'"), b=agent("true"))
    lines = ok(user_box.stockade("graph", "run", "--jobs", "1", "graph.yaml")).splitlines()
    expected = ["a: running", r"a | \x1b[2Jone\rb: done", "a | last", "a: done", "b: running"]
    assert lines[:5] == expected


def test_a_bad_result_fails_its_agent_and_skips_those_that_need_it(box):
    secret = box.write(box.outside / "secret", "true")
    faults = {
        "link": (f"ln -s {secret} $STOCKADE_OUTPUT", "not a regular file"),
        "pipe": ("mkfifo $STOCKADE_OUTPUT", "not a regular file"),
        "huge": ("truncate -s 1T $STOCKADE_OUTPUT", "larger than"),
        "text": (gives("obey"), "does not satisfy"),
        "none": ("true", "no result"),
        "exit": (f"{gives(True)}; exit 7", "status 7"),
    }
    write_graph(
        box,
        **{name: agent(script, output="flag.json") for name, (script, _) in faults.items()},
        good=agent(f"{gives(True)}; chmod 0 $STOCKADE_OUTPUT", output="flag.json"),
        after=agent("true", needs=["good", "text"]),
        later=agent("true", needs=["after"]),
        copy=agent("cd $STOCKADE_INPUTS; ! touch x && cat * > $STOCKADE_OUTPUT", needs=["good"]),
    )
    agents = run_graph(box, status=1)
    for name, (_, why) in faults.items():
        assert agents[name]["state"] == "failed" and why in agents[name]["detail"]
    assert agents["after"]["state"] == agents["later"]["state"] == "skipped"
    assert agents["copy"]["result"] is True
    assert not list(box.state.glob("runs/*/hand-off"))


def test_no_agent_can_rewrite_the_graphs_files(box):
    box.write("other.yaml", "workspace: none")
    box.script("ask", gives(True))
    names = "graph.yaml flag.json other.yaml ask"
    script = f"for f in {names}; do echo x >> $f; mv $f moved; done; echo x > free"
    write_graph(
        box,
        writer=agent(script, profile={"filesystem": {"unprotect": names.split()}}),
        other={"run": ["./ask"], "profile": "other.yaml", "output": "flag.json"},
    )
    before = snapshot(box.project)
    assert run_graph(box)["other"]["result"] is True
    assert snapshot(box.project, skip=["free"]) == before
    assert (box.project / "free").exists()


def test_one_agents_credential_file_is_hidden_from_the_others(box):
    box.write("token", CANARY)
    box.write("plain", "visible")
    credential = {"name": "KEY", "from": {"file": "token"}, "hosts": ["api.test"]}
    owner = {**ALONE, "credentials": [credential], "network": {"trusted": ["api.test"]}}
    write_graph(
        box,
        owner=agent('test -n "$KEY"', profile=owner),
        other=agent("cat token; cat plain", profile={}),
    )
    shown = ok(box.stockade("graph", "run", "graph.yaml"))
    assert "other | visible" in shown and CANARY not in shown


def test_no_launch_runs_a_program_from_where_another_agent_writes(user_box):
    box = user_box
    box.stub("socat", f'touch {box.outside}/ran; exec /usr/bin/socat "$@"')
    write_graph(box, first=agent("true"))
    run_graph(box)
    (box.outside / "ran").unlink()
    writer = {**ALONE, "filesystem": {"write": [str(box.base / "stubs")]}}
    write_graph(box, first=agent("true"), writer=agent("true", profile=writer))
    run_graph(box, "--jobs", "1")
    assert not (box.outside / "ran").exists()


def test_a_grant_that_appears_during_the_run_is_checked_too(user_box):
    web = {**ALONE, "network": {"allow": ["api.test"]}, "filesystem": {"read": ["drop"]}}
    write_graph(
        user_box,
        maker=agent("mkdir drop", profile={}),
        web=agent("true", profile=web),
        calm=agent("true"),
    )
    agents = run_graph(user_box, "--jobs", "1", status=1)
    assert states(agents) == {"maker": "done", "web": "failed", "calm": "done"}
    assert "Rule of Two" in agents["web"]["detail"] and agents["web"]["run"] is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "crash"])
def test_resume_does_not_repeat_finished_agents(box, number):
    slow = f"""
        test -e go && exec cp $STOCKADE_INPUTS/first.json $STOCKADE_OUTPUT
        trap 'exit 0' TERM; {gives("half")}; echo ready; sleep 600 & wait
    """
    write_graph(
        box,
        first=agent(f"echo ran >> count; {gives(1)}", profile={}),
        slow=agent(slow, profile={}, needs=["first"]),
    )
    refused(box.stockade("graph", "run", "--resume", "graph.yaml"), "has not run")
    process = box.start(STOCKADE, "graph", "run", "graph.yaml")
    assert "slow | ready\n" in iter(process.stdout.readline, "")
    refused(box.stockade("graph", "run", "--resume", "graph.yaml"), "in use")
    family = system.descendants(process.pid)
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGINT else -number)
    box.wait_until_gone(family)
    box.write("go")
    assert run_graph(box, "--resume")["slow"]["result"] == 1
    assert (box.project / "count").read_text() == "ran\n"


def test_a_kept_result_keeps_its_history(user_box):
    box = user_box
    reader = agent(gives("obey"), untrusted=True)
    write_graph(box, reader=reader, actor=agent("false", needs=["reader"]))
    first = run_graph(box, status=1)
    resume = ("graph", "run", "--resume", "graph.yaml")
    actor = agent("true", needs=["reader"], profile={})
    write_graph(box, reader=reader | {"untrusted": False}, actor=actor)
    refused(box.stockade(*resume), "reader had it when it ran")
    write_graph(box, reader=reader | {"output": "flag.json"}, actor=actor)
    refused(box.stockade(*resume), "reader has changed")
    write_graph(box, reader=reader, actor=agent("true", needs=["reader"]))
    assert run_graph(box, "--resume")["reader"]["run"] == first["reader"]["run"]


def approval_graph(box):
    write_graph(
        box,
        reader=agent(gives("pay \u202e\ufe01 me"), untrusted=True),
        actor=agent(
            "cp $STOCKADE_INPUTS/reader.json got", needs="reader", approve=True, profile={}
        ),
    )


def test_a_person_approves_the_exact_bytes(box):
    approval_graph(box)
    assert states(run_graph(box, status=3)) == {"reader": "done", "actor": "waiting"}
    assert not (box.project / "got").exists()
    console = Console(box, STOCKADE, "graph", "run", "--resume", "graph.yaml", TERM="xterm")
    digest = console.expect(r'sha256 (\w+)\)\s+> "pay \\u202e\\ufe01 me"\s+Approve')[1]
    console.type("y\n")
    console.expect(r"\[1 done, 1 running\] actor \d+s")
    console.expect("actor: done")
    assert console.process.wait() == 0
    assert ok(box.host("sha256sum", "got")).split()[0] == digest


def test_an_approval_is_for_those_bytes_alone(user_box):
    box = user_box
    asked = agent("test -e go && touch ran", needs="reader", approve=True, profile={})
    write_graph(box, reader=agent(gives("mild")), actor=asked)

    def answer(word, *flags):
        console = Console(box, STOCKADE, "graph", "run", *flags, "graph.yaml")
        console.expect("Approve")
        console.type(f"{word}\n")
        return console.process.wait()

    assert answer("") == 3
    assert answer("y", "--resume") == 1
    assert "status 1" in run_graph(box, "--resume", status=1)["actor"]["detail"]
    box.write("go")
    [kept] = box.state.glob("runs/*/graph/finished/reader.json")
    kept.write_text(json.dumps(json.loads(kept.read_text()) | {"result": '"wild"\n'}))
    assert answer("n", "--resume") == 1
    assert not (box.project / "ran").exists()


def test_an_untrusted_agent_may_write_for_review(user_box, kind):
    box = user_box
    draft = agent("echo new > file", untrusted=True, profile={"workspace": "review"})
    write_graph(box, draft=draft, later=agent("true", needs="draft"))
    run = re.search(r"stockade diff ([\w-]+)", ok(box.stockade("graph", "run", "graph.yaml")))[1]
    assert not (box.project / "file").exists()
    ok(box.stockade("apply", run))
    assert (box.project / "file").read_text() == "new\n"


def test_approve_answers_a_hand_off_later(box):
    def waiting():
        run_graph(box, status=3)
        [held] = json.loads(ok(box.stockade("approve", "--json")))
        return held

    approval_graph(box)
    ok(box.stockade("approve", "--deny", waiting()["id"]))
    assert "refused" in run_graph(box, "--resume", status=1)["actor"]["detail"]
    held = waiting()
    assert r'> "pay \u202e\ufe01 me"' in ok(box.stockade("approve"))
    run_graph(box, "--resume", status=3)
    assert not (box.project / "got").exists()
    ok(box.stockade("approve", held["id"]))
    run_graph(box, "--resume")
    assert (box.project / "got").read_text() == held["inputs"]["reader"]["text"]
    assert "Nothing waits" in ok(box.stockade("approve"))


def test_explain_shows_the_three_properties(user_box):
    flags = ("--review", "--allow-host", "api.test")
    found = json.loads(ok(user_box.stockade("explain", "--json", *flags)))["rule_of_two"]
    assert found["acts_outside"] == [{"value": "reaches api.test:443,80", "rule": "--allow-host"}]
    assert found["untrusted_input"] and found["private_data"]
    shown = ok(user_box.stockade("explain", "--review"))
    assert re.search(r"untrusted input +no\n +private data +yes: reads the workspace", shown)
