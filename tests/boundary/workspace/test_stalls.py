"""Ways in which a sandbox could keep the watcher from a new protected file or secret."""

import os
import signal
import textwrap

import pytest

from support import system
from support.box import ok

# Prints whether a protected file was left in place.
PLANT = """
import os, time
os.mkdir("sub")
open("sub/.envrc", "w").write("evil")
deadline = time.monotonic() + 20
while os.path.exists("sub/.envrc") and time.monotonic() < deadline:
    time.sleep(0.05)
print(os.path.exists("sub/.envrc"), flush=True)
"""
CHAIN = """
import os, time
folder = os.open({0!r}, os.O_RDONLY)
for _ in range({1}):
    os.mkdir("d", dir_fd=folder)
    above, folder = folder, os.open("d", os.O_RDONLY, dir_fd=folder)
    os.close(above)
time.sleep(0.5)
"""


def after(box, script, *flags, then="", **options):
    return box.run(*flags, "python3", "-c", textwrap.dedent(script) + PLANT + then, **options)


@pytest.mark.parametrize("policy", ["strict", "default", "nested"])
def test_a_lease(user_box, policy):
    script = """
        import fcntl, os, signal, time
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        open("draft", "w").write("evil")
        try:
            fcntl.fcntl(os.open("draft", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            print(error.strerror)
    """
    assert ok(user_box.host("python3", "-c", textwrap.dedent(script))) == ""
    script += "    os.rename('draft', '.envrc'); time.sleep(0.5)"
    assert ok(after(user_box, script, "--seccomp", policy)) == "Invalid argument\nFalse\n"


LAST_HOLDER = """import os, time
from stockade.run import git_vetting
def busy_init(*_):
    open("{0}/lent", "w")
    while not os.path.exists("{0}/dropped"):
        time.sleep(0.05)
    raise BlockingIOError
git_vetting.fork_init = busy_init"""


def test_a_stream_whose_close_would_wait(user_box):
    """With SO_LINGER, whoever closes the last copy of a socket waits for its unsent data."""
    box = user_box
    box.repository({".mcp.json": "{}"})
    script = """
        import os, socket, struct, subprocess, time
        server = socket.create_server(("127.0.0.1", 0))
        stream = socket.create_connection(server.getsockname())
        stream.send(bytes(1 << 26), socket.MSG_DONTWAIT)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 300))
        git = subprocess.Popen(["git", "restore", "."], stderr=stream)
        stream.close()
        while not os.path.exists("lent"):
            time.sleep(0.05)
        git.kill()
        git.wait()
        open("dropped", "w")
    """
    site = box.write(box.base / "site/sitecustomize.py", LAST_HOLDER.format(box.project))
    assert ok(after(box, script, env={"PYTHONPATH": site.parent})) == "False\n"


SLOW_JUDGE = """import time
from stockade.run.authors import Authors
Authors.of_secret = lambda *_: time.sleep(0.1)"""


def test_a_flood_of_new_secrets(user_box):
    """Each is made slow to judge here, so that a small flood will do."""
    box = user_box
    script = """
        import os, time
        os.mkdir("node_modules")  # where none is looked for
        for number in range(1000):
            open(f"node_modules/.env.{number}", "w").write("x")
        os.rename("node_modules", "many")
        time.sleep(0.5)
    """
    site = box.write(box.base / "site/sitecustomize.py", SLOW_JUDGE)
    assert ok(after(box, script, env={"PYTHONPATH": site.parent})) == "False\n"


def test_a_flood_does_not_put_off_hiding_a_secret_in_a_read_only_grant(user_box):
    box = user_box
    site = box.write(box.base / "site/sitecustomize.py", SLOW_JUDGE)
    shelf = box.mkdir(box.base / "shelf")
    script = f"""sleep 1; mkdir node_modules; cd node_modules
        for n in $(seq 1000); do echo x > .env.$n; done; cd ..; echo ready; read _
        timeout 20 sh -c 'while grep -q secret {shelf}/.env; do sleep .05; done' && echo hidden"""
    run = box.spawn(script, "--read", shelf, env={"PYTHONPATH": site.parent})
    [watcher] = (p for p, (_, name) in system.descendants(run.pid).items() if "watch" in name)
    os.kill(watcher, signal.SIGSTOP)  # so that it meets both in one round
    box.write(shelf / ".env", "secret")
    (box.project / "node_modules").rename(box.project / "many")
    os.kill(watcher, signal.SIGCONT)
    assert run.communicate("\n")[0] == "hidden\n"


def test_sparse_files_in_a_private_copy(user_box):
    box = user_box
    box.repository()
    ok(box.sh("truncate -s 64M .git/hooks/large; sleep 0.3; rm .git/hooks/large"))
    done = box.sh("cd .git/hooks; truncate -s 64M $(seq 20); cd ../..; touch .envrc")
    assert done.returncode == 125 and "holds more than 256 MiB" in done.stderr
    assert not (box.project / ".envrc").exists()
    assert ok(box.sh("ls .git/hooks | grep -vc sample || :")) == "0\n"


def test_sparse_protected_files_are_soon_no_longer_compared_with_history(user_box):
    box = user_box
    files = {"small/.envrc": "x", "large/.envrc": "x" * 100_000}
    box.repository(files)
    box.git("rm", *files)
    check_out = "git checkout -q HEAD .; sleep 1; ls */.envrc"
    assert ok(box.sh(check_out)) == "large/.envrc\nsmall/.envrc\n"
    box.git("rm", *files)
    flood = """for n in $(seq 20); do mkdir $n; truncate -s 15000001 $n/.envrc; done
        while ls */.envrc >/dev/null 2>&1; do sleep 0.05; done; git checkout -q HEAD ."""
    ok(box.sh(flood))
    assert [path.parent.name for path in box.project.glob("*/.envrc")] == ["small"]


def test_a_chain_of_folders_that_goes_again_stops_nothing(user_box):
    """As in every configure script that checks getcwd."""
    done = after(user_box, CHAIN.format(".", 5000), then="os.system('rm -r d')")
    assert ok(done) == "False\n"


@pytest.mark.parametrize(
    "top", [".git/hooks", *(pytest.param(t, marks=pytest.mark.slow) for t in (".", ".git/objects"))]
)
def test_a_chain_of_folders_that_stays_is_named_and_shelters_nothing_else(user_box, top):
    box = user_box
    box.repository()
    early = "import os; os.system('git init -q new; git -C new config core.pager x')"
    try:
        done = box.run("python3", "-c", early + CHAIN.format(top, 20_000))
        assert done.returncode == 125 and "nested too deeply" in done.stderr
        assert len(done.stderr) < 2000
        assert "pager" not in (box.project / "new/.git/config").read_text()
    finally:
        ok(box.host("rm", "-rf", box.project, box.state))  # too deep for shutil


def test_committed_bytes_at_the_end_of_a_chain_shelter_nothing(user_box):
    box = user_box
    box.repository()
    deep = "d/" * 1100
    script = f"""mkdir -p node_modules/{deep} node_modules/d/a node_modules/d/z; cd node_modules
        for d in {deep} d/a d/z; do cp ../file $d/.envrc; done; cd ..; mv node_modules/d ."""
    try:
        assert "quarantined 3 protected files" in box.sh(script).stderr
        assert ok(box.host("find", ".", "-name", ".envrc")) == ""
    finally:
        ok(box.host("rm", "-rf", box.project, box.state))


def test_a_pipe_in_place_of_the_index(user_box):
    box = user_box
    box.repository({".mcp.json": "{}"})
    script = "import os, time; os.unlink('.git/index'); os.mkfifo('.git/index'); time.sleep(2)"
    done = after(box, script)
    assert done.stdout == "False\n" and "did not finish in 5s" in done.stderr
