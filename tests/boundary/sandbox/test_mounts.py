"""What the host has mounted below a grant, or mounts there later."""

import os
import signal

from support import helpers, system
from support.box import ok, refused


def test_a_mount_that_the_host_adds_stays_outside(box):
    disk = box.mkdir(box.outside / "disk")
    box.write(box.outside / "shown", "control\n")
    script = f"echo ready; read go; cat {box.outside}/shown; echo changed > {disk}/data; ls {disk}"
    run = box.spawn(script, "--read", box.outside)
    with system.tmpfs(disk, box.uid):
        data = box.write(disk / "data", "original")
        assert run.communicate("\n")[0] == "control\n"
        assert data.read_text() == "original"


def test_also_below_a_folder_that_was_covered_again(box):
    box.write("kept/disk/old")
    run = box.spawn("echo ready; read go; echo changed > kept/disk/data", "--protect", "kept")
    [watcher] = helpers.named(run.pid, "watcher")
    os.kill(watcher, signal.SIGSTOP)  # or on a busy machine it would find the folder gone for good
    system.run("rm", "-r", box.project / "kept")
    disk = box.mkdir("kept/disk")
    os.kill(watcher, signal.SIGCONT)
    system.until(lambda: box.events("remount"))
    with system.tmpfs(disk, box.uid):
        data = box.write(disk / "data", "original")
        run.communicate("\n")
        assert data.read_text() == "original"


def test_a_mount_that_cannot_be_made_read_only_is_named(user_box):
    box = user_box
    disk = box.outside / "closed/disk"
    disk.mkdir(parents=True)
    with system.tmpfs(disk, 0):
        ok(box.run("--read", box.outside, "true"))
        disk.parent.chmod(0o700)
        refused(box.run("--read", box.outside, "true"), disk, "cannot be made read-only")
