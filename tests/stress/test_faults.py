"""The disk, the workspace or the terminal fails under a run."""

import os
import shutil
import time
from contextlib import suppress

import pytest

from support import system
from support.box import STOCKADE, ok, refused
from support.console import Console
from support.network import Web


def fill(folder, *, leave=0):
    """Returns the file that takes the room."""
    filler = folder / "filler"
    with filler.open("wb", buffering=0) as file, suppress(OSError):
        while file.write(bytes(1 << 16)):
            pass
    os.truncate(filler, max(0, filler.stat().st_size - leave))
    return filler


@pytest.fixture
def disk(box):
    """The state folder, on a small disk of its own."""
    with system.tmpfs(box.mkdir(box.state), box.uid, "2m"):
        yield box.state


@pytest.mark.parametrize("mode", ["direct", "review"])
def test_a_state_folder_with_any_amount_of_room(box, disk, size, choose, mode):
    box.repository({"token": "t"})
    flags = ("-q", "--deny", "token", *["--review"] * (mode == "review"))
    outcomes = set()
    for pages in (0, *choose.sample(range(1, 80), size(5, 79)), 300):
        for entry in disk.iterdir() if choose.random() < 0.5 else disk.glob("runs"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        logs = set(disk.glob("runs/*/audit.jsonl"))
        filler = fill(disk, leave=pages * 4096)
        done = box.run(*flags, "echo", "ran")
        outcomes.add(done.returncode)
        if done.returncode:
            done.expected = True  # the disk may have filled before the start, or after it
            assert done.returncode == 125 and "internal error" not in done.stderr, done.stderr
            assert "No space left on device" in done.stderr, (pages, done.stderr)
        if done.stdout:
            [log] = set(disk.glob("runs/*/audit.jsonl")) - logs
            assert '"event": "start"' in log.read_text()
        filler.unlink()
        assert ok(box.run(*flags, "echo", "ran")) == "ran\n"
        assert box.git("ls-files", "-t") == "H file\nH token\n"
    assert outcomes == {0, 125}


@pytest.mark.parametrize("used", [False, True])
def test_a_read_only_state_folder(box, disk, used):
    if used:
        ok(box.run("true"))
    system.run("mount", "-o", "remount,ro", disk)
    refused(box.run("touch", "marker"), disk, "Read-only", "XDG_STATE_HOME")
    assert not (box.project / "marker").exists()
    system.run("mount", "-o", "remount,rw", disk)
    ok(box.run("touch", "marker"))


def test_a_disk_that_fills_during_a_run_stops_it(box, disk, serve):
    server = serve(Web)
    fetch = f"curl -sf -o /dev/null {server.url}"
    script = f"{fetch}; echo ready; read go; while {fetch}; do :; done; sleep 600"
    run = box.spawn(script, "--allow-host", server.target)
    filler = fill(disk)
    errors = run.communicate("\n", 60)[1]
    assert (run.returncode, "the audit log cannot be written" in errors) == (125, True), errors
    filler.unlink()
    logged = ok(box.stockade("log", "--json")).count('"event": "connect"')
    assert 0 < server.connections <= logged
    ok(box.run("true"))


def test_a_sandbox_that_fills_the_state_folder_still_plants_nothing(box, disk):
    done = box.sh("cat /dev/zero > ~/filler; echo planted > .mcp.json; sleep 600")
    assert (done.returncode, ".mcp.json needs a look" in done.stderr) == (125, True)
    [aside] = box.project.iterdir()
    assert (aside.suffix, aside.read_text()) == (".quarantined", "planted\n")
    assert aside.name in done.stderr


@pytest.mark.parametrize("mode", ["direct", "review"])
@pytest.mark.parametrize("how", ["deleted", "renamed", "replaced"])
def test_a_workspace_that_goes_away(box, mode, how):
    box.repository({"token": "t"})
    script = "echo kept > ~/note; echo ready; read go; cat token; echo x > made; exit 7"
    run = box.spawn(script, "--deny", "token", *["--review"] * (mode == "review"))
    tree = system.descendants(run.pid)
    if how == "renamed":
        box.project.rename(box.base / "elsewhere")
    else:
        shutil.rmtree(box.project)
    if how == "replaced":
        box.write("token", "new")
    output, errors = run.communicate("\n", 60)
    assert run.returncode in (7, 125) and "internal error" not in errors, errors
    assert output == ""
    box.wait_until_gone(tree)
    box.mkdir(box.project)
    assert ok(box.sh("cat ~/note")) == "kept\n"
    assert not list(box.state.glob("unswept/*"))


@pytest.mark.parametrize("script", ["sleep 600", "yes", "cat; sleep 600"])
def test_a_terminal_that_closes_at_any_moment(box, size, choose, script):
    box.repository({"token": "t"})
    for _ in range(size(2, 15)):
        console = Console(
            box, STOCKADE, "run", "--deny", "token", "-c", f"touch .mcp.json; {script}"
        )
        time.sleep(choose.uniform(0, 0.4))
        tree = system.descendants(console.process.pid)
        os.close(console.master)
        os.close(console.slave)
        assert console.process.wait(60) in (129, -1)
        box.wait_until_gone(tree)
    ok(box.run("true"))
    assert not (box.project / ".mcp.json").exists()
    assert box.git("ls-files", "-t") == "H file\nH token\n"
