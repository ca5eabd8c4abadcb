"""`stockade exec` and `stop`, into detached and ordinary runs."""

import json
import os
import signal
import subprocess

import pytest

from support import system, tiers
from support.box import CANARY, STOCKADE, ok, refused
from support.console import Console
from support.network import Web
from support.rules import profile

REAL = "ghp_MadeUp0123456789abcdefghijklmnopqrst"
# What a process has by inheritance.
SELF = """
    grep -E '^(Uid|Gid|Cap|NoNewPrivs|Seccomp|SigBlk|Umask)' /proc/self/status
    readlink /proc/self/ns/*; cat /proc/self/limits /proc/self/cgroup /proc/self/mountinfo
    env | sort; ls /proc/$$/fd
"""


def inside(box, line, **options):
    return box.stockade("exec", "work", "-c", line, **options)


def start_inside(box, line, **options):
    process = box.start(STOCKADE, "exec", "work", "-c", line, **options)
    assert process.stdout.readline() == "ready\n", process.communicate()
    return process


def test_it_gets_exactly_the_runs_boundary(box, serve, network, each_mode):
    own, other = serve(Web, tls=True), serve(Web, "other.test")
    credentials = [{"name": "TOKEN", "hosts": [own.target]}]
    flags = profile(box, network, allow=[own.target], credentials=credentials)
    box.write(".env"), box.write(box.outside / "secret"), box.write("folder/file")
    box.script(
        "self", SELF.replace("ns/*", "ns/[!u]*") if tiers.differs("`/proc`", "gvisor") else SELF
    )
    line = "./self > /tmp/first; echo ready; read x"
    run = box.spawn(line, "--name", "work", *flags, *each_mode, env={"TOKEN": REAL})
    done = inside(box, "./self | diff /tmp/first -", env={"TOKEN": "other", "MORE": CANARY})
    assert ok(done) == ""
    line = f"""
        cat .env {box.outside}/secret; curl -sf {other.url}
        python3 -c 'import os; os.rename("folder", "moved")'; cat moved/file > /tmp/moved
        curl -sf -H "Authorization: $TOKEN" {own.url}; echo $TOKEN; test -s /tmp/moved
    """
    said = ok(inside(box, line))
    assert "hello" in said and CANARY not in said and REAL not in said
    assert (own.seen[0][2]["Authorization"], other.connections) == (REAL, 0)
    assert [(e["action"], e["subject"]) for e in box.events("exec")] == [("run", "/bin/sh")] * 2
    assert [e["status"] for e in box.events("exit")] == [0, 0]
    assert "refused 1 connection" in run.communicate("\n")[1]
    refused(inside(box, "true"), "has ended")


@tiers.skip("`limits.memory`")
def test_it_counts_against_the_runs_limits(root_box):
    root_box.detach(*root_box.profile("limits: {memory: 100M}"))
    grow = "python3 -c 'print(len(b\"x\" * {}_000_000))'"
    assert ok(inside(root_box, grow.format(10))) == "10000000\n"
    assert inside(root_box, grow.format(200)).returncode == 137
    ok(inside(root_box, "true"))


def test_streams_and_statuses_are_as_for_run(box):
    box.detach()
    box.write("plain"), box.write("script", "echo no-interpreter", 0o755), box.mkdir("sub")
    data = os.urandom(3_000_000)
    done = inside(box, "cat; printf 'a\\r\\nb' >&2; exit 7", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr) == (7, True, b"a\r\nb")
    for words in (["absent"], ["./plain"], ["./script"], ["--", "echo", "-c", "a b", "\udcff"]):
        bare, done = (
            box.stockade(*v, *words, errors="replace") for v in (["run"], ["exec", "work"])
        )
        assert (done.returncode, done.stdout) == (bare.returncode, bare.stdout)
        assert done.stderr.split("\n")[0] == bare.stderr.split("\n")[0]
    assert inside(box, "kill -9 $$").returncode == 137
    assert ok(inside(box, "pwd", cwd=box.project / "sub")) == f"{box.project}/sub\n"
    assert ok(inside(box, "pwd", cwd="/")) == f"{box.project}\n"
    box.write("lines", "1\n2\n3\n")
    run = f"{STOCKADE} exec work -c"
    line = f"""
        {{ {run} 'read x; echo inside $x'; cat; }} < lines
        cat lines | {{ {run} true; {run} 'read x; echo inside $x'; cat; }}
        {run} 'for n in 1 2 3; do echo $n; echo $n >&2; done' 2>&1 | tr -d '\\n'
        {run} yes | head -1
    """
    assert ok(box.host("sh", "-c", line)) == "inside 1\n2\n3\n" * 2 + "112233y\n"
    line = f"{{ read x; {run} 'read x; echo 123456 > /proc/self/fd/0' >/dev/null; cat; }} < long"
    box.write("long", "a line that is long enough\n2\n3\n")
    assert ok(box.host("sh", "-c", line)) == "2\n3\n"  # never back before where it began
    refused(box.stockade("exec", "work"), "either a command or -c")
    refused(box.stockade("exec", "other", "true"), "names no live run")


def test_the_sandbox_gains_no_descriptor_of_the_hosts(box):
    box.detach()
    log, notes = box.write(box.outside / "log"), box.write(box.outside / "notes", "notes\n")
    line = """
        cat; echo spoiled > /proc/self/fd/0; timeout 0.2 cat /proc/self/fd/1 > /tmp/read
        for fd in /proc/[0-9]*/fd/*; do readlink $fd; done > links; cat /tmp/read >> links
        find /proc/[0-9]*/fd -lname 'socket:*' -printf '%l\\n' | tr -dc '0-9\\n' > sockets
        cp /proc/net/unix own
    """
    with open(notes) as stdin, open(log, "a") as stdout:
        os.set_inheritable(stdin.fileno(), True)
        ok(inside(box, line, stdin=stdin, stdout=stdout, close_fds=False))
    assert (log.read_text(), notes.read_text()) == (f"{CANARY}notes\n", "notes\n")
    links = (box.project / "links").read_text()
    assert "pipe:" in links and "/srv" not in links.replace(str(box.project), "")
    assert CANARY not in links
    sockets, own = ((box.project / name).read_text().split() for name in ("sockets", "own"))
    # The host's would list the host's network links. None can reach a guest, which uses TCP.
    assert sockets and (set(sockets) <= set(own) or tiers.differs("`/proc`"))


def test_no_sandbox_reaches_anothers_sockets(user_box):
    box = user_box
    run = box.detach()
    source = f"""if True:
        import socket
        for name, kind in (("launcher", socket.SOCK_STREAM), ("terminal", socket.SOCK_SEQPACKET)):
            print(socket.socket(socket.AF_UNIX, kind).connect_ex("{box.state}/runs/{run}/" + name))
    """
    assert ok(box.host("python3", "-c", source)).split() == ["0", "0"]
    assert "0" not in ok(box.python(source, "--read", box.home)).split()
    assert "0" not in ok(box.stockade("exec", "work", "python3", "-c", source)).split()


def test_signals_and_the_death_of_exec(box):
    box.detach()
    command = start_inside(box, "trap 'echo term; exit 3' TERM; sleep 600 & echo ready; wait")
    command.terminate()
    assert (command.communicate()[0], command.returncode) == ("term\n", 3)
    command = start_inside(box, "(setsid sleep 601 &); echo ready; sleep 601")
    command.kill()
    system.until(lambda: inside(box, "pgrep -fx 'sleep 601'").returncode)
    ok(inside(box, "pgrep -fx 'sleep 600'"))  # what an ended command leaves behind stays


def test_nothing_inside_can_break_it_for_good(user_box):
    box = user_box
    box.detach()
    assert ok(inside(box, "pkill -9 -f pytho[n]; kill -TERM -1; kill -9 1; echo on")) == "on\n"
    assert inside(box, "kill -9 -1; sleep 602").returncode == 137
    assert inside(box, "pgrep -fx 'sleep 602'").returncode == 1


def test_it_has_a_terminal_and_jobs_of_its_own(box):
    first = Console(box, STOCKADE, "run", "--name", "work", "-c", "tty; read x")
    first.expect("/dev/pts/0" if tiers.differs("The terminal") else "/dev/console")
    shell = Console(box, "bash", "--norc", "-i", PS1="host$ ", TERM="xterm")
    shell.expect(r"host\$ ")
    modes = shell.modes()
    shell.type(f"{STOCKADE} exec work bash --norc\n")
    shell.expect(r"bash-\S+ ")
    shell.resize(31, 97)
    shell.type("until stty size | grep -q 97; do sleep 0.05; done; tty; echo $TERM; stty size\n")
    shell.expect(rf"/dev/pts/{tiers.differs('The terminal'):d}\s+xterm\s+31 97")
    shell.type("sh -c 'echo $((6*7)); read x'\n"), shell.expect("42")
    shell.type("\x1a"), shell.expect("Stopped")
    shell.type("kill -9 %1; exit 5; exit 5\n"), shell.expect(r"host\$ ")
    shell.type(f"echo $?.; {STOCKADE} exec work -c 'echo $((6*7)); read x; echo got $x; cat'\n")
    shell.expect(r"5\.\s+42")
    shell.type("\x1a"), shell.expect(r"(?s)Stopped.*host\$ ")
    assert shell.modes() == modes
    shell.type("fg\n"), shell.expect("cat'")
    system.until(lambda: shell.modes()[3] != modes[3] and not shell.modes()[3] & 1)  # ISIG
    shell.type("it\n"), shell.expect("got it")
    shell.type("twice\n"), shell.expect(r"twice\s+twice")
    shell.type("\x03"), shell.expect(r"host\$ ")
    shell.type("echo $?.\n"), shell.expect(r"130\.")
    first.type("\n")
    assert first.process.wait(20) == 0


@pytest.mark.parametrize("suspended", [False, True])
def test_stop_ends_a_run_as_its_time_limit_would(user_box, suspended):
    box = user_box
    run = box.spawn("trap 'touch asked; exit' TERM; echo ready; sleep 600 & wait", "--name", "work")
    further = start_inside(box, "echo ready; sleep 600")
    if suspended:
        run.send_signal(signal.SIGSTOP)
    assert "Stopped run" in ok(box.stockade("stop"))
    assert (box.project / "asked").exists()
    assert ("stockade stop" in run.communicate()[1], run.returncode) == (True, 124)
    assert ("ended" in further.communicate()[1], further.returncode) == (True, 125)
    refused(box.stockade("stop"), "no live run")


def test_stop_asks_the_commands_of_an_idle_sandbox_and_then_kills(user_box):
    box = user_box
    box.detach()
    polite = start_inside(box, "trap 'exit 9' TERM; echo ready; sleep 600 & wait")
    start_inside(box, "trap '' TERM; echo ready; sleep 600")
    box.detach(name="other")
    refused(box.stockade("stop"), "2 runs are live", "stockade stop work")
    ok(box.stockade("stop", "work"))
    assert polite.wait(20) == 9
    listed = {run["name"]: run for run in json.loads(ok(box.stockade("runs", "--json")))}
    assert [(listed[n]["live"], listed[n]["status"]) for n in ("work", "other")] == [
        (False, 124),
        (True, None),
    ]


def test_a_name_works_wherever_an_id_does(user_box):
    box = user_box
    ok(box.sh("echo 1 > first", "--review", "--name", "work"))
    live = box.spawn("echo 2 > second; echo ready; read x", "--review", "--name", "work")
    refused(box.run("--name", "work", "true"), "already named work")
    live.communicate("\n")
    ok(box.run("true"))
    resumed = box.spawn("echo 3 > third; echo ready; read x", "--resume", "work")
    refused(box.run("--name", "work", "true"), "already named work")
    resumed.communicate("\n")
    assert "/bin/sh" in ok(box.stockade("log", "work"))
    box.write("work")
    refused(box.stockade("diff", "work"), "both a file here and the name of a run")
    (box.project / "work").unlink()
    ok(box.stockade("apply", "work"))
    assert sorted(os.listdir(box.project)) == ["second", "third"]
    for name in ("", "a b", "../x", "-x", "latest", "x" * 65, "a\x1b[2J"):
        refused(box.run("--name", name, "true"), "cannot be a run's name")
    ok(box.run("--name", "prüfung_2.b", "true"))


def test_a_command_that_cannot_be_logged_does_not_start(user_box):
    box = user_box
    reader = box.start("cat", stdin=subprocess.PIPE)
    run = box.start(
        STOCKADE,
        "run",
        "--name",
        "work",
        "--audit",
        "/dev/stderr",
        "sleep",
        "600",
        stderr=reader.stdin,
    )
    assert '"start"' in reader.stdout.readline()
    ok(inside(box, "touch first"))
    assert '"exec"' in reader.stdout.readline()
    reader.kill(), reader.wait()
    refused(inside(box, "touch second"), "audit log cannot be written")
    assert os.listdir(box.project) == ["first"]
    run.kill()
