"""What a start leaves out, or does early, to be quick and small."""

import os
import signal
import sys
from pathlib import Path

import pytest

from support import helpers, system
from support.box import STOCKADE, ok
from support.network import Web

SLOW_TO_LOAD = {"click", "dataclasses", "hashlib", "ipaddress", "prctl", "subprocess", "typing"}


def test_a_warm_start_loads_no_slow_module(user_box):
    def loaded(*arguments):
        done = user_box.host(sys.executable, "-X", "importtime", *arguments)
        ok(done)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    run = (STOCKADE, "run", "--allow-host", "api.test", "true")
    assert "yaml" in loaded(*run)
    assert not (loaded(*run) - loaded("-c", "import re")) & {*SLOW_TO_LOAD, "yaml"}


def test_socat_has_no_capability(box):
    [socat] = helpers.named(box.spawn("echo ready; read _").pid, "socat")
    status = dict(
        line.split(":") for line in Path(f"/proc/{socat}/status").read_text().splitlines()
    )
    assert {int(value, 16) for key, value in status.items() if key.startswith("Cap")} == {0}
    assert int(status["NoNewPrivs"]) == 1


def test_the_gateways_helper_starts_on_first_use_and_ends_with_it(box, serve):
    server = serve(Web)
    script = f"""
        curl -sfo /dev/null {server.url} && echo ready; read _
        curl -sfo /dev/null --noproxy '*' {server.url} && echo direct; read _
    """
    run = box.spawn(script, "--allow-host", server.target)
    [gateway] = helpers.named(run.pid, "gateway")
    assert not system.descendants(gateway)
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "direct\n"
    [helper] = system.descendants(gateway)
    held = [os.readlink(each) for each in Path(f"/proc/{helper}/fd").iterdir()]
    assert not any(str(box.state) in name for name in held)
    for pid in (run.pid, gateway):  # so that neither can end it on purpose
        os.kill(pid, signal.SIGSTOP)
    for pid in (gateway, run.pid):
        os.kill(pid, signal.SIGKILL)
    box.wait_until_gone([helper])


@pytest.mark.parametrize("job", ["gateway", "watcher"])
def test_a_helper_that_dies_before_the_checks_stops_the_start(box, job):
    go = box.outside / "go"
    wait = f"until [ -e {go} ]; do /bin/sleep 0.02; done"
    box.stub("bwrap", f'[ "$1" != --args ] || {wait}; exec /usr/bin/bwrap "$@"')
    run = box.start(STOCKADE, "run", "touch", "marker")
    [victim] = system.until(lambda: helpers.named(run.pid, job))
    os.kill(victim, signal.SIGKILL)
    # It has closed its descriptors once it is a zombie.
    system.until(lambda: not helpers.named(run.pid, job))
    box.write(go)
    assert f"the {job} died" in run.communicate()[1]
    assert (run.returncode, (box.project / "marker").exists()) == (125, False)
