import os
import re
from pathlib import Path

import pytest

from stockade.sandbox import cgroup
from support import system
from support.box import ok, refused

FORKS = """
    import os, time
    for made in range(40):
        try:
            os.fork() or (time.sleep(20), os._exit(0))
        except BlockingIOError:
            break
    print(made)
"""


def test_memory_and_processes(root_box):
    flags = root_box.profile("limits: {memory: 64M, processes: 10}")
    assert ok(root_box.python(FORKS, *flags)) == "9\n"
    assert ok(root_box.python(FORKS)) == "39\n"
    ok(root_box.python("b'x' * 20_000_000", *flags))
    run = root_box.spawn("""echo ready; read x; exec python3 -c "b'x' * 200_000_000" """, *flags)
    [shell] = (pid for pid, (_, name) in system.descendants(run.pid).items() if name == "sh")
    group = Path(cgroup.locate(shell, "pids")[0])  # other tests' runs may have theirs beside it
    run.communicate("\n")
    assert run.returncode == 137
    system.until(lambda: not group.exists())  # where it is a scope, systemd removes it


def test_a_child_that_is_killed_for_memory_is_reported_and_the_run_goes_on(root_box):
    flags = root_box.profile("limits: {memory: 64M}")
    done = root_box.sh("""python3 -c "b'x' * 200_000_000"; echo $?""", *flags)
    assert ok(done) == "137\n"
    assert f"1 process was killed at the memory limit of 64M ({flags[1]}:1)" in done.stderr
    assert root_box.sh("true", *flags).stderr == ""


@pytest.mark.parametrize("further", [False, True])
def test_nor_does_it_end_when_each_child_is_smaller_than_init(root_box, further):
    flags = root_box.profile("limits: {memory: 32M}")
    # One after another, each grows past the shell that starts them, and then closes its output.
    child = "(x=$(head -c 3000000 /dev/zero | tr -c a a); exec >&- 2>&-; sleep 600; :) & echo $!"
    line = f"all=$(for n in $(seq 16); do echo $( {child}); done)"
    words = ("-c", f"{line}; for n in $all; do kill -0 $n || killed=yes; done; echo $killed")
    if further:
        root_box.detach(*flags)
    done = root_box.stockade("exec", "work", *words) if further else root_box.run(*flags, *words)
    assert ok(done) == "yes\n"


def test_cpus(root_box):
    run = root_box.spawn(
        "echo ready; read x; while :; do :; done", *root_box.profile("limits: {cpus: .05}")
    )
    [shell] = (pid for pid, (_, name) in system.descendants(run.pid).items() if name == "sh")
    counters = Path(cgroup.locate(shell, "cpu")[0], "cpu.stat")
    run.stdin.close()
    system.until(lambda: re.search(r"nr_throttled [1-9]\d", counters.read_text()))
    run.terminate()
    run.wait()
    refused(root_box.run(*root_box.profile("limits: {cpus: 0}"), "true"), "such as 2 or 0.5")


def test_a_delegated_cgroup_serves_an_ordinary_user(user_box):
    folder, version = cgroup.locate("self", "pids")
    beside = Path(folder, "cgroup.type").exists()  # version 2, and not its top group
    delegated = Path(os.path.dirname(folder) if beside else folder, f"test-{os.getpid()}")
    (delegated / "shell").mkdir(parents=True)
    try:
        if version == 2:
            for group in (delegated.parent, delegated):
                (group / "cgroup.subtree_control").write_text("+pids")
        for path in (delegated, delegated / "cgroup.procs", delegated / "shell"):
            os.chown(path, user_box.uid, user_box.uid)
        words = (*user_box.profile("limits: {processes: 1}"), "-c", "(echo forked); echo ran")
        done = user_box.under_mounts(f"echo $$ > {delegated}/shell/cgroup.procs", "run", *words)
        assert (done.stdout, "fork" in done.stderr) == ("", True)
    finally:
        (delegated / "shell").rmdir()
        delegated.rmdir()


def test_without_a_cgroup_the_limit_is_a_refusal(box):
    setup = "mount -t tmpfs x /sys/fs/cgroup; mount -t tmpfs x /run"
    flags = box.profile("limits: {memory: 1G}")
    refused(box.under_mounts(setup, "run", *flags, "touch", "marker"), "needs a cgroup", flags[1])
    assert not (box.project / "marker").exists()


@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp", "/run", "/dev/shm", "~"])
def test_tmp(box, folder):
    script = f"for n in 1 3; do head -c ${{n}}M /dev/zero > {folder}/f && echo $n; done"
    script += "; touch /dev/f && echo dev"
    done = box.sh(script, *box.profile("{home: temporary, limits: {tmp: 2M}}"))
    if "--size" in system.run("bwrap", "--help"):
        assert done.stdout == "1\n"
    else:
        refused(done, "bubblewrap 0.7")
