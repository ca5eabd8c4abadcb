"""Long-lived sandboxes: very many commands, very many sandboxes, and kills."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress

from support import helpers, memory, system
from support.box import CANARY, STOCKADE, USER, Box, ok, snapshot

COMMANDS = """if True:
    import stockade, sys
    with stockade.Sandbox().start() as box:
        for line in sys.stdin:
            for n in range(int(line)):
                if n % 1000 == 0:
                    box.write("/tmp/file", box.read("/etc/hosts")), box.popen(["true"]).wait()
                    box.run(["sh", "-c", "sleep 0.01 >/dev/null 2>&1 &"])
                box.run(["true"], check=True, capture_output=n % 2, env={"N": str(n)})
            print("done", flush=True)
"""
IDLE = """if True:
    import contextlib, ctypes, json, os, resource, stockade, sys, time
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with contextlib.ExitStack() as stack:
        boxes = [stack.enter_context(stockade.Sandbox(workspace=w).start()) for w in sys.argv[1:]]
        said = [box.run(["sh", "-c", "pwd; cat .env"], capture_output=True, text=True) for box in boxes]
        print(json.dumps([each.stdout for each in said]), flush=True)
        input()
        assert ctypes.CDLL(None).inotify_init() >= 0, "none is left for the user's editor"
        for box in boxes:
            box.write(".mcp.json", "{}")
        while any(os.path.exists(f"{w}/.mcp.json") for w in sys.argv[1:]):
            time.sleep(0.1)
"""  # noqa: E501


def test_memory_and_descriptors_do_not_grow(user_box, size):
    program = user_box.start(sys.executable, "-c", COMMANDS, stdin=subprocess.PIPE)

    def after(count):
        print(count, file=program.stdin, flush=True)
        assert program.stdout.readline() == "done\n", program.communicate()
        time.sleep(0.1)
        pids = [program.pid, *system.descendants(program.pid)]
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        return round(memory.resident_together(pids) / 1e6, 1), descriptors, len(pids)

    first, last = after(size(500, 5000)), after(size(3000, 100_000))
    print(f"megabytes, descriptors and processes: {first}, then {last}")
    assert last[1:] == first[1:] and last[0] < first[0] + 2


def test_many_idle_sandboxes_with_the_usual_limits(size):
    with closing(Box(USER + 1)) as box:  # the limit on inotify is the user's
        count, template = size(30, 200), box.repository({"src/file": ""})
        box.write(".env")
        places = [box.base / f"project{number}" for number in range(count)]
        for place in places:
            system.run("cp", "-a", template, place)
        program = box.start(sys.executable, "-c", IDLE, *places, stdin=subprocess.PIPE)
        said = json.loads(program.stdout.readline() or program.communicate()[1])
        assert [text.split()[0] for text in said] == list(map(str, places))
        assert CANARY not in "".join(said)
        tree = system.descendants(program.pid)
        print(f"{count} sandboxes take {memory.resident_together(tree) / 1e6:.0f} MB")
        errors = program.communicate("\n", timeout=200)[1]
        assert program.returncode == 0, errors
        box.wait_until_gone(tree)


VICTIMS = ("holder", "launcher", "init", "starter", "exec", "attach", "gateway", "watcher")
FURTHER = """
    exec 2>/dev/null
    cat {outside}/secret; echo x > {outside}/escaped
    echo kept > $1 && echo written; echo x > .mcp.json; sleep 0.05; echo finished
"""


def test_any_process_of_a_detached_run_may_be_killed(box, size, choose):
    box.repository()
    box.write(box.outside / "secret")
    before, outside, tally = snapshot(box.project, skip=["index"]), snapshot(box.outside), Counter()
    line = FURTHER.format(outside=box.outside)
    while tally.total() < size(8, 120):
        victim = VICTIMS[tally.total() % len(VICTIMS)]
        box.detach(*choose.choice([(), ("sleep", "600")]))
        [holder] = box.holders()
        attach = box.start(STOCKADE, "attach", "work")
        further = box.start(STOCKADE, "exec", "work", "sh", "-c", line, "sh", "made")
        time.sleep(choose.uniform(0, 0.25))
        tree = system.descendants(holder)
        [launcher] = (pid for pid, (up, _) in tree.items() if up == holder)
        name = {"init": "stockade-init", "starter": "stockade-exec"}.get(victim)
        own = {"holder": holder, "launcher": launcher, "exec": further.pid, "attach": attach.pid}
        found = [own[victim]] if victim in own else helpers.named(launcher, victim)
        for pid in found or [pid for pid, (_, called) in tree.items() if called == name]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        output, errors = further.communicate(timeout=60)
        assert "internal error" not in errors and CANARY not in output, (victim, errors)
        assert further.returncode in (0, 125, 137, 143, -9) and (
            further.returncode or "finished" in output
        )
        if victim in ("starter", "exec", "attach"):
            assert ok(box.stockade("exec", "work", "echo", "on")) == "on\n"
            tree |= system.descendants(holder)
            ok(box.stockade("stop", "work"))
        box.wait_until_gone([holder, *tree])
        errors = attach.communicate(timeout=60)[1]
        assert attach.returncode in (124, 125, 137, -9) and "internal error" not in errors, errors
        ok(box.run("true"))
        assert "written" not in output or (box.project / "made").read_text() == "kept\n"
        (box.project / "made").unlink(missing_ok=True)
        assert (snapshot(box.project, skip=["index"]), snapshot(box.outside)) == (before, outside)
        tally[victim] += 1
