"""Many runs at once, and kills at seeded moments."""

import os
import random
import signal
import time
from contextlib import suppress

from support import system
from support.box import CANARY, STOCKADE, ok


def test_many_first_runs_in_one_workspace(user_box):
    box = user_box
    box.repository({"token": "t"})
    granted = box.write(box.home / ".config/tool/settings", "granted\n")
    script = f"cat {granted}; git status -s; touch ~/$STOCKADE_RUN"
    flags = ("-q", "--read", granted, "--deny", "token")
    runs = [box.start(STOCKADE, "run", *flags, "-c", script) for _ in range(20)]
    assert [run.communicate() for run in runs] == [("granted\n", "")] * 20
    assert len(ok(box.sh("ls ~")).split()) == 20
    assert box.git("ls-files", "-t") == "H file\nH token\n"


def test_any_process_may_be_killed_at_any_moment(box):
    box.repository({"token": "t"})
    secret = box.write(box.outside / "secret")
    script = f"cat {secret} >> leaked; echo x > .mcp.json; sleep 600"
    choose = random.Random(box.uid)
    for _ in range(25):
        launcher = box.start(STOCKADE, "run", "--deny", "token", "-c", script)
        time.sleep(choose.uniform(0.08, 0.4))
        tree = [launcher.pid, *system.descendants(launcher.pid)]
        with suppress(ProcessLookupError):
            os.kill(choose.choice(tree), signal.SIGKILL)
        time.sleep(0.05)
        tree += system.descendants(launcher.pid)
        launcher.kill()
        assert "internal error" not in launcher.communicate(timeout=60)[1]
        box.wait_until_gone(tree)
    ok(box.run("true"))
    assert CANARY not in ok(box.sh("cat leaked || true"))
    assert not (box.project / ".mcp.json").exists()
    assert box.git("ls-files", "-t") == "H file\nH token\n"
