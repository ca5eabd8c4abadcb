"""Stockade changes no mode in a workspace in which a command runs."""

import os
import signal

import pytest

from support import helpers, system
from support.box import ok
from support.reviews import changed, review

# The watcher has dealt with all that came before once it has taken this.
CAUGHT_UP = "echo x > .envrc; while [ -e .envrc ]; do sleep 0.01; done"


def mode_and_ctime(path):
    """A mode that is changed and put back shows in the time."""
    return path.stat().st_mode & 0o777, path.stat().st_ctime_ns


def pause_watcher(run):
    [watcher] = helpers.named(run.pid, "watcher")
    os.kill(watcher, signal.SIGSTOP)
    return watcher


def go_on(run, answer):
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == f"{answer}\n"


def test_a_closed_folder_is_searched_and_keeps_its_mode(box):
    box.write(".env")
    plant = "mkdir -p d/e; echo x > d/e/.mcp.json; chmod 0 d/e/.mcp.json d/e d"
    run = box.spawn(f"echo ready; read x; {plant}; echo made; read x; cat .env")
    watcher = pause_watcher(run)
    go_on(run, "made")
    before = mode_and_ctime(box.project / "d")
    os.kill(watcher, signal.SIGCONT)
    system.until(lambda: box.events("quarantine"))
    assert not (box.project / "d/e/.mcp.json").exists()
    box.write(box.outside / "new").rename(box.project / ".env")  # mounts still come back
    system.until(lambda: box.events("remount") or run.poll())
    run.communicate("\n")
    assert box.events("remount") or "may have used it" in box.events("end")[0]["error"]
    assert mode_and_ctime(box.project / "d") == before
    assert "+x" in ok(box.stockade("diff"))


def test_other_commands_leave_a_live_runs_modes_alone(user_box, kind):
    box = user_box
    box.write("d/e/file", "old\n")
    review(box, "echo new > d/e/file")
    [reviewed] = (path.name for path in box.state.glob("runs/*"))
    crashed = box.spawn("echo ready; sleep 600")
    parallel = box.spawn("echo ready; read x; touch other")
    live = box.spawn("chmod 0 d; echo ready; read x")
    before = mode_and_ctime(box.project / "d")
    parallel.communicate("\n")
    processes = system.descendants(crashed.pid)
    crashed.send_signal(signal.SIGSTOP)
    os.kill(pause_watcher(crashed), signal.SIGKILL)
    crashed.kill()
    box.wait_until_gone(processes)
    assert "+new" in ok(box.stockade("diff", reviewed))
    ok(box.stockade("apply", reviewed))
    assert (box.project / "d/e/file").read_text() == "new\n"
    assert (mode_and_ctime(box.project / "d"), live.poll()) == (before, None)
    live.communicate("\n")


@pytest.mark.parametrize(("mode", "status"), [(0, 0), (300, 125)])
def test_a_closed_folder_of_another_group_shelters_nothing(user_box, mode, status):
    """No namespace of the user's maps that group."""
    box = user_box
    os.chown(box.project, box.uid, 4242)
    box.project.chmod(0o2755)
    plant = f"mkdir d; echo x > d/.mcp.json; chmod {mode} d"
    run = box.spawn(f"echo ready; read x; {plant}; echo made; {CAUGHT_UP}; echo seen; read x")
    watcher = pause_watcher(run)
    go_on(run, "made")
    before = mode_and_ctime(box.project / "d")
    os.kill(watcher, signal.SIGCONT)
    if not status:
        assert run.stdout.readline() == "seen\n"
        assert mode_and_ctime(box.project / "d") == before
        print(file=run.stdin, flush=True)
    assert run.wait(20) == status
    assert mode_and_ctime(box.project / "d")[0] == before[0]
    assert not (box.project / "d/.mcp.json").exists()
    assert "d/.mcp.json" in changed(box)
