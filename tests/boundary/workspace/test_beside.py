"""The user works on the host while a sandbox runs."""

import json
import os
import re
import signal
import time

import pytest

from support import helpers, system
from support.box import CANARY, STOCKADE, ok
from support.console import Console
from support.network import Web

# Like an idle agent, it wakes all the time. It runs each line of its input without a new process.
AGENT = """\
    import mmap, os, select, signal, subprocess, sys, time
    def attempt(action):
        try:
            return action()
        except OSError as error:
            return error.strerror
    def write(path, text="planted", mode="w"):
        with open(path, mode) as file:
            file.write(text)
    def mapped(path):
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:7] = b"planted"
    def wait_for(path):
        while not (os.path.exists(path) and os.path.getsize(path)):
            time.sleep(0.001)
    print("ready", flush=True)
    while True:
        if select.select([0], [], [], 0.005)[0]:
            if not (line := sys.stdin.readline().strip()):
                break
            print("=", repr(attempt(lambda: eval(line))), flush=True)
"""
BUSY = "echo ready; until [ -e stop ]; do echo x > ~/busy; rm ~/busy; sleep 0.02; done"


def agent(box, *flags):
    run = box.spawn(f"exec python3 {box.write('agent.py', AGENT)}", *flags)
    helpers.settle(run.pid)
    return run


def do(run, expression):
    print(expression, file=run.stdin, flush=True)
    return run.stdout.readline().removeprefix("= ").strip()


def covers(box):
    return {e["path"].removeprefix(f"{box.project}/"): e["access"] for e in box.events("cover")}


def watcher_of(launcher):
    found = system.descendants(launcher.pid)
    return next(pid for pid in found if found[pid] == (launcher.pid, "stockade-watch"))


def mounted(run):
    return set(do(run, "open('/proc/self/mountinfo').read()").split())


def make(box, name, text=CANARY):
    """Unlike `box.write`, it does not mind if the file is gone at once."""
    ok(box.host("tee", name, input=text))
    return box.project / name


def in_a_ref(box, files):
    """They are committed elsewhere, and fetched."""
    source = box.repository(files, cwd=box.outside / "team")
    box.git("fetch", source, "main:refs/remotes/team/main")


def lingering_git(box, run, *words, then=":"):
    """It ends only when the watcher has had a look, even on a crowded machine."""
    hooks = box.outside / "hooks"
    for name in ("post-checkout", "post-merge"):
        wait = f"touch {hooks}/in; while [ -e {hooks}/in ]; do sleep 0.1; done"
        box.script(hooks / name, f"{then}; {wait}")
    git = box.start("git", "-c", f"core.hooksPath={hooks}", *words)
    system.until((hooks / "in").exists)
    helpers.settle(run.pid)
    (hooks / "in").unlink()
    errors = git.communicate()[1]
    assert git.returncode == 0, errors


def check_out(box, run, *names):
    lingering_git(box, run, "checkout", "team/main", "--", *names)


def save(box, path, text):
    box.write(box.outside / "draft", text).rename(box.project / path)


def after_silence(console, text, times=1):
    """The silence is counted from when the launcher has shown its question, or read a key."""
    console.wait_until_read()
    time.sleep(0.5 * times + 0.1)
    console.type(text)


def answer(console, question, key, times=1):
    console.expect(rf"stockade: paused\. [^\n]*{question}[^\n]*\[y/n\]")
    after_silence(console, key, times)


def test_a_pull_stays_and_is_covered(box):
    team = box.repository(cwd=box.outside / "team")
    box.git("clone", team, ".")
    run = agent(box)
    names = (".mcp.json", ".vscode/launch.json", ".envrc")
    for text in ("first", "second"):
        for name in (*names, ".env.test"):
            box.write(team / name, text)
        box.git("add", "-A", cwd=team)
        box.git("commit", "-m", text, cwd=team)
        lingering_git(box, run, "pull")
        wanted = dict.fromkeys(names, "read-only") | {".env.test": "shown"}
        system.until(lambda wanted=wanted: covers(box) == wanted)
        system.until(lambda: mounted(run) >= {str(box.project / name) for name in names})
        read = f"{{open(name).read() for name in {list(wanted)}}}"
        system.until(lambda read=read, text=text: do(run, read) == repr({text}))
        for name in names:
            assert "Read-only" in do(run, f"write('{name}')")
    errors = run.communicate("\n")[1]
    assert (run.returncode, "quarantined" in errors, ".mcp.json" in errors) == (0, False, True)
    assert box.git("status", "-s") == "?? agent.py\n"


def test_a_sandbox_that_only_seems_idle_is_caught(user_box):
    box = user_box
    box.repository()
    run = agent(box)
    deeds = {
        "write": "write('{}')",
        "rename": "os.rename('early', '{}')",
        "link": "os.link('earlier', '{}'), os.unlink('earlier')",
        "mmap": "write('{0}', ''), os.truncate('{0}', 7), mapped('{0}')",
        # Such a child takes its counters with it.
        "child": "signal.signal(signal.SIGCHLD, signal.SIG_IGN), "
        "os.fork() or (write('{}'), os._exit(0))",
    }
    planted = {f"{folder}/.mcp.json": "planted" for folder in deeds}
    in_a_ref(box, planted | {".mcp.json": CANARY, "new/.mcp.json": "planted"})
    do(run, f"write('early'), write('earlier'), [os.mkdir(d) for d in {list(deeds)}]")
    for folder, deed in deeds.items():
        helpers.settle(run.pid)
        do(run, deed.format(f"{folder}/.mcp.json"))
        assert f"{folder}/.mcp.json is quarantined" in run.stderr.readline()
    helpers.settle(run.pid)
    check_out(box, run, ".mcp.json")
    system.until(lambda: covers(box))
    # It takes over a host program's new file, whose page is dirty already, so nothing is counted.
    watcher = watcher_of(run)
    deed = "wait_for('log'), mapped('log'), os.mkdir('new'), os.rename('log', 'new/.mcp.json')"
    print(deed, file=run.stdin, flush=True)
    os.kill(watcher, signal.SIGSTOP)
    time.sleep(0.7)  # the user's git has ended, though the watcher may not have seen that
    make(box, "log", "7 bytes")
    assert run.stdout.readline() == "= (None, None, None, None)\n"
    os.kill(watcher, signal.SIGCONT)
    assert "new/.mcp.json is quarantined" in run.stderr.readline()
    run.communicate("\n")
    assert list(box.project.rglob(".mcp.json")) == [box.project / ".mcp.json"]


def test_what_the_sandbox_makes_during_the_users_checkout_is_caught(user_box):
    box = user_box
    box.repository()
    run = agent(box)
    in_a_ref(box, {"sign": "go", "a/.mcp.json": "planted"})
    do(run, "os.mkdir('a'), os.mkdir('b'), signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    deeds = {
        "a": "write('a/.mcp.json')",  # committed, but counted
        "b": "os.fork() or (write('b/.mcp.json'), os._exit(0))",  # not counted, nor committed
    }
    for folder, deed in deeds.items():
        helpers.settle(run.pid)
        print(f"wait_for('sign'), {deed}", file=run.stdin, flush=True)
        check_out(box, run, "sign")
        assert f"{folder}/.mcp.json is quarantined" in run.stderr.readline()
        (box.project / "sign").unlink()


def test_a_checkout_is_seen_though_many_processes_start_before_the_watcher_looks(user_box):
    box = user_box
    box.repository()
    run = agent(box)
    in_a_ref(box, {".mcp.json": CANARY})
    os.kill(watcher := watcher_of(run), signal.SIGSTOP)
    crowd = f"for n in $(seq 60); do /bin/true; done; kill -CONT {watcher}"
    lingering_git(box, run, "checkout", "team/main", "--", ".mcp.json", then=crowd)
    system.until(lambda: covers(box))


def test_a_sandboxs_own_checkout_is_no_evidence(user_box):
    user_box.repository()
    run = agent(user_box)
    in_a_ref(user_box, {".mcp.json": CANARY})
    do(run, "signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    do(run, "subprocess.Popen(['git', 'checkout', '-q', 'team/main', '--', '.mcp.json'])")
    assert ".mcp.json is quarantined" in run.stderr.readline()


def test_a_file_written_by_hand_stays_only_beside_a_sleeping_sandbox(user_box):
    box = user_box
    box.repository()
    old = box.write("draft")
    run = box.spawn("echo ready; read -r line; echo busy; while :; do :; done")
    helpers.settle_asleep(run.pid)
    make(box, ".mcp.json")
    old.rename(box.project / ".zshrc")
    system.until(lambda: len(covers(box)) == 2)
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "busy\n"
    make(box, ".bashrc")
    assert ".bashrc is quarantined" in run.stderr.readline()
    assert covers(box) == {".mcp.json": "read-only", ".zshrc": "read-only"}


def test_a_checkout_stays_beside_a_shell_that_polls_and_may_come_back(user_box):
    box = user_box
    box.repository()
    in_a_ref(box, {"other": "x"})
    run = box.spawn("echo ready; until [ -e stop ]; do sleep 0.1; done")
    box.write(box.outside / "team/.mcp.json")
    box.git("add", "-A", cwd=box.outside / "team")
    box.git("commit", "-m", "settings", cwd=box.outside / "team")
    box.git("fetch", box.outside / "team", "main:refs/remotes/team/main")
    helpers.settle(run.pid)
    check_out(box, run, ".mcp.json")
    system.until(lambda: covers(box))
    (box.project / ".mcp.json").unlink()
    for _ in range(2):  # it notices, and then gives an editor a moment to write the file again
        helpers.settle(run.pid)
    make(box, ".mcp.json")
    box.write("stop")
    assert "quarantined" not in run.communicate()[1]
    assert (box.project / ".mcp.json").read_text() == CANARY


def test_moving_its_folder_does_not_free_the_name_of_a_covered_file(user_box):
    user_box.repository()
    user_box.mkdir("a")
    run = agent(user_box)
    in_a_ref(user_box, {"a/.mcp.json": CANARY})
    check_out(user_box, run, "a/.mcp.json")
    system.until(lambda: covers(user_box))
    for old, new in ("ab", "bc"):
        do(run, f"os.rename('{old}', '{new}'), os.mkdir('{old}'), write('{old}/.mcp.json')")
        system.until(lambda old=old: not (user_box.project / old / ".mcp.json").exists())
    run.communicate("\n")
    assert [path.read_text() for path in user_box.project.rglob(".mcp.json")] == [CANARY]


def test_without_a_terminal_one_command_restores_a_file_for_good(box):
    run = box.spawn(f"{BUSY}; cat .mcp.json; echo x >> .mcp.json; rm .mcp.json; cat .envrc; true")
    for name in (".mcp.json", ".envrc"):
        path = make(box, name, f"mine{name}\n")
        said = run.stderr.readline()
        assert (name in said, path.exists()) == (True, False)
        assert f"+mine{name}" in ok(box.stockade("diff"))
        ok(box.stockade(*said.rpartition(": stockade ")[2].split()))
    box.write("stop")
    shown, errors = run.communicate()
    assert (run.returncode, shown) == (0, "mine.mcp.json\n# Hidden by Stockade.\n")
    assert "quarantined" not in errors
    for name in (".mcp.json", ".envrc"):
        assert (box.project / name).read_text() == f"mine{name}\n"


def test_new_secrets_of_the_host_are_hidden_and_the_sandboxs_own_are_not(box):
    shelf = box.mkdir(box.outside / "shelf")
    flags = ("--deny", "**/*.pem", "--deny", "later/key", "--read", shelf)
    for name in (".env.local", "a.pem"):
        found = box.explain(f"./{name}", *flags)
        assert (found["verdict"], "for a moment" in found["reason"]) == ("hidden", True)
    run = agent(box, *flags)
    names = (".env.local", "new/deep/a.pem", "later/key", f"{shelf}/.env")
    for name in (".env.example", *names):
        box.write(name)
    system.until(lambda: covers(box) == dict.fromkeys(names, "hidden"))
    for name in names:
        assert CANARY not in do(run, f"open('{name}').read()")
    assert CANARY in do(run, "open('.env.example').read()")
    do(run, "write('.env.own')")
    assert ".env.own is new and not hidden" in run.stderr.readline()
    assert do(run, "write('.env.own', '!', 'a') or open('.env.own').read()") == "'planted!'"
    assert ".env.local (hidden)" in run.communicate("\n")[1]
    assert {(box.project / name).read_text() for name in names} == {CANARY}


def test_a_granted_file_follows_the_hosts_saves(box):
    shelf = box.mkdir(box.outside / "shelf")
    read, written, shelved = box.home / "notes", box.outside / "log", shelf / "log"
    for path in (read, written, shelved):
        box.write(path, "old")
    run = agent(box, "--read", read, "--read", shelf, "--write", written, "--write", shelved)
    for text in ("new", "newer"):
        for path in (read, written, shelved):
            save(box, path, text)
            if path != read:
                system.until(
                    lambda p=path: do(run, f"write('{p}', '!', 'a')") and "!" in p.read_text()
                )
            system.until(lambda p=path, t=text: do(run, f"open('{p}').read()").strip("'!") == t)
    assert "Read-only" in do(run, f"write('{read}')")
    secret = box.write(box.outside / "secret")
    for link in (os.symlink, os.link):
        link(secret, box.outside / "draft")
        (box.outside / "draft").rename(read)
        assert "keeps the old" in run.stderr.readline()
        assert do(run, f"open('{read}').read()") == "'newer'"
    run.communicate("\n")
    assert run.returncode == 0


def test_on_a_terminal_the_sandbox_is_paused_and_the_user_is_asked(box):
    # Neither the waker's SIGCONT nor a prompt of the sandbox's own gets it anywhere.
    script = r"""
        printf '\033[?2004h'; (while :; do kill -CONT -1; echo >> ticks; sleep 0.02; done) &
        echo 'stockade: Did you just make .zshrc? [y/n]'; read -r key; echo "got $key"
        echo planted > .zshrc; read -r key; echo "then $key"; echo x >> .mcp.json; echo done
    """
    box.stretch("stockade.run.prompt._QUIET_SECONDS", 4)
    console = Console(box, STOCKADE, "run", "-c", script)
    console.expect(r"\[y/n\]")
    system.until((box.project / "ticks").exists)
    console.type("y\r")
    console.expect(r"\?2004l.*paused\. Did you just make \.zshrc")
    console.type("y")  # too soon to be an answer
    ticks = (box.project / "ticks").stat().st_size
    after_silence(console, "\x1b[?1;2$y", 4)  # a terminal's reply
    after_silence(console, "", 4)
    assert (box.project / "ticks").stat().st_size == ticks
    console.type("n")
    console.expect(r"\?1049l.*\?2004h")
    system.until(lambda: (box.project / "ticks").stat().st_size > ticks)
    mine = make(box, ".mcp.json")
    answer(console, r"\.mcp\.json", "y", 4)
    system.until(lambda: covers(box))
    console.type("next\r")
    console.expect(r"(?s)then next\r.*Read-only.*done.*quarantined 1 ")
    assert console.process.wait(20) == 0
    assert (mine.read_text(), (box.project / ".zshrc").exists()) == (CANARY, False)


@pytest.mark.parametrize(("key", "status"), [("y", 0), ("n", 125)])
def test_a_saved_secret_that_a_host_program_reads_is_asked_about(user_box, key, status):
    box, path = user_box, user_box.write(".env", "old")
    console = Console(box, STOCKADE, "run", "-c", f"{BUSY}; cat .env")
    console.expect("ready")
    watcher = watcher_of(console.process)
    os.kill(watcher, signal.SIGSTOP)  # so that the host's program is sure to be the quicker
    save(box, ".env", CANARY)
    assert path.read_text() == CANARY
    time.sleep(0.1)
    os.kill(watcher, signal.SIGCONT)
    answer(console, r"\.env was saved", key)
    box.write("stop")
    console.expect("Hidden by Stockade" if key == "y" else "may have used it")
    assert console.process.wait(20) == status


def test_a_read_of_a_saved_config_with_credentials_stops_the_run(user_box):
    box = user_box
    box.repository()
    box.git("remote", "add", "origin", f"https://me:{CANARY}@git.test/x")
    run = agent(box)
    assert CANARY not in do(run, "open('.git/config').read()")
    os.kill(watcher := watcher_of(run), signal.SIGSTOP)
    box.git("config", "pull.ff", "only")
    assert CANARY in do(run, "open('.git/config').read()")
    os.kill(watcher, signal.SIGCONT)
    assert run.wait(20) == 125


def test_the_time_limit_goes_on_during_a_question(user_box):
    script = "echo x > .mcp.json; sleep 600"
    console = Console(user_box, STOCKADE, "run", "--timeout", "4s", "-c", script)
    console.expect(r"(?s)paused.*\?1049l.*time limit")
    assert console.process.wait(20) == 124
    assert not (user_box.project / ".mcp.json").exists()


def test_the_same_prompt_asks_about_an_unlisted_host(user_box, serve):
    box, sites = user_box, [serve(Web) for _ in range(3)]
    script = "; ".join(f"curl -sf -o /dev/null {site.url}; echo status $?" for site in sites)
    flags = box.profile("network: {unlisted: ask}")
    console = Console(box, STOCKADE, "run", *flags, "-c", script)
    answer(console, re.escape(sites[0].target), "y")
    console.expect("status 0")
    answer(console, re.escape(sites[1].target), "n")
    console.expect("status 22")
    console.expect(rf"paused\. [^\n]*{re.escape(sites[2].target)}")
    assert json.loads(ok(box.stockade("approve", "--json", sites[2].target)))
    console.expect("status 0")
    assert console.process.wait(20) == 0
    assert [len(site.seen) for site in sites] == [1, 0, 1]


@pytest.mark.parametrize("name", [".env", ".envrc"])
@pytest.mark.parametrize("own_mounts", [False, True])
def test_a_save_beside_a_sleeper_that_cannot_be_looked_into(user_box, name, own_mounts):
    """Codex and ssh-agent make themselves undumpable. No cover reaches another mount namespace."""
    box = user_box
    saved = box.write(name, "old\n")
    call = "unshare(0x10020000)" if own_mounts else "prctl(4, 0, 0, 0, 0)"
    sleeper = f"import ctypes; assert not ctypes.CDLL(None).{call}; input('ready\\n')"
    run = box.spawn(f'exec python3 -c "{sleeper}"', "--seccomp", "nested")
    draft = box.write("draft")
    helpers.settle_asleep(run.pid)
    draft.rename(saved)
    system.until(lambda: box.events("remount") or run.poll())
    errors = run.communicate("\n")[1]
    assert (run.returncode, "may have used it" in errors) == (125 * own_mounts, own_mounts), errors


@pytest.mark.slow
def test_a_checkout_beside_a_sleeping_sandbox_may_be_repeated_unseen(user_box):
    box = user_box
    box.repository()
    in_a_ref(box, {".mcp.json": "team"})
    run = box.spawn("echo ready; read x; printf team > .mcp.json; printf mine > .zshrc")
    helpers.settle_asleep(run.pid)
    for name, text in {".mcp.json": "team", ".zshrc": "mine"}.items():
        save(box, name, text)  # as by a program that has git built in
    system.until(lambda: len(covers(box)) == 2)
    helpers.settle(run.pid)
    for name in covers(box):
        (box.project / name).unlink()
    for _ in range(2):
        helpers.settle(run.pid)
    run.communicate("\n")
    assert [e["path"] for e in box.events("quarantine")] == [f"{box.project}/.zshrc"]


def test_a_watcher_that_dies_while_it_counts_processes_ends_the_run(user_box):
    """It leaves a child in the sandbox's pid namespace, which cannot end until that is reaped."""
    box = user_box
    dying = """
        import os, sys, time
        def waitpid(*arguments, real=os.waitpid):
            if sys._getframe(1).f_code.co_name == "_probe":
                os.kill(os.getppid(), 9)
                time.sleep(60)
            return real(*arguments)
        os.waitpid = waitpid
    """
    box.write(box.outside / "sitecustomize.py", dying)
    done = box.sh("sleep 600", env={"PYTHONPATH": box.outside})
    done.expected = True  # on a slow machine, the command may not have begun
    assert (done.returncode, "the watcher died" in done.stderr) == (125, True)
