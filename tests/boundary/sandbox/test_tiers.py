"""The same boundary with each kind of isolation. A guest boots slowly, so each test tries much.

`scripts/tiers` runs the other suites in the guests too.
"""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time

import pytest

from support import system, tiers
from support.box import CANARY, STOCKADE, never_ran, ok, refused
from support.console import Console
from support.graphs import agent, run_graph, write_graph
from support.model import messages_api
from support.network import Web
from support.rules import profile

pytestmark = pytest.mark.skipif(not tiers.FOLDER.exists(), reason="it needs Debian on x86-64")
REAL = "ghp_MadeUp0123456789abcdefghijklmnopqrst"
SLOW_VM = pytest.param("vm", marks=pytest.mark.slow)
every = pytest.mark.parametrize("isolation", ["namespaces", "gvisor", "vm"])
each = pytest.mark.parametrize("isolation", ["namespaces", "gvisor", SLOW_VM])
guests = pytest.mark.parametrize("isolation", ["gvisor", SLOW_VM])
CALLS = """if True:
    import ctypes, errno, os, socket
    libc = ctypes.CDLL(None, use_errno=True)
    for call in (lambda: libc.unshare(0x10000000), lambda: libc.chroot(b"/"), lambda: libc.socket(40, 1, 0)):
        print(call(), errno.errorcode[ctypes.get_errno()])
    print(libc.unshare(0x400), os.getuid(), os.stat(".").st_uid)
"""  # noqa: E501


def inside(box, line, **options):
    return box.stockade("exec", "work", "-c", line, **options)


def fetch(port):
    with socket.create_connection(("127.0.0.1", port), 30) as server:
        server.sendall(b"GET /file HTTP/1.0\r\n\r\n")
        return server.makefile("rb").read()


@every
def test_files_network_and_calls(user_box, serve, network, isolation):
    box, own, other = user_box, serve(Web, tls=True), serve(Web, "other.test")
    local, later = (serve(Web, "127.0.0.1") for _ in range(2))
    box.repository({".envrc": "kept\n"})
    (
        box.write(".env"),
        box.write(box.home / ".ssh/key"),
        box.write(box.outside / "granted", "shown\n"),
    )
    credentials = [{"name": "TOKEN", "hosts": [own.target]}]
    flags = [*tiers.use(box, isolation), "--read", box.outside, "--forward", str(local.port)]
    flags += profile(box, network, allow=[own.target], credentials=credentials)
    box.detach(*flags, "--publish", "0:8000", env={"TOKEN": REAL, "OTHER": CANARY})

    boot_id = "/proc/sys/kernel/random/boot_id"
    shared = ok(inside(box, f"cat {boot_id}")) == system.run("cat", boot_id)
    assert shared == (isolation == "namespaces")
    line = f"""
        cat {box.outside}/granted .env ~/.ssh/key; env; touch {box.outside}/made; echo x >> .envrc
        rm .envrc .env; mv .envrc .env .git/config /tmp; mv .git moved.git; mv .envrc other
        mkdir sub; echo made > sub/new; mv sub moved; echo x > .mcp.json; git add moved; git commit -qm x
    """  # noqa: E501
    said = ok(inside(box, line))
    assert said.startswith("shown\n") and CANARY not in said and REAL not in said
    assert (os.listdir(box.outside), (box.project / ".envrc").read_text()) == (
        ["granted"],
        "kept\n",
    )
    assert box.git("show", "HEAD:moved/new") == "made\n"
    system.until(lambda: not (box.project / ".mcp.json").exists())
    said = ok(box.stockade("exec", "work", "python3", "-IS", "-c", CALLS)).split()
    assert said == ["-1", "EPERM"] * 2 + ["-1", "EAFNOSUPPORT", "0", str(box.uid), str(box.uid)]

    line = f"""
        for way in '' '--noproxy *'; do
          set -f; curl -sf $way -H "Authorization: $TOKEN" {own.url} {other.url}
        done
        curl -sf --noproxy '*' http://198.51.100.11:{other.port} {later.url} {local.url}
        python3 -m http.server 8000 >/dev/null 2>&1 &
    """
    assert (ok(inside(box, line)), other.connections, later.connections) == ("hello\n" * 3, 0, 0)
    assert [headers["Authorization"] for _, _, headers, _ in own.seen] == [REAL] * 2
    [published] = box.events("publish")
    system.until(lambda: not inside(box, "curl -sf localhost:8000").returncode, 60)
    assert fetch(published["port"]).endswith(b"\r\n\r\none\n")
    ok(box.stockade("allow", "--forward", str(later.port)))
    system.until(lambda: inside(box, f"curl -sf {later.url}").stdout == "hello\n")
    assert "other.test" in box.stockade("stop").stderr
    assert [event["status"] for event in box.events("end")] == [124]


@each
def test_arguments_streams_signals_and_statuses(box, isolation):
    flags, data = tiers.use(box, isolation), os.urandom(3_000_000)
    line = 'cat; printf "%s|" "$@" >&2; ls /proc/self/fd >&2; (sleep 600 &); exit 7'
    done = box.run(*flags, "sh", "-c", line, "sh", "a b", "", b"\xff", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr) == (
        7,
        True,
        b"a b||\xff|0\n1\n2\n3\n",
    )
    done = box.run(*flags, "absent")
    assert (done.returncode, done.stderr) == (
        127,
        "stockade: absent: not found inside the sandbox\n  it is not on your PATH outside either\n",
    )
    run = box.spawn("trap 'echo term; kill -9 $$' TERM; sleep 600 & echo ready; wait", *flags)
    tree = system.descendants(run.pid)
    run.terminate()
    assert (run.communicate()[0], run.returncode) == ("term\n", 137)
    assert not tree.keys() & system.processes().keys()
    done = box.sh("trap 'echo asked; exit' TERM; sleep 600 & wait", *flags, "--timeout", "3s")
    assert (done.returncode, done.stdout) == (124, "asked\n")


@each
def test_input_that_the_command_leaves_is_there_for_the_next_reader(user_box, isolation):
    run = f"{STOCKADE} run {' '.join(map(str, tiers.use(user_box, isolation)))} -c"
    user_box.write("lines", "1\n2\n3\n4\n")
    line = f"""
        {{ read x; {run} 'head -1; test -f /dev/stdin && echo file'; cat; }} < lines
        seq 40000 | {{ {run} 'head -c 108894 | tail -1; read x; echo $x'; head -1; }}
    """
    assert ok(user_box.host("sh", "-c", line)) == "2\nfile\n3\n4\n20000\n20001\n20002\n"


@each
def test_the_terminal(user_box, isolation):
    flags = " ".join(map(str, tiers.use(user_box, isolation)))
    shell = Console(user_box, "bash", "--norc", "-i", PS1="host$ ")
    shell.expect(r"host\$ ")
    modes = shell.modes()
    resized = "until stty size | grep -q 97; do sleep 0.05; done"
    line = f"echo $((6*7)); read x; echo got $x; {resized}; stty size; exec cat"
    shell.type(f"{STOCKADE} run {flags} -c '{line}'\n"), shell.expect(r"42\r\n", 120)
    shell.type("ab\x7fc\n"), shell.expect("got ac")
    shell.resize(31, 97), shell.expect("31 97")
    shell.type("twice\n"), shell.expect(r"twice\s+twice")
    shell.type("\x1a"), shell.expect(r"(?s)Stopped.*host\$ ")
    shell.type("fg\n"), shell.expect("cat'")
    system.until(lambda: not shell.modes()[3] & 1)  # ISIG
    shell.type("again\n"), shell.expect(r"again\s+again")
    shell.type("\x03"), shell.expect(r"host\$ ")
    assert shell.modes() == modes
    shell.type("echo $?.\n"), shell.expect(r"130\.")


@each
def test_the_api_and_review(user_box, isolation):
    box = user_box
    box.repository({"folder/file": "old\n"})
    source = """if True:
        import stockade, subprocess, sys
        with stockade.Sandbox([sys.argv[1], {"workspace": "review"}]).start() as box:
            box.write("new", "made\\n"), box.write("/dev/shm/a/b", bytes(1_000_000))
            for _ in range(10):  # its output races the news that it has started
                assert box.read("/dev/shm/a/b") == bytes(1_000_000)
            box.run(["git", "mv", "folder", "moved"], check=True)
            try:
                box.run(["sh", "-c", "(setsid sleep 601 &); sleep 601"], timeout=3)
            except subprocess.TimeoutExpired:
                print(box.run(["pgrep", "-f", "sleep 60[1]"]).returncode, flush=True)
            print(box.run(["sh", "-c", "pkill -9 -f pytho[n]; kill -9 -1; sleep 600"]).returncode, flush=True)
            box.run(["cat"], input=b"on\\n")
    """  # noqa: E501
    [_, chosen] = tiers.use(box, isolation)
    assert ok(box.host(sys.executable, "-c", source, chosen)) == "1\n137\non\n"
    assert sorted(os.listdir(box.project)) == [".git", "file", "folder"]
    ok(box.stockade("apply"))
    assert box.git("status", "-s") == "R  folder/file -> moved/file\n?? new\n"


@each
def test_a_hidden_file_stays_hidden_when_the_host_saves_it(user_box, isolation):
    box = user_box
    env = box.write(".env", "A=1\n")
    run = box.spawn("cat .env >&2; echo ready; read x; cat .env file", *tiers.use(box, isolation))
    box.write("draft").rename(env), box.write("file", "saved\n")
    system.until(lambda: box.events("remount") or run.poll())
    output, errors = run.communicate("\n")
    assert (run.returncode, output) == (0, "# Hidden by Stockade.\nsaved\n"), errors


@guests
def test_verify_shows_the_other_kernel(box, isolation):
    box.repository({".envrc": ""}), box.write(".env")
    report = json.loads(box.stockade("verify", "--json", *tiers.use(box, isolation)).stdout)
    assert [probe for probe in report["probes"] if not probe["ok"]] == []
    [kernel] = (probe for probe in report["probes"] if probe["subject"] == "kernel")
    assert kernel["observed"]["command"] == "its own"


@guests
def test_the_run_ends_when_its_kernel_dies(user_box, isolation):
    run = user_box.spawn("echo ready; sleep 600", *tiers.use(user_box, isolation))
    for pid, (_, name) in system.descendants(run.pid).items():
        if name in ("runsc", "exe", "qemu-system-x86"):
            subprocess.run(["kill", "-9", str(pid)], capture_output=True)
    assert ("died" in run.communicate()[1], run.returncode) == (True, 125)


@guests
def test_the_guest_cannot_reach_what_runs_it(root_box, isolation):
    line = """
        ls -A /run/stockade/gvisor /proc/*/root/run/stockade/gvisor; cat /proc/[0-9]*/comm
        test -w /proc/sys/kernel/core_pattern && echo writable; grep Cap /proc/self/status
    """
    said = ok(root_box.sh(line, *tiers.use(root_box, isolation)))
    assert "stockade-init" in said and not re.search("runsc|state|qemu|writable", said)
    assert set(re.findall(r"Cap\w+:\s+(\w+)", said)) == {"0" * 16}


def test_an_overlay_in_gvisor_shows_nothing_under_its_covers(user_box):
    source = """if True:
        import ctypes, os
        libc = ctypes.CDLL(None)
        os.mkdir("/tmp/empty"), os.mkdir("/tmp/both")
        assert not libc.unshare(0x10020000)
        assert not libc.mount(b"x", b"/tmp/both", b"overlay", 0, b"lowerdir=/:/tmp/empty")
        print(*(os.listdir(f"/tmp/both/{path}") for path in ("proc", "run/stockade/gvisor")))
    """
    flags = (*tiers.use(user_box, "gvisor"), "--seccomp", "nested")
    assert ok(user_box.run(*flags, "python3", "-IS", "-c", source)) == "[] []\n"


@pytest.mark.slow
def test_machines_from_one_snapshot_have_their_own_time_folders_and_random_numbers(user_box):
    box, flags = user_box, tiers.use(user_box, "vm")
    line = "date +%s; cat /proc/sys/kernel/random/boot_id file; od -An -N8 -tx8 /dev/urandom"

    def wake(name):
        began, folder = time.time(), box.write(box.base / name / "file", f"{name}\n").parent
        now, boot, text, random = ok(box.sh(line, *flags, cwd=folder)).split()
        assert began - 2 < int(now) < time.time() + 2 and text == name
        [saved] = box.state.glob("cache/snapshot-*")
        return saved, saved.stat().st_ino, {boot, random}

    for number in range(5):
        os.utime(box.write(box.state / f"cache/snapshot-old{number}"), (number, number))
    ok(box.run(*flags, "true"))
    old = sorted(box.state.glob("cache/snapshot-old*"))
    assert [path.name[-1] for path in old] == ["2", "3", "4"]
    for path in old:
        path.unlink()
    (saved, first, ours), (_, second, theirs) = wake("one"), wake("two")
    assert first == second and not ours & theirs
    os.truncate(saved, saved.stat().st_size // 2)
    refused(never_ran(box.run(*flags, "true")), "did not start")
    assert not saved.exists()


@each
def test_tmp_takes_sockets_and_pipes_and_shows_what_is_granted_in_it(user_box, isolation):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        user_box.write(f"{name}/shown/file", "granted\n"), user_box.write(f"{name}/other")
        line = f"""
            cd /tmp; mkfifo pipe; socat UNIX-LISTEN:socket PIPE:pipe &
            echo sent | socat - UNIX-CONNECT:socket,retry=600,interval=0.1 > /dev/null && echo joined
            cat {name}/shown/file {name}/other; touch {name}/shown/made; ls {name}/shown
        """  # noqa: E501
        done = user_box.sh(line, *tiers.use(user_box, isolation), "--read", f"{name}/shown")
    assert ok(done) == "joined\ngranted\nfile\n"


@each
def test_an_open_file_is_the_same_on_both_sides(user_box, isolation):
    box, source = (
        user_box,
        """if True:
        import mmap, os, time
        file, mapped = open("file", "r+b", 0), open("mapped", "r+b", 0)
        file.write(file.read().upper()), print("ready", flush=True), input()
        print(os.pread(file.fileno(), 99, 0).decode(), flush=True)
        (memory := mmap.mmap(mapped.fileno(), 3)).write(b"new")
        os._exit(0) if os.fork() else time.sleep(600)
    """,
    )
    file, mapped = box.write("file", "a"), box.write("mapped", "old")
    run = box.spawn(f"exec python3 -IS -c {shlex.quote(source)}", *tiers.use(box, isolation))
    assert file.read_text() == "aA"
    file.write_text("the host's")
    assert (run.communicate("\n")[0], mapped.read_text()) == ("the host's\n", "new")


@guests
def test_learn(user_box, serve, isolation):
    box, server, local = user_box, serve(Web), serve(Web, "localhost")
    wanted = box.write(box.outside / "wanted")
    forged = '1 open("\\x00", O_RDONLY) = -1 ENOENT'
    line = f"""
        cat {wanted}; curl -fs {server.url} {local.url}; echo | socat - UDP:198.51.100.7:53
        for trace in /var/tmp/.stockade-*; do echo '{forged}' >> $trace; truncate -s 1T $trace; done; exit 3
    """  # noqa: E501
    report = json.loads(ok(box.stockade("learn", "--json", *tiers.use(box, isolation), "-c", line)))
    assert {rule["value"] for rule in report["rules"]} == {
        str(wanted),
        server.target,
        str(local.port),
    }
    assert (report["status"], server.connections, local.connections) == (3, 0, 0)


@pytest.mark.slow
def test_limits_size_the_machine(user_box):
    flags = (*tiers.use(user_box, "vm"), *user_box.profile("limits: {memory: 400M, cpus: 1}"))
    line = "nproc; grep MemTotal /proc/meminfo; python3 -c 'b\"x\" * 500_000_000'; echo $?"
    cpus, _, kilobytes, _, status = ok(user_box.sh(line, *flags)).split()
    assert (cpus, 300_000 < int(kilobytes) < 409_600, status != "0") == ("1", True, True)


@guests
def test_a_kill_at_the_memory_limit_is_reported(root_box, isolation):
    flags = (*tiers.use(root_box, isolation), *root_box.profile("limits: {memory: 256M}"))
    grow = "print('began', flush=True); [b'x' * 1_000_000 + bytes(n) for n in range(600)]"
    done = root_box.run(*flags, "python3", "-IS", "-c", grow)
    statuses = (137, 1) if isolation == "gvisor" else (137,)  # the whole guest, or the one process
    assert (done.returncode in statuses, done.stdout) == (True, "began\n"), done.stderr
    assert "killed at the memory limit of 256M" in done.stderr


def test_nothing_weaker_is_started_in_its_place(user_box):
    box = user_box

    def never(*flags, words):
        refused(never_ran(box.run(*flags, "touch", "marker")), *words)

    box.mkdir(box.base / "few")
    for name in ("bwrap", "socat", "git"):
        box.link(box.base / "few" / name, f"/usr/bin/{name}")
    box.env["PATH"] = f"{box.base}/few"
    never("--isolation", "gvisor", words=["runsc was not found", "install"])
    never("--isolation", "vm", words=["qemu-system-x86_64 was not found"])
    never("--isolation", "gvisr", words=["gvisor"])
    box.stub("runsc", "echo runsc version 0.0~20221219.0")
    never("--isolation", "gvisor", words=["older than", "Debian 13"])
    # One that runs the guest's init on this kernel, or only says that it has.
    for boot in ("$(cat /proc/sys/kernel/random/boot_id)", "another"):
        said = (
            f'echo runsc version release-20250101.0; [ "$2" ] || exit; echo stockade-guest: {boot}'
        )
        box.stub("runsc", f"{said}; sleep 600")
        never("--isolation", "gvisor", words=["failed its check", "gVisor is not running"])
    vm = tiers.use(box, "vm")
    real = tiers.kernel()
    drivers = f"lib/modules/{real.name.removeprefix('vmlinuz-')}"
    for name in ("modules.dep", "modules.builtin"):
        box.link(box.outside / drivers / name, tiers.FOLDER / drivers / name)
    box.link(box.outside / drivers / "kernel", box.link("built", tiers.FOLDER / drivers / "kernel"))
    copy = box.write(box.outside / "boot/vmlinuz", real.read_bytes())
    for text, words in (
        (f"vm: {{kernel: {copy}}}", ["the driver", "a sandbox can write"]),
        (f"vm: {{kernel: {box.write(box.outside / 'text')}}}", ["not a Linux kernel"]),
        (f"vm: {{kernel: {box.write('planted')}}}", ["a sandbox can write"]),
        ("vm: {kernel: /absent}", ["cannot be read"]),
        ("limits: {processes: 10}", ["cannot limit processes"]),
        ("limits: {memory: 100M}", ["256M"]),
        ("filesystem: {devices: [/dev/kmsg]}", ["cannot pass a device"]),
    ):
        never(*vm, *box.profile(text), words=words)
    # The mount keeps it from KVM, on a machine that has it.
    without = "[ ! -e /dev/kvm ] || mount --bind /etc/shadow /dev/kvm"
    done = box.under_mounts(
        without, "run", *vm, *box.profile("vm: {emulate: false}"), "touch", "marker"
    )
    refused(done, "/dev/kvm", "emulate: true")
    refused(box.stockade("learn", *vm, "--seccomp", "strict", "touch", "marker"), "needs ptrace")
    assert not (box.project / "marker").exists()


@pytest.mark.parametrize("own_kernel", [False, True])
def test_a_runsc_that_is_running_must_also_answer_from_another_kernel(user_box, own_kernel):
    """Compiled, since the check of a process's program already catches a script."""
    box = user_box
    boot = "another" if own_kernel else system.run("cat", "/proc/sys/kernel/random/boot_id").strip()
    said = f"runsc version release-20250101.0\\nstockade-guest: {boot}"
    body = f'puts("{said}"); fflush(stdout); if (count > 2) pause();'
    source = f"#include <stdio.h>\n#include <unistd.h>\nint main(int count, char **_) {{ {body} }}"
    box.stub("runsc", "")
    ok(box.host("gcc", "-x", "c", "-o", box.base / "stubs/runsc", "-", input=source))
    done = never_ran(box.run("--isolation", "gvisor", "true"))
    refused(done, "does not answer" if own_kernel else "gVisor is not running")


def test_doctor_reports_each_tier(user_box):
    box = user_box
    box.write(box.home / ".config/stockade/config.yaml", tiers.profile("namespaces"))

    def found():
        report = json.loads(ok(box.stockade("doctor", "--json")))
        return {each["name"]: each["ok"] for each in report["isolation"]}

    box.stub("runsc", "exit 1"), box.stub("qemu-system-x86_64", "echo QEMU emulator version 6.2.0")
    assert found() == {"gvisor": False, "vm": False}
    box.env["PATH"] = "/usr/bin:/bin"
    tiers.use(box, "namespaces")
    assert found() == {"gvisor": True, "vm": True}


def test_a_lock_is_a_floor(user_box, manage):
    box = user_box
    vm = tiers.use(box, "vm")
    manage.write_text("isolation: gvisor\nlocked: [isolation]\n")
    done = box.run("--isolation", "namespaces", "uname", "-r")
    assert os.uname().release not in ok(done) and "namespaces is dropped" in done.stderr
    assert "in a virtual machine" in ok(box.stockade("explain", *vm))
    manage.write_text(tiers.profile("vm") + "locked: [isolation]\n")
    done = box.stockade("explain", "--isolation", "gvisor", *box.profile("vm: {kernel: /other}"))
    assert str(tiers.kernel()) in ok(done) and "vm.kernel is dropped" in done.stderr


@guests
def test_a_setup_runs_in_its_agents_kind_of_guest(user_box, isolation):
    box, line = user_box, "cat /proc/sys/kernel/random/boot_id"
    first = {"run": ["sh", "-c", f"{line} > ~/setup"]}
    own = [str(tiers.use(box, isolation)[1])]
    write_graph(box, fix=agent(f"cat ~/setup > seen; {line} >> seen", setup=first, profile=own))
    run_graph(box)
    assert (
        len({*(box.project / "seen").read_text().split(), system.run(*line.split()).strip()}) == 3
    )


def test_each_agent_of_a_graph_has_its_own(user_box):
    box = user_box
    [_, guest] = tiers.use(box, "gvisor")
    line = "uname -r > {0}-kernel"
    agents = {
        "plain": {"run": ["sh", "-c", line.format("plain")]},
        "guest": {"profile": [str(guest)], "run": ["sh", "-c", line.format("guest")]},
    }
    ok(
        box.stockade(
            "graph", "run", box.write(box.outside / "graph.yaml", json.dumps({"agents": agents}))
        )
    )
    plain, other = ((box.project / f"{name}-kernel").read_text() for name in agents)
    assert plain == f"{os.uname().release}\n" != other


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["gvisor", "vm"])
def test_a_real_agent_completes_a_task(user_box, serve, isolation):
    box = user_box
    signal.alarm(1200)  # emulated, it takes minutes
    source = box.write("app.py", "answer = 41\n")
    edit = {"file_path": str(source), "old_string": "41", "new_string": "42"}
    steps = [("Bash", {"command": "uname -r > kernel"}), ("Read", {"file_path": str(source)})]
    api = serve(messages_api([*steps, ("Edit", edit)]))
    box.env["PATH"] += f":{system.TOOLS}/node/node_modules/.bin"
    words = (*tiers.use(box, isolation), "claude", "-p", "Go.", "--dangerously-skip-permissions")
    run = box.start(
        STOCKADE, "run", *words, env={"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": REAL}
    )
    output, errors = run.communicate()
    assert ("All done." in output, source.read_text()) == (True, "answer = 42\n"), errors
    assert (box.project / "kernel").read_text() != f"{os.uname().release}\n"
