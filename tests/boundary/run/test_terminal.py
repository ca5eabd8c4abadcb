"""An interactive shell on a pty, used as a person would."""

import os
import re
import termios

import pytest

from support import helpers, system, tiers
from support.box import STOCKADE
from support.console import Console

PROMPT = r"prompt> "


@pytest.fixture
def shell(box):
    # dash neither edits lines nor repairs the modes that a job leaves behind.
    box.env["PATH"] += f":{os.path.dirname(STOCKADE)}"
    console = Console(box, "dash", "-i", PS1=PROMPT)
    console.expect(PROMPT)
    console.cooked = console.modes()
    return console


def start(box, shell, body, suffix=""):
    box.write("job.py", f"import os, signal, sys, time, tty\n{body}")
    shell.type(f"stockade run python3 job.py {suffix}\n")


def status(shell):
    shell.expect(PROMPT)
    assert shell.modes() == shell.cooked
    shell.type("echo status=$?\n")
    return int(shell.expect(r"status=(\d+)\s+" + PROMPT)[1])


@tiers.skip("The terminal", "gvisor")
def test_the_terminal_is_private_and_whole(box, shell):
    body = """
devices = {os.fstat(n).st_rdev for n in range(3)}
print("facts", len(devices), devices.pop(), os.ttyname(0))
print("typed", open("/dev/tty").readline().upper())
"""
    start(box, shell, body)
    if tiers.differs("The terminal"):
        shell.expect(r"facts 1 \d+ /dev/pts/0\r\n")
    else:
        device = int(shell.expect(r"facts 1 (\d+) /dev/console\r\n")[1])
        assert device != os.fstat(shell.slave).st_rdev
    shell.type("hellp\x7fo\n")
    shell.expect("typed HELLO")
    assert status(shell) == 0


def test_resizing(box, shell):
    body = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("size", *os.get_terminal_size())
signal.sigwait([signal.SIGWINCH])
print("size", *os.get_terminal_size())
"""
    start(box, shell, body)
    shell.expect("size 80 24")
    shell.resize(50, 132)
    shell.expect("size 132 50")


@pytest.mark.parametrize("suffix", ["", "< /dev/null"])
def test_ctrl_c_reaches_the_command_and_not_the_sandbox(box, shell, suffix):
    body = """
try:
    print("waiting"); time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.2); print("survived"); sys.exit(3)
"""
    start(box, shell, body, suffix)
    shell.expect("waiting")
    shell.type("\x03")
    shell.expect("survived")
    assert status(shell) == 3


@pytest.mark.parametrize("suffix", ["", "< /dev/null"])
def test_ctrl_z_and_fg(box, shell, suffix):
    start(box, shell, 'print("waiting")\nwhile not os.path.exists("go"): time.sleep(0.01)', suffix)
    shell.expect("waiting")
    shell.type("\x1a")
    shell.expect("Stopped")
    assert status(shell) == 148
    box.write("go")
    shell.type("fg\n")
    assert status(shell) == 0


def test_a_command_that_stops_itself_gets_its_modes_back(box, shell):
    body = (
        'tty.setraw(0)\nos.kill(os.getpid(), signal.SIGSTOP)\nprint("back")\nprint(os.read(0, 1))'
    )
    start(box, shell, body)
    shell.expect("Stopped")
    assert status(shell) == 148
    shell.type("fg\n")
    shell.expect("back")
    shell.type("\x03")
    shell.expect(r"b'\\x03'")
    assert status(shell) == 0


def test_ctrl_c_ends_the_calling_script_too(box, shell):
    shell.type("""bash -c 'stockade run -c "echo wait""ing; exec sleep 60"; exit 0'\n""")
    shell.expect("waiting")
    shell.type("\x03")
    assert status(shell) == 130


def test_modes_are_restored_after_a_crash(box, shell):
    start(box, shell, "tty.setraw(0)\nprint('x' * 300000, 'end')\nos.kill(os.getpid(), 9)")
    shell.expect("end")
    assert status(shell) == 137


def test_in_a_pipeline_the_keys_are_the_pagers(box, shell):
    pager = "| (read first; echo got-$first; read key < /dev/tty; echo key-$key; touch go)"
    body = 'print(os.isatty(1), flush=True)\nwhile not os.path.exists("go"): time.sleep(0.01)'
    start(box, shell, body, pager)
    shell.expect("got-False")
    assert shell.modes()[3] & termios.ICANON
    shell.type("q\n")
    shell.expect("key-q")
    assert status(shell) == 0


@tiers.skip("The terminal", "gvisor")
def test_in_a_pipeline_the_command_can_still_ask(box, shell):
    start(box, shell, "print(input().upper())", "| cat")
    system.until(lambda: shell.modes() != shell.cooked)
    shell.type("answer\n")
    shell.expect("ANSWER")
    assert status(shell) == 0


def test_a_background_job_runs_and_leaves_the_terminal_alone(box, shell):
    start(box, shell, 'print("from", "behind")\nprint(input().upper())', "&")
    shell.expect("from behind\r\n")
    assert shell.modes() == shell.cooked
    shell.type("fg\n")
    system.until(lambda: shell.modes() != shell.cooked)
    shell.type("answer\n")
    shell.expect("ANSWER")


def test_a_shell_inside_has_job_control(box, shell):
    shell.type("stockade run --env 'PS1=inner> ' dash -i\n")
    shell.expect(r"\ninner> ")
    shell.type("sh -c 'echo wait''ing; read x'\n")
    shell.expect("waiting")
    shell.type("\x1a")
    shell.expect(r"Stopped[^>]*inner> ")
    shell.type("exec sh -c 'exit 4'\n")
    assert status(shell) == 4


def test_closing_the_terminal_ends_the_run(box):
    console = Console(box, STOCKADE, "run", "-c", "echo waiting; sleep 600")
    console.expect("waiting")
    os.close(console.master)
    assert console.process.wait(20) == 129


FULL_SCREEN = r"""
tty.setraw(0)
os.write(1, b"\x1b[?1049h\x1b[?1000;1006h\x1b[>1u\x1b[?2004h\x1b[31m\x1b[?2")
time.sleep(0.1)
os.write(1, b"5lready\x1b]0;half a title")
"""
UNDONE = ("[?1049l", "[?1000l", "[?1006l", "[<1u", "[?2004l", "[?25h", "[m", "\\")


@pytest.mark.parametrize("ending", ["exit", "time limit", "gateway", "launcher"])
def test_a_full_screen_program_leaves_a_usable_terminal(box, shell, ending):
    box.write("job.py", f"import os, time, tty\n{FULL_SCREEN}\nos.read(0, 1)")
    shell.type(f"stockade run {'--timeout 3s' * (ending == 'time limit')} python3 job.py\n")
    shell.expect("half a title")
    [launcher] = (
        pid
        for pid, (up, _) in system.descendants(shell.process.pid).items()
        if up == shell.process.pid
    )
    if ending == "exit":
        shell.type("q")
    elif ending != "time limit":
        os.kill(launcher if ending == "launcher" else helpers.named(launcher, ending)[0], 9)
    message = {"time limit": "stockade: the time", "gateway": "stockade: the gateway"}
    undone = "".join(rf"(?=.*\x1b{re.escape(code)}.*{message.get(ending, '')})" for code in UNDONE)
    shell.expect(f"(?s){undone}", seconds=15)
    system.until(lambda: shell.modes() == shell.cooked)


def test_a_tidy_program_gets_nothing_added(box, shell):
    start(
        box,
        shell,
        r'os.write(1, b"start\x1b[?1049h\x1b[?25l\x1b[1mx\x1b[0m\x1b[?25h\x1b[?1049lend")',
    )
    assert shell.expect(f"(?s)end(.*){PROMPT}")[1] == ""
