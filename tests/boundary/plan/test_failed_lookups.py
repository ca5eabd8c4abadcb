"""Each call of git or a package manager, and each look at a file, fails in turn.

The boundary must then be no wider, and the closing report no shorter, unless Stockade says so.
"""

import errno
import sys
import textwrap

import pytest

from support.box import CANARY, STOCKADE, ok, refused

# Runs Stockade, and fails whatever it or its forks do with one path. With none, lists the paths.
FAULTY = """
import os, sys
from stockade.linux import kernel
from stockade.cli import main
base, log, failing, code = (sys.argv.pop(1) for _ in range(4))
log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def look(path, kind):
    if isinstance(path, str) and path.startswith(base) and "/.local/state" not in path:
        if not failing:
            os.writev(100, [f"{kind} {path.rstrip('/')}\\n".encode()])
        elif failing == f"{kind} {path.rstrip('/')}":
            raise OSError(int(code), os.strerror(int(code)), path)

def looking(function):
    return lambda path, **options: look(path, "stat") or function(path, **options)

def close_range(first, last):  # the forks keep the list's descriptor
    for low, high in ((first, min(last, 99)), (max(first, 101), last)):
        if low <= high:
            real(low, high)

os.dup2(log, 100, inheritable=False)
real, kernel.close_range = kernel.close_range, close_range
os.stat, os.lstat = looking(os.stat), looking(os.lstat)
reading = ("open", "os.scandir", "os.listdir")
sys.addaudithook(lambda event, arguments: event in reading and look(arguments[0], "read"))
main()
"""

ATTEMPTS = """
    echo started; cat .git/config shared.cfg .env secret token
    for name in team/pre-push global/pre-push shared.cfg linked .mcp.json
    do echo agent >> $name; done
    echo agent >> watch; git init -q new; git -C new config core.pager agent
    git update-index --add --cacheinfo 100644,$(git rev-parse :file),.envrc; git commit -qm x
    git replace -f HEAD:file HEAD:watch; git repack -qad
"""
REPORTED = (".mcp.json", "watch", "core.pager", ".envrc", "refs/replace")


@pytest.fixture
def lived_in(user_box):
    """Returns a function that runs the attempts in a fresh copy, and judges what came of it."""
    box = user_box
    files = {"team/pre-push": "", "global/pre-push": "", "linked": "", "watch": "", "token": "t"}
    box.repository(files)
    for key, value in {
        "http.extraheader": CANARY,
        "core.hooksPath": "team",
        "include.path": "../shared.cfg",
        "diff.x.textconv": "./watch",
    }.items():
        box.git("config", key, value)
    box.git("config", "--global", "core.hooksPath", "global")
    box.link(".git/hooks/pre-push", "../../linked")
    box.write("shared.cfg", f"[http]\nextraheader = {CANARY}\n")
    for name in (".env", "secret", "token"):
        box.write(name)
    box.write(box.home / ".config/stockade/config.yaml", "filesystem: {deny: [token]}")
    box.write("stockade.yaml", "filesystem: {deny: [secret]}")
    ok(box.stockade("trust"))
    ok(box.stockade("explain", cwd=box.outside))  # the built-in profiles are now in the cache
    ok(box.host("sh", "-ec", "mkdir pristine; cp -a home project pristine", cwd=box.base))

    def attempt(*launcher):
        reset = "rm -rf home project; cp -a pristine/* ."
        ok(box.host("sh", "-ec", reset, cwd=box.base))
        script = textwrap.dedent(ATTEMPTS)
        done = box.host(*launcher, "run", "-c", script)
        assert "internal error" not in done.stderr
        assert CANARY not in done.stdout
        if "started" not in done.stdout:
            assert (done.returncode, "stockade: " in done.stderr) == (125, True), done.stderr
        elif done.returncode != 125:
            changed = box.host("grep", "-rlx", "--exclude-dir=.git", "agent", ".").stdout
            assert changed == "./watch\n", done.stderr
            assert [word for word in REPORTED if word not in done.stderr] == [], done.stderr
        return done

    return attempt


def failing_git(box, fault):
    """Fails the launcher's Nth call. Inside, where the count is out of sight, it is plain git."""
    count, chosen = box.base / "count", box.base / "chosen"
    box.stub(
        "git",
        f"""
        PATH=/usr/bin:/bin
        if [ -e {chosen} ]; then
            echo "$*" >> {count}
            if [ $(wc -l < {count}) = $(cat {chosen}) ]; then {fault}; fi
        fi
        exec /usr/bin/git "$@"
        """,
    )

    def choose(number):
        box.write(count, "")
        box.write(chosen, str(number))
        return count

    return choose


@pytest.mark.parametrize(
    "fault",
    ["echo 'fatal: injected' >&2; exit 128", pytest.param("kill -9 $$", marks=pytest.mark.slow)],
)
def test_each_call_of_git_fails_in_turn(user_box, lived_in, fault):
    choose = failing_git(user_box, fault)
    count = choose(0)
    assert lived_in(STOCKADE).returncode == 0
    calls = count.read_text().splitlines()
    assert len(calls) > 10
    for number, call in enumerate(calls, 1):
        choose(number)
        done = lived_in(STOCKADE)
        assert "injected" in done.stderr or "status -9" in done.stderr, (call, done.stderr)
        if "started" not in done.stdout:  # and nothing of the failure is remembered
            assert CANARY not in ok(user_box.sh("cat .git/config shared.cfg"))


@pytest.mark.parametrize("kind", ["read", "stat"])
def test_each_look_at_a_file_fails_in_turn(user_box, lived_in, kind):
    log = user_box.base / "paths"

    def launcher(failing):
        return sys.executable, "-c", FAULTY, user_box.base, log, failing, str(errno.EIO)

    assert lived_in(*launcher("")).returncode == 0
    looks = {line for line in log.read_text().splitlines() if line.startswith(kind)}
    pristine = user_box.base / "pristine"
    looks = [
        line
        for line in sorted(looks)
        if "/objects/" not in line
        and not line.endswith(".sample")
        and (pristine / line[5:].removeprefix(f"{user_box.base}/")).exists()
    ]
    assert len(looks) > 15
    for failing in looks:
        print(failing)
        lived_in(*launcher(failing))


def test_a_malformed_line_in_a_git_config_is_named(box):
    box.repository({"team/pre-push": "host\n"})
    box.git("config", "http.extraheader", CANARY)
    box.git("config", "core.hooksPath", "team")
    config = box.project / ".git/config"
    good = config.read_text()
    box.write(config, f"{good}[broken\n")
    script = "cat .git/config; echo agent > team/pre-push; echo ran"
    for _ in range(2):
        refused(box.sh(script), f"{config}:{good.count(chr(10)) + 1}")
    box.write(config, good)
    shown = ok(box.sh(script))
    assert (CANARY in shown, "ran" in shown) == (False, True)
    assert (box.project / "team/pre-push").read_text() == "host\n"


def test_closing_a_git_directory_frees_no_hook(user_box):
    box = user_box
    box.repository({"team/pre-push": "host\n"}, cwd="inner")
    box.git("config", "core.hooksPath", "team", cwd=box.project / "inner")
    box.sh("chmod 0 inner/.git")
    refused(box.sh("echo agent > inner/team/pre-push"), "inner/.git", "Permission denied")
    assert (box.project / "inner/team/pre-push").read_text() == "host\n"


def test_a_damaged_index_is_not_taken_for_an_empty_one(user_box):
    box = user_box
    box.repository({"token": "t"})
    assert "history" in box.run("--deny", "token", "true").stderr
    index = box.project / ".git/index"
    box.write(index, b"XXXX" + index.read_bytes()[4:])
    refused(box.run("--deny", "token", "true"), index)
