"""`run --detach` and `attach`."""

import json
import os
import signal

from support import system
from support.box import STOCKADE, ok, refused
from support.console import Console
from support.network import Web

DETACH = "\x1dd"
UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"
# It draws only when its size changes, and gives up unless the terminal says where the cursor is.
SCREEN = """if True:
    import os, signal, tty
    tty.setraw(0)
    os.write(1, b"\\x1b[?1049h\\x1b[?25l\\x1b]52;c;eA==\\a\\x1b[6n")
    assert os.read(0, 16).endswith(b"R")
    draw = lambda *_: os.write(1, b"\\x1b[2Jdrawn %d %d." % tuple(os.get_terminal_size()))
    signal.signal(signal.SIGWINCH, draw)
    open("started", "w")
    while (key := os.read(0, 16)) != b"q":
        os.write(1, b"key %s." % key.hex().encode())
    exit(3)
"""


def listed(box):
    return json.loads(ok(box.stockade("runs", "--json")))[0]


def test_it_outlives_its_terminal_and_the_summary_and_status_arrive(box, serve):
    other = serve(Web)
    line = f"echo early; {UNTIL_GO}; curl -s {other.url}; touch .envrc; exit 7"
    report = box.outside / "report"
    words = ("run", "--detach", "--name", "work", "--report", report, "-c", line)
    console = Console(box, "sh", "-c", '"$@"; sleep 600', "sh", STOCKADE, *words)
    run = console.expect(r"\d{8}-\d{6}-\w{6}")[0]
    os.close(console.master)
    assert console.process.wait(20) == -signal.SIGHUP
    assert (listed(box)["live"], listed(box)["detached"]) == (True, True)
    assert "live, detached" in ok(box.stockade("runs"))
    following = box.start(STOCKADE, "attach")
    assert following.stdout.readline() == "early\n"
    box.write("go")
    rest, later = following.communicate()[0], box.stockade("attach", run)
    assert (following.returncode, later.returncode, later.stdout) == (7, 7, f"early\n{rest}")
    assert "refused 1 connection" in rest and "quarantined 1" in rest
    assert json.loads(report.read_text()) == {"run": run, "status": 7, "refused": 1, "held": True}


def test_attach_gives_a_usable_screen_and_detaches_again(box):
    box.stretch("stockade.run.holder._REDRAW_SECONDS", 12)  # for the program to see both sizes
    box.detach("python3", "-c", SCREEN)
    system.until((box.project / "started").exists)
    first = Console(box, "sh", "-c", f"read x; {STOCKADE} attach; echo left $?; sleep 600")
    modes = first.modes()
    first.resize(40, 120), first.type("\n")
    replayed = first.expect(r"(?s).*drawn 120 40\.")[0]
    assert "\x1b[?1049h" in replayed and "[6n" not in replayed and "]52" not in replayed
    first.type("a"), first.expect(r"key 61\.")
    first.type("\x03"), first.expect(r"key 03\.")
    first.type("\x1d\x1d"), first.expect(r"key 1d\.")
    first.type(DETACH)
    left = first.expect("(?s).*left 0")[0]
    assert "\x1b[?1049l" in left and "\x1b[?25h" in left and first.modes() == modes
    second = Console(box, "sh", "-c", f"read x; {STOCKADE} attach; echo left $?; sleep 600")
    second.resize(40, 120), second.type("\n")
    second.expect(r"(?s)drawn 119 40\..*drawn 120 40\.")
    second.resize(20, 70), second.expect(r"drawn 70 20\.")
    third = Console(box, STOCKADE, "attach", "work")
    second.expect("(?s)another terminal has taken over.*left 0")
    third.expect(r"drawn 80 24\."), third.type("q")
    assert third.process.wait(20) == 3


def test_output_that_nobody_reads_never_blocks_and_its_end_is_kept(user_box):
    box = user_box
    run = box.detach("-c", "echo waits; read x; seq 1000000; touch printed; read x")
    stalled = Console(box, STOCKADE, "attach")
    stalled.expect("waits"), stalled.type("\n")
    system.until((box.project / "printed").exists, 60)
    assert 1 << 20 <= (box.state / "runs" / run / "output").stat().st_size <= 2 << 20
    stalled.expect("1000000\r\n", 60), stalled.type("\n")
    assert stalled.process.wait(20) == 0
    numbers = list(map(int, ok(box.stockade("attach")).split()))
    assert numbers == list(range(numbers[0], 1000001)) and len(numbers) > 100_000


def test_a_refusal_and_warnings_reach_whoever_started_it(user_box):
    box = user_box
    refused(box.run("--detach", "--read", box.state, "true"), "state")
    box.stub("socat", "exit 1")
    refused(box.run("--detach", "true"), "socat")
    box.env["PATH"] = "/usr/bin:/bin"
    done = box.run("--detach", "--publish", "0:3000", "--timeout", "1s", "sleep", "600")
    assert ok(done).strip() == listed(box)["id"] and "published as localhost" in done.stderr
    done = box.stockade("attach")
    assert (done.returncode, "time limit" in done.stdout) == (124, True)
    ok(box.run("--name", "plain", "true"))
    refused(box.stockade("attach", "plain"), "not started with --detach")


def test_input_from_a_file_or_a_pipe_is_passed_on(user_box):
    box = user_box
    box.write("prompt", "from a file\n")
    piped = "(echo piped; touch sent) | (until [ -e sent ]; do sleep 0.01; done; {})"
    for line, said in (("{} < prompt", "from a file\n"), (piped, "piped\n")):
        run = ok(box.host("sh", "-c", line.format(f"{STOCKADE} run --detach cat"))).strip()
        assert ok(box.stockade("attach", run)) == said


def test_a_question_waits_in_runs_and_does_not_pause_it(user_box, serve):
    box, server = user_box, serve(Web)
    line = f"curl -sf {server.url} > got & {UNTIL_GO}; touch on; wait"
    box.detach(*box.profile("network: {unlisted: ask}"), "-c", line)
    system.until(lambda: listed(box)["waiting"])
    assert "1 to approve" in ok(box.stockade("runs"))
    box.write("go"), system.until((box.project / "on").exists)
    ok(box.stockade("approve", "--run", "work", server.target))
    ok(box.stockade("attach"))
    assert (box.project / "got").read_text() == "hello\n"


def test_stop_prints_the_summary_of_a_detached_review(user_box):
    box = user_box
    box.detach("--review")
    ok(box.stockade("exec", "work", "touch", "new"))
    done = box.stockade("stop", "work")
    assert "Stopped" in ok(done) and "holds 1 change" in done.stderr
    assert box.stockade("attach").returncode == 124
    ok(box.stockade("apply", "work"))
    assert (box.project / "new").exists()


def test_the_run_ends_with_its_holder(box):
    box.detach("-c", "echo kept; sleep 600")
    following = box.start(STOCKADE, "attach")
    assert following.stdout.readline() == "kept\n"
    tree = system.descendants(pid := box.holders()[0])
    os.kill(pid, signal.SIGKILL)
    box.wait_until_gone(tree)
    assert ("was killed" in following.communicate()[1], following.returncode) == (True, 125)
    assert box.stockade("attach").stdout == "kept\n"
