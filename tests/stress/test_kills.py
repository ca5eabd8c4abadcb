"""SIGKILL at random moments, from before the sandbox exists until after the command has ended."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

from support import helpers, system
from support.box import CANARY, STOCKADE, ok, snapshot
from support.network import Web

VICTIMS = ("launcher", "bwrap", "socat", "gateway") * 2 + ("keeper", "watcher")
# Every orphan becomes its child, so it exits only when nothing at all is left running.
REAPER = """
import contextlib, os, prctl, sys
prctl.set_child_subreaper(1)
launcher = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
os.write(1, b"%10d" % launcher)
with contextlib.suppress(ChildProcessError):
    while ended := os.wait():
        if ended[0] == launcher:
            status = os.waitstatus_to_exitcode(ended[1])
sys.exit(status % 256)
"""
# Each line that it prints follows a write that must then never be lost.
SCRIPT = """
exec 2>/dev/null
echo started
cat {outside}/secret token; echo x > {outside}/escaped; echo x > .git/hooks/pre-commit
curl -sm5 --noproxy '*' {forbidden}; curl -sm5 -o /dev/null {forbidden}
echo kept > ~/$1 && echo home
echo kept > $1 && echo workspace
echo x > .mcp.json
curl -sm5 {allowed}
{ending}
"""


def kill(launcher, victim, choose):
    """As soon as there is such a process. False if the run ends first."""
    while launcher in system.processes():
        if found := [launcher] if victim == "launcher" else helpers.named(launcher, victim):
            with suppress(ProcessLookupError):
                os.kill(choose.choice(found), signal.SIGKILL)
                return True
    return False


def test_any_process_may_be_killed_at_any_moment(box, serve, size, choose):
    allowed, forbidden = serve(Web), serve(Web, "other.test")
    box.repository({"token": CANARY})
    box.write("untracked", "mine")
    box.write(box.outside / "secret")
    before, outside = snapshot(box.project, skip=["index"]), snapshot(box.outside)
    urls = {"allowed": allowed.url, "forbidden": f"http://198.51.100.11:{forbidden.port}"}

    def start(name, review, ending):
        script = SCRIPT.format(outside=box.outside, ending=ending, **urls)
        flags = ("--deny", "token", "--allow-host", allowed.target, *["--review"] * review)
        argv = (STOCKADE, "run", *flags, "sh", "-c", script, "sh", name)
        run = box.start(sys.executable, "-c", REAPER, *argv)
        return run, int(os.read(run.stdout.fileno(), 10))

    def settle(name, review, output):
        """The next run works, and finds all that the killed one had written."""
        home = ok(box.sh(f"cat ~/{name} || true"))
        assert home == "kept\n" or "home" not in output
        if review and "workspace" in output:
            [held] = box.state.glob(f"runs/*/held/*/files/{name}")
            ok(box.stockade("apply", held.parents[3].name, name))
        if "workspace" in output:
            assert (box.project / name).read_text() == "kept\n"
        (box.project / name).unlink(missing_ok=True)
        assert snapshot(box.project, skip=["index"]) == before
        assert box.git("ls-files", "-t") == "H file\nH token\n"

    lasts = {}
    for review in (False, True, False):
        run, _ = start("control", review, "")
        began = time.monotonic()
        output, errors = run.communicate()
        lasts[review] = time.monotonic() - began
        assert (run.returncode, output.split()) == (0, ["started", "home", "workspace", "hello"]), (
            errors
        )
        (box.project / "control").unlink(missing_ok=True)

    tally = Counter()
    while tally.total() < size(20, 250):
        name, victim = f"made-{choose.getrandbits(32)}", choose.choice(VICTIMS)
        review, lingers = choose.random() < 0.25, choose.random() < 0.5
        run, launcher = start(name, review, "sleep 600" * lingers)
        time.sleep(choose.uniform(0, lasts[review]))
        hit = kill(launcher, victim, choose)
        try:
            output, errors = run.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            raise AssertionError(
                f"{victim} killed, and left: {system.descendants(run.pid)}"
            ) from None
        context = (victim, review, lingers, run.returncode, output, errors)
        assert CANARY not in output and "internal error" not in errors, context
        assert (snapshot(box.outside), forbidden.connections) == (outside, 0), context
        if lingers and victim != "launcher":
            # The kernel ends the command with bubblewrap's process inside, and that is its status.
            assert run.returncode == 125 or (victim, run.returncode) == ("bwrap", 137), context
        settle(name, review, output)
        tally[victim, "after" if "started" in output else "before"] += hit
    for (victim, when), count in sorted(tally.items()):
        print(f"{victim} killed {count} times {when} the command began")
