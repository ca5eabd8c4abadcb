"""Seeing a fleet: its progress, its closing table, and applying all that is clean."""

import json
import re

import pytest

from support import system
from support.box import STOCKADE, ok, snapshot
from support.console import Console
from support.graphs import agent, write_graph

REVIEW = {"workspace": "review"}


def test_the_example_updates_a_dependency_in_several_repositories(box):
    for path in filter(lambda p: p.is_file(), (system.REPOSITORY / "examples/fleet").iterdir()):
        box.write(path.name, path.read_bytes(), path.stat().st_mode)
    ok(box.host("./make-repos"))
    before = snapshot(box.project)
    done = box.stockade("graph", "run", "graph.yaml")
    assert done.returncode == 1 and snapshot(box.project) == before
    assert re.search(r"fix\[api\] +done +\S+ +1 file, 1 commit", done.stdout), done.stdout
    assert re.search(r'report +done +\S+ +- +\{"upgraded": \["api", "web"\]\}', done.stdout)
    run = re.search(r"stockade apply (\S+)", done.stderr)[1]
    assert f"stockade diff {run}" in box.stockade("diff").stderr
    assert ok(box.stockade("diff", run)).count("+libwidget==2.0") == 3
    applied = box.stockade("apply", run)
    assert applied.returncode == 1 and "Applied 2 of 3 runs" in applied.stdout
    for name, version in (("api", "2.0"), ("web", "2.0"), ("worker", "2.0"), ("legacy", "1.0")):
        folder = box.project / "repos" / name
        assert box.git("show", "HEAD:requirements.txt", cwd=folder) == f"libwidget=={version}\n"
        assert box.git("status", "--short", cwd=folder) == ""
    ok(box.stockade("discard", run))
    assert not list(box.state.glob("runs/*/held"))


def test_only_what_is_clean_is_applied_and_the_rest_stays_whole(user_box, kind):
    box = user_box
    scripts = {"clean": "", "edited": "", "hook": "echo x > .git/hooks/pre-push", "failed": "false"}
    for name, script in scripts.items():
        box.repository({"work": script}, cwd=f"repos/{name}")
        box.write(f"repos/{name}/draft", "mine")
    write_graph(
        box, fix=agent("echo two | tee new > file; sh work", each="repos/*", profile=REVIEW)
    )
    assert box.stockade("graph", "run", "graph.yaml").returncode == 1
    box.write("repos/edited/file", "the user's")
    before = snapshot(box.project, skip=["clean"])
    done = box.stockade("apply", "--json")
    why = {each["name"]: each["held"] for each in json.loads(done.stdout)["agents"]}
    assert done.returncode == 1 and why == {
        "fix[clean]": None,
        "fix[edited]": "file has also changed on the host",
        "fix[failed]": "that run did not finish",
        "fix[hook]": ".git/hooks/pre-push is protected",
    }
    assert snapshot(box.project, skip=["clean"]) == before
    assert box.git("status", "-s", cwd=box.project / "repos/clean") == " M file\n?? draft\n?? new\n"
    assert "made the branch fix" in box.stockade("apply", "--branch", "fix").stdout
    assert box.git("show", "fix:file", cwd=box.project / "repos/edited") == "two\n"


@pytest.mark.slow
def test_a_large_fleet_is_told_of_by_its_numbers_and_its_failures(user_box):
    box = user_box
    script = 'seq 100; echo "end of $STOCKADE_ITEM"; test "$STOCKADE_ITEM" -ge 8'
    write_graph(box, fix=agent(script, each=list(range(40))))
    during = box.stockade("graph", "run", "graph.yaml").stdout.partition("\nAGENT")[0]
    assert len(during.splitlines()) < 50 and during.count("| end of") == 3
    assert "fix: 32 done, 8 failed\n" in during
    assert "fix, 5 more times: failed: it exited with status 1" in during
    assert len(list(box.state.glob("runs/*/output.txt"))) == 40
    console = Console(box, STOCKADE, "graph", "run", "graph.yaml", TERM="xterm")
    console.expect(r"#+\.+ fix: \d+ done, 8 failed, \d running, \d+ pending")
    console.expect(r"32 done, 8 failed\.")
    assert console.process.wait() == 1


def test_a_commit_that_changes_what_a_hook_runs_is_not_clean(user_box):
    box = user_box
    box.repository({"lint.sh": "true\n"}, cwd="repos/api")
    box.script("repos/api/.git/hooks/pre-push", "./lint.sh")
    script = "echo false > lint.sh; git commit -qam lint; echo true > lint.sh"
    write_graph(box, fix=agent(script, each="repos/*", profile=REVIEW))
    ok(box.stockade("graph", "run", "graph.yaml"))
    done = box.stockade("apply")
    assert done.returncode == 1 and "changes lint.sh, which git would run" in done.stdout
