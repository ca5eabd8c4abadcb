import os
import signal
import subprocess
import time

import pytest

from support import system, tiers
from support.box import STOCKADE, ok, refused


def test_arguments_pass_unchanged(box):
    words = [b"", b"a b", b"--help", b"-c", b"--", b"$HOME;`x`", b"\xff\n", b"*", b"x" * 100_000]
    done = box.run("printf", "%s\\0", *words, text=False)
    assert done.stdout.split(b"\0")[:-1] == words


def test_streams_pass_unchanged(box):
    data = os.urandom(2_000_000)
    done = box.sh("cat; printf 'a\\r\\nb' >&2", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr) == (0, True, b"a\r\nb")


def test_no_other_descriptor_passes(box):
    with open(box.write(box.outside / "file")) as file:
        done = box.sh("ls /proc/$$/fd; ls -l /proc/1/fd >&2", pass_fds=[file.fileno()])
    assert done.stdout.split() == ["0", "1", "2"]
    assert "/srv" not in done.stderr


def test_closed_streams_do_not_become_the_launchers_files(box):
    ok(box.host("sh", "-c", f"{STOCKADE} run -c 'readlink /proc/$$/fd/0 > seen' <&- >&- 2>&-"))
    assert (box.project / "seen").read_text() == "/dev/null\n"


def test_a_folder_is_no_stream(box):
    """From a folder's descriptor, `..` would lead to the whole host."""
    box.host("sh", "-c", f"{STOCKADE} run touch marker < {box.outside}")
    assert not (box.project / "marker").exists()


def test_a_redirected_file_is_read_only_and_keeps_its_position(box):
    notes = box.write(box.outside / "notes", "one\ntwo\nthree\n")
    inside = "read x; echo $x; echo changed > /dev/stdin; chmod 600 /dev/stdin"
    done = box.host("sh", "-c", f"{{ read x; {STOCKADE} run -c '{inside}'; cat; }} < {notes}")
    assert done.stdout == "two\nthree\n"
    assert (notes.read_text(), notes.stat().st_mode & 0o777) == ("one\ntwo\nthree\n", 0o644)


def test_a_closed_output_is_seen_at_once(box):
    launcher = box.spawn("echo ready; exec >&-; read line")
    assert launcher.stdout.read() == ""
    assert launcher.poll() is None


def test_signal_dispositions_and_limits_are_the_callers(box):
    report = "env --list-signal-handling true 2>&1; ulimit -Sn; ulimit -Ss; umask"
    line = "trap '' HUP; ulimit -Sn 500; ulimit -Ss 9000; umask 027; exec {} sh -c \"$0\""
    inside, outside = (
        ok(box.host("sh", "-c", line.format(p), report)) for p in (f"{STOCKADE} run", "")
    )
    assert inside == outside and "HUP" in inside


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 7", 7), ("exit 125", 125), ("kill -TERM $$", 143), ("kill -9 $$", 137)],
)
def test_the_status_is_the_commands(box, script, status):
    done = box.sh(script)
    assert (done.returncode, done.stderr) == (status, "")


def test_commands_that_cannot_start(box):
    box.write("plain", "echo without a shebang\n")
    for command, status in (("absent", 127), ("./absent", 127), ("", 127), ("./plain", 126)):
        done = box.run(command)
        assert (done.returncode, done.stderr.startswith(f"stockade: {command}:")) == (status, True)
    (box.project / "plain").chmod(0o755)
    assert ok(box.run("./plain")) == "without a shebang\n"


@pytest.mark.parametrize("words", [(), ("--no-such", "true"), ("-c", "a", "b")])
def test_a_usage_error_has_stockades_status(user_box, words):
    refused(user_box.run(*words), "--help")


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2"])
def test_a_signal_reaches_its_handler(box, name):
    # Unlike `wait`, `read` would miss a signal that comes just before it blocks.
    handler = f"trap 'sleep 0.2; echo handled; exit 0' {name}"
    launcher = box.spawn(f"{handler}; sleep 600 & echo ready; wait")
    launcher.send_signal(signal.Signals[f"SIG{name}"])
    assert (launcher.wait(20), launcher.stdout.read()) == (0, "handled\n")


def test_an_unhandled_signal_gives_its_status(box):
    launcher = box.spawn("echo ready; exec sleep 600")
    launcher.terminate()
    assert launcher.wait(20) == 143


@pytest.mark.parametrize("handler", ["touch asked; exit 0", ""], ids=["polite", "stubborn"])
def test_the_time_limit(user_box, handler):
    done = user_box.sh(f"trap '{handler}' TERM; sleep 600 & wait", "--timeout", "3s")
    assert (done.returncode, "time limit" in done.stderr) == (124, True)
    assert (user_box.project / "asked").exists() == bool(handler)
    ok(user_box.run("--timeout", "1h", "true"))


def test_the_time_limit_holds_while_the_launcher_is_stopped(user_box):
    launcher = user_box.spawn("echo ready; exec sleep 600", "--timeout", "3s")
    launcher.send_signal(signal.SIGSTOP)
    tree = system.descendants(launcher.pid)
    user_box.wait_until_gone(pid for pid, (_, name) in tree.items() if name == "stockade-init")
    launcher.send_signal(signal.SIGCONT)
    assert launcher.wait(20) == 124


def test_a_command_that_ends_in_time_keeps_its_status_though_the_launcher_is_stopped(user_box):
    limit = 3 * system.PATIENCE
    launcher = user_box.spawn("echo ready; read x; exit 7", "--timeout", f"{limit}s")
    launcher.send_signal(signal.SIGSTOP)
    print(file=launcher.stdin, flush=True)
    time.sleep(limit)
    launcher.send_signal(signal.SIGCONT)
    assert launcher.wait(20) == 7


@pytest.mark.parametrize("killed", [False, True])
def test_no_process_is_left(box, killed):
    launcher = box.spawn("(trap '' TERM HUP; setsid sleep 600 &); echo ready; read line")
    tree = system.descendants(launcher.pid)
    assert len(tree) >= 7
    if killed:
        launcher.kill()
        box.wait_until_gone(tree)
    else:
        launcher.communicate("\n")
        assert not tree.keys() & system.processes().keys()


def test_the_hosts_processes_are_out_of_sight(box):
    victim = box.start("sleep", "600", stdout=subprocess.DEVNULL)
    done = box.sh(f"kill {victim.pid}; cat /proc/[0-9]*/comm")
    # The watcher counts the sandbox's processes with a fork that visits it.
    own = {"stockade-init", "stockade-watch", *["stockade-exec"] * tiers.differs("`/proc`")}
    others = set(done.stdout.split()) - {*own, "sh", "cat"}
    assert not others or (tiers.differs("`/proc`", "vm") and "sleep" not in others)
    assert victim.poll() is None
