"""`Sandbox.start` and `start_async`."""

import asyncio
import errno
import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, PIPE, STDOUT
from types import SimpleNamespace

import pytest

import stockade
from stockade.sandbox.handle import Order
from support import helpers, system
from support.box import CANARY, ok
from support.network import Web

# Each leaves the process group, the session and its parent.
TREE = ["sh", "-c", "(setsid sh -c 'sleep 601 &' &); trap '' TERM; touch begun; sleep 601"]
TEXT = {"capture_output": True, "text": True}


def sandbox(box, **profile):
    return stockade.Sandbox([profile], box.project)


@pytest.fixture
def started(box):
    with sandbox(box).start() as started:
        yield started


def sleepers(started, seconds=601):
    return len(started.run(["pgrep", "-fx", f"sleep {seconds}"], **TEXT).stdout.split())


def test_commands_share_tmp_servers_and_the_home(box, serve):
    allowed, other = serve(Web), serve(Web, "other.test")
    with sandbox(box, network={"allow": [allowed.target]}).start(name="work") as started:
        started.write("/tmp/site/page", "shared"), started.run(["sh", "-c", "echo kept > ~/note"])
        words = ["python3", "-um", "http.server", "-b", "127.0.0.1", "8000"]
        started.popen(words, cwd="/tmp/site", stdout=DEVNULL, stderr=DEVNULL)
        get = ["curl", "-sf", "http://127.0.0.1:8000/page"]
        assert system.until(lambda: started.run(get, **TEXT).stdout) == "shared"
        assert started.read(box.home / "note") == b"kept\n" and not (box.home / "note").exists()
        assert ok(box.stockade("exec", "work", "cat", "/tmp/site/page")) == "shared"
        result = started.run(["curl", "-sf", other.url, allowed.url], **TEXT)
        assert (result.stdout, result.run_id) == ("hello\n", started.run_id)
        assert [r.subject for r in result.refused] == [other.target]
        assert (started.run(["true"]).refused, started.refused) == ([], result.refused)
    assert [e["status"] for e in box.events("end")] == [0]
    assert ("write", "/tmp/site/page") in [(e["action"], e["subject"]) for e in box.events("exec")]
    with pytest.raises(stockade.StockadeError, match="closed") as caught:
        started.run(["true"])
    assert caught.value.run_id == started.run_id


@pytest.mark.parametrize(
    "options",
    [
        {"capture_output": True, "input": b"\xff" * 300_000},
        {"stdout": PIPE, "stderr": STDOUT, "input": "é\r\n", "text": True},
        {"stdout": DEVNULL, "stderr": PIPE, "stdin": DEVNULL, "encoding": "latin-1"},
        {"capture_output": True, "cwd": "/usr", "stdin": DEVNULL},
    ],
    ids=["large", "merged", "discarded", "elsewhere"],
)
def test_run_gives_what_subprocess_gives(box, started, options):
    argv = ["sh", "-c", 'cat; pwd; echo "$1" >&2; ls /proc/$$/fd; exit 3', "sh", "a b" * 40_000]
    bare, result = (
        subprocess.run(argv, **{"cwd": box.project} | options),
        started.run(argv, **options),
    )
    assert vars(bare).items() <= vars(result).items()


def test_the_callers_own_streams_and_files(box, started, capfd):
    started.run(["sh", "-c", "echo out; echo error >&2; cat"])
    assert capfd.readouterr() == ("out\n", "error\n")
    source, sink = box.write(box.outside / "in", "1\n2\n"), box.outside / "out"
    with open(source, "rb", 0) as stdin, open(sink, "w") as stdout:
        line = "read x; echo $x; readlink /proc/$$/fd/0 /proc/$$/fd/1 | cut -c-4"
        started.run(["sh", "-c", line], stdin=stdin, stdout=stdout)
        assert (sink.read_text(), stdin.read()) == ("1\npipe\npipe\n", b"2\n")


def test_popen_streams_and_takes_signals(started):
    line = "trap 'exit 4' TERM; while read x; do echo got $x; done; sleep 600 & wait"
    with started.popen(
        ["sh", "-c", line], stdin=PIPE, stdout=PIPE, text=True, bufsize=1
    ) as process:
        for word in ("a", "b"):
            process.stdin.write(f"{word}\n")
            assert process.stdout.readline() == f"got {word}\n"
        process.stdin.close()
        system.until(lambda: sleepers(started, 600))
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            process.wait(0.05)
        assert (caught.value.run_id, process.poll()) == (started.run_id, None)
        process.terminate()
    assert (process.returncode, sleepers(started, 600)) == (4, 1)
    process.kill()
    assert sleepers(started, 600) == 0


def test_a_timeout_kills_the_whole_tree_and_nothing_else(box, started):
    started.run(["sh", "-c", "sleep 600 >/dev/null 2>&1 &"])
    left_behind = ["sh", "-c", "echo so far; setsid sleep 601 &"]
    for argv in (TREE, left_behind):
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            started.run(argv, timeout=3, capture_output=True)
        assert (caught.value.run_id, sleepers(started)) == (started.run_id, 0)
    assert (box.project / "begun").exists() and caught.value.stdout == b"so far\n"
    assert sleepers(started, 600) == 1


@pytest.mark.slow
def test_a_stopped_or_lying_starter_hangs_nothing(started):
    with pytest.raises(subprocess.TimeoutExpired):
        # The input comes only once the starter has said that the command runs.
        started.run(["sh", "-c", "read x; kill -STOP $PPID; sleep 600"], input=b"\n", timeout=0.5)
    flood = "for fd in /proc/$PPID/fd/*; do yes > $fd & done 2>/dev/null; sleep 600"
    assert started.run(["sh", "-c", flood], timeout=30).returncode == 137
    assert started.run(["echo", "on"], **TEXT).stdout == "on\n"


def test_threads_share_it(started):
    def run(number):
        return started.run(["sh", "-c", f"cat; exit {number}"], input=str(number), **TEXT)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, range(100)))
    assert [(r.returncode, r.stdout) for r in results] == [(n, str(n)) for n in range(100)]


def test_env_adds_variables_and_lets_no_secret_in(box, serve, monkeypatch):
    server, real = serve(Web, tls=True), "ghp_MadeUp0123456789abcdefghijklmnopqrst"
    monkeypatch.setenv("TOKEN", real), monkeypatch.setenv("OTHER", CANARY)
    profile = {
        "network": {"allow": [server.target]},
        "credentials": [{"name": "TOKEN", "hosts": [server.target]}],
        "env": {"deny": ["AWS_*"]},
    }
    with sandbox(box, **profile).start() as started:
        said = started.run(["env"], env={**os.environ, "MINE": "${x} é"}, **TEXT).stdout
        assert "MINE=${x} é\n" in said and "TOKEN=" in said
        assert real not in said and CANARY not in said
        assert CANARY in started.run(["env"], env={"OTHER": CANARY}, **TEXT).stdout
        assert "MINE" not in started.run(["env"], **TEXT).stdout
        for name, why in (("TOKEN", "is a credential"), ("AWS_KEY", "kept out")):
            with pytest.raises(stockade.StockadeError, match=why):
                started.run(["touch", "marker"], env={name: real})
    assert not (box.project / "marker").exists()


def test_read_and_write_see_what_the_sandbox_sees(box):
    secret, data = box.write(box.outside / "secret"), os.urandom(3_000_000)
    box.write("hidden"), box.write("kept"), box.link("link", secret)
    with sandbox(box, filesystem={"deny": ["hidden"], "protect": ["kept"]}).start() as started:
        started.write("new/folder/file", data)
        assert (
            started.read("new/folder/file")
            == (box.project / "new/folder/file").read_bytes()
            == data
        )
        started.run(["mkfifo", "pipe"])
        assert started.read("pipe") == b""
        for call, path, code in (
            (started.read, secret, errno.ENOENT),
            (started.read, "link", errno.ENOENT),
            (started.read, "hidden", errno.EACCES),
            (started.read, "new", errno.EISDIR),
            (lambda path: started.read(path, limit=1000), "/dev/zero", errno.EFBIG),
            (lambda path: started.write(path, data), "link", errno.ENOENT),
            (lambda path: started.write(path, data), "kept", errno.EROFS),
            (lambda path: started.write(path, data), "pipe", errno.ENXIO),
            (lambda path: started.run(["true"], cwd=path), box.outside, errno.ENOENT),
        ):
            with pytest.raises(OSError) as caught:
                call(path)
            error = caught.value
            assert (error.errno, error.filename, error.run_id) == (code, str(path), started.run_id)
    assert secret.read_text() == (box.project / "kept").read_text() == CANARY


def test_every_exception_names_the_run(box, started):
    for kind, call in (
        (subprocess.CalledProcessError, lambda s: s.run(["false"], check=True)),
        (subprocess.TimeoutExpired, lambda s: s.run(["sleep", "600"], timeout=0.1)),
    ):
        for runner in (started, sandbox(box)):
            with pytest.raises(kind) as caught:
                call(runner)
            assert (box.state / "runs" / caught.value.run_id).exists()
    for argv, options in (("true", {}), (["true"], {"shell": True}), (["a\0"], {})):
        with pytest.raises((TypeError, ValueError)):
            started.run(argv, **options)
    assert started.run(["absent"], stderr=DEVNULL).returncode == 127
    with pytest.raises(stockade.StockadeError, match="alow") as caught:
        sandbox(box, network={"alow": []}).start()
    assert caught.value.run_id is None


@pytest.mark.parametrize("cause", ["time limit", "another config", "stopped"])
def test_a_command_learns_why_its_sandbox_ended(box, cause):
    box.git("init")
    limits = {"time": "3s"} if cause == "time limit" else {}
    with sandbox(box, limits=limits).start() as started:
        if cause == "stopped":
            ok(box.stockade("stop", started.run_id))
        line = "touch .git/commondir; sleep 600" if "config" in cause else "sleep 600"
        with pytest.raises(stockade.StockadeError, match=cause) as caught:
            started.run(["sh", "-c", line])
            started.run(["sleep", "600"])  # the time limit's SIGTERM ends the first with a status
        assert caught.value.run_id == started.run_id


@pytest.mark.parametrize("end", ["exit", "kill", "exec"])
def test_it_ends_with_its_python_process_though_a_fork_lives_on(user_box, end):
    box = user_box
    source = f"""if True:
        import os, stockade, threading, time
        made = []
        thread = threading.Thread(target=lambda: made.append(stockade.Sandbox().start()))
        thread.start(), thread.join()
        made[0].popen(["sleep", "600"])
        if {end != "exec"} and not os.fork():
            os.closerange(0, 3), time.sleep(60), os._exit(0)
        print(made[0].run(["id", "-u"], capture_output=True, text=True).stdout, end="", flush=True)
        input()
        os.execlp("cat", "cat") if {end == "exec"} else os._exit(0)
    """
    program = box.start(sys.executable, "-c", source, stdin=PIPE)
    assert program.stdout.readline() == f"{box.uid}\n"
    tree = system.descendants(program.pid)
    [launcher] = {up for up, name in tree.values() if name == "stockade-keep"}
    forks = {pid for pid, (up, _) in tree.items() if up == program.pid} - {launcher}
    program.kill() if end == "kill" else print(file=program.stdin, flush=True)
    box.wait_until_gone(tree.keys() - forks)
    assert box.events("end")
    for pid in forks:
        os.kill(pid, signal.SIGKILL)


def test_commands_leave_no_descriptor_or_process(box, started):
    def usage():
        for _ in range(20):
            started.run(["true"]), started.run(["cat"], input=b"", capture_output=True)
            started.write("file", "x"), started.read("file"), started.popen(["true"]).wait()
        system.until(lambda: len(os.listdir("/proc/self/task")) <= threads)
        launcher = started._launcher.pid
        return (
            helpers.usage(launcher)[1:],
            len(os.listdir("/proc/self/fd")),
            len(system.descendants(launcher)),
        )

    gc.collect()  # or it could close an earlier test's descriptors between the two counts
    threads = len(os.listdir("/proc/self/task"))
    assert usage() == usage()


def test_running_out_of_descriptors_is_explained_and_passes(user_box):
    source = """if True:
        import os, resource, stockade.api
        from subprocess import DEVNULL
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        hoard = [os.dup(0) for _ in range(1025 - len(os.listdir("/proc/self/fd")))]
        for _ in range(9):
            try:
                with stockade.Sandbox().start() as box:
                    box.run(["true"], stdout=DEVNULL, stderr=DEVNULL, check=True)
                print("ran")
            except stockade.StockadeError as error:
                print(error.hint)
            os.close(hoard.pop())
    """
    said = ok(user_box.host(sys.executable, "-c", source)).splitlines()
    assert {"ulimit" in line or line for line in said} == {True, "ran"} and said[-1] == "ran"


def test_asyncio(box):
    async def main():
        async with sandbox(box).start_async() as started:
            await started.write("/tmp/file", "text")
            assert await started.read("/tmp/file") == b"text"
            # All must run at once, or none ends.
            line = (
                "touch /tmp/n$0; until [ $(ls /tmp/n* | wc -l) = 12 ]; do sleep 0.05; done; echo $0"
            )
            runs = (started.run(["sh", "-c", line, str(n)], **TEXT) for n in range(12))
            assert [int(r.stdout) for r in await asyncio.gather(*runs)] == list(range(12))
            process = await started.popen(["cat"], stdin=PIPE, stdout=PIPE)
            process.stdin.write(b"line\n")
            assert await process.stdout.readline() == b"line\n"
            assert await process.communicate(b"x" * 10**6) == (b"x" * 10**6, None)
            assert process.returncode == 0
            for begun in (True, False):
                task = asyncio.create_task(started.run(TREE))
                await asyncio.sleep(0)
                while begun and not (box.project / "begun").exists():
                    await asyncio.sleep(0.01)
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                assert (await started.run(["pgrep", "-f", "sleep 60[1]"])).returncode == 1
            with pytest.raises(subprocess.TimeoutExpired):
                await started.run(TREE, timeout=0.1)
        assert box.events("end")
        await (await sandbox(box).start_async()).close()

    asyncio.run(main())


def test_the_projects_profile_can_be_left_out(box):
    box.write("stockade.yaml", "filesystem: {read: [/srv]}")
    with pytest.raises(stockade.StockadeError, match="trust"):
        stockade.Sandbox(workspace=box.project).start()
    with stockade.Sandbox(workspace=box.project, project_profile=False).start() as started:
        assert started.run(["test", "-e", box.outside]).returncode == 1


def test_held_changes(box):
    box.repository({"edited": "one\n", "both": "1\n" + "\n" * 9 + "2\n", "gone": ""})
    with sandbox(box, workspace="review").start(name="work") as started:
        (
            started.write("edited", b"two \xff\n"),
            started.write("-extra", ""),
            started.write(".envrc", "x"),
        )
        started.run(["sh", "-c", f"sed -i s/1/agent/ both; rm gone; touch {started.run_id}"])
        assert len(stockade.Run("work").changes()) == 6
    held = stockade.Run(started.run_id)
    held.discard(["-extra", started.run_id])
    assert {(c.path, c.change, c.protected) for c in held.changes()} == {
        ("edited", "modified", False),
        ("both", "modified", False),
        ("gone", "deleted", False),
        (".envrc", "added", True),
    }
    patch = held.diff(["edited"]).encode(errors="surrogateescape")
    assert b"+two \xff" in patch and b"agent" not in patch
    box.write("both", "1\n" + "\n" * 9 + "user\n")
    for call in (held.apply, lambda: held.apply(["absent"])):
        with pytest.raises(stockade.StockadeError, match=r"both|absent") as caught:
            call()
        assert (caught.value.run_id, (box.project / "gone").exists()) == (held.run_id, True)
    applied = held.apply(merge=True)
    assert (sorted(applied.applied), applied.held) == (["both", "edited", "gone"], [".envrc"])
    assert (box.project / "both").read_text().split() == ["agent", "user"]
    held.discard()
    assert held.changes() == []
    with pytest.raises(stockade.StockadeError, match="names no run"):
        stockade.Run("other")


def test_a_read_times_out_though_its_pipe_is_emptied_after_the_poll(started, monkeypatch):
    class Beaten:
        """Says once that the pipe is ready, though it is empty."""

        def __init__(self):
            self.answers = [[(0, 1)], []]

        def register(self, *_):
            pass

        def poll(self, _):
            return self.answers.pop(0)

    monkeypatch.setattr("stockade.api.started.Order", lambda *_, **__: Order(["sleep", "601"], ()))
    monkeypatch.setattr("stockade.api.started.select", SimpleNamespace(poll=Beaten, POLLIN=1))
    with pytest.raises(subprocess.TimeoutExpired):
        started.read("file", timeout=1)


@pytest.mark.parametrize("pipe", ["stdout", "stdin"])
def test_a_command_that_uses_the_far_end_of_its_pipe_times_out(started, monkeypatch, pipe):
    """It can open that end through /proc, and get in between a poll and the read or write."""
    select, raced = subprocess._PopenSelector.select, []

    def beaten(selector, timeout=None):
        ready = select(selector, None if not raced else timeout)
        for key, _ in ready if not raced else ():
            mode = os.O_RDONLY if pipe == "stdout" else os.O_WRONLY
            other = os.open(f"/proc/self/fd/{key.fd}", mode | os.O_NONBLOCK)
            raced.append(os.read(other, 9) if pipe == "stdout" else os.write(other, bytes(1 << 20)))
            os.close(other)
        return ready

    process = started.popen(["sh", "-c", "echo; sleep 601"], **{"stdout": DEVNULL, pipe: PIPE})
    system.until(lambda: sleepers(started))
    monkeypatch.setattr(subprocess._PopenSelector, "select", beaten)
    with pytest.raises(subprocess.TimeoutExpired):
        process.communicate(b"text" if pipe == "stdin" else None, timeout=1)
    monkeypatch.undo()
    assert raced and os.get_blocking(getattr(process, pipe).fileno())
    process.kill(), process.communicate()
