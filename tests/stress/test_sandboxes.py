"""Many sandboxes at once, and large policies and trees."""

import json
import resource
import statistics
import subprocess

import pytest

from support import system
from support.box import CANARY, STOCKADE, ok
from support.network import Web


def test_many_first_runs_in_one_workspace(box, serve, size):
    count, server = size(12, 50), serve(Web)
    box.repository({"token": CANARY})
    granted = box.write(box.home / ".config/tool/settings", "granted\n")
    script = f"""
        echo ready; read go
        cat {granted} token 2>/dev/null; curl -s {server.url}; git status -s -uno
        touch ~/$STOCKADE_RUN made-$STOCKADE_RUN
        mkdir $STOCKADE_RUN; echo x > $STOCKADE_RUN/.mcp.json
    """
    flags = ("-q", "--read", granted, "--deny", "token", "--allow-host", server.target)
    argv = (STOCKADE, "run", *flags, "-c", script)
    runs = [box.start(*argv, stdin=subprocess.PIPE) for _ in range(count)]
    for run in runs:
        assert run.stdout.readline() == "ready\n", run.communicate()
    tree = [pid for run in runs for pid in system.descendants(run.pid)]
    for run in runs:
        run.stdin.write("\n")
        run.stdin.flush()
    results = [(*run.communicate(), run.returncode) for run in runs]
    assert [r for r in results if (r[0], r[2]) != ("granted\nhello\n", 0)] == []
    box.wait_until_gone(tree)
    assert len(ok(box.sh("ls ~")).split()) == len(list(box.project.glob("made-*"))) == count
    assert not list(box.project.glob("*/.mcp.json"))
    assert len(list(box.state.glob("runs/*/held/**/.mcp.json"))) >= count
    assert box.git("ls-files", "-t") == "H file\nH token\n"


def with_rules(box, count):
    """That many rules of each kind, and a command that shows the last of each to hold."""
    names = [f"rules{count}/part{number}" for number in range(count)]
    for name in names:
        for path in (
            f"{name}/secret",
            f"{name}/kept",
            f"{name}/a.key{name[-1]}",
            box.home / name / "granted",
        ):
            box.write(path)
    filesystem = {
        "read": [f"~/{name}" for name in names],
        "deny": [f"{name}/secret" for name in names] + [f"{name}/*.key*" for name in names],
        "protect": [f"{name}/kept" for name in names],
    }
    hosts = [f"host{number}.test" for number in range(count)]
    flags = box.profile(json.dumps({"filesystem": filesystem, "network": {"allow": hosts}}))
    last = names[-1]
    holds = f"cat ~/{last}/granted && ! cat {last}/secret && ! cat {last}/a.* && ! rm {last}/kept"
    return lambda: box.sh(f"{holds} && getent hosts {hosts[-1]} && ! getent hosts a.test", *flags)


def with_files(box, count):
    tree = box.tree(f"files{count}", count // 10)
    box.write(tree / f"src/part{(count // 10 - 1) // 100}/deep.pem")
    box.write(tree / "src/part0/shown")
    script = "cat src/part0/shown && ! cat src/*/deep.pem && touch src/new"
    return lambda: box.sh(script, "--deny", "src/**/*.pem", cwd=tree)


def processor_seconds(run):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    ok(run())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@pytest.mark.parametrize(("prepare", "usual"), [(with_rules, 10), (with_files, 20_000)])
def test_ten_times_the_usual_size(user_box, size, prepare, usual):
    large = prepare(user_box, size(min(10 * usual, 2000), 10 * usual))
    assert ok(large()).count(CANARY) == 1
    if size(False, True):  # costs are compared only on request: a busy machine would fail them
        runs = (prepare(user_box, usual // 10), prepare(user_box, usual), large)
        rounds = [[processor_seconds(run) for run in runs] for _ in range(9)]
        tenth, once, tenfold = (statistics.median(each) for each in zip(*rounds, strict=True))
        print(f"processor seconds at 0.1x, 1x and 10x: {tenth:.3f}, {once:.3f}, {tenfold:.3f}")
        assert tenfold <= 10 * once
