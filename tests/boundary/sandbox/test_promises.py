"""Guards of the threat model whose loss the other tests would miss, or see only in a message."""

import marshal
import os
import signal
import socket
import sys

import pytest
from pyroute2 import IPRoute

from stockade.linux import libseccomp
from support import system
from support.box import STOCKADE, ok, refused
from support.network import Web
from support.rules import profile

GATE = system.REPOSITORY / "launcher/stockade/sandbox/bubblewrap/gate.py"
REAL = "ghp_MadeUp0123456789abcdefghijklmnopqrst"


def wrap_bubblewrap(box, line):
    """The line may change `options` and `gate` before the real bubblewrap gets them."""
    box.stub("bwrap", "")
    source = f"""\
        #!/usr/bin/python3
        import os, sys
        options, gate = sys.argv[1:], []
        if options[0] == "--args":
            gate = options[2:]
            options = os.read(int(options[1]), 1 << 20).decode().split("\\0")[:-1]
            {line}
        os.execv("/usr/bin/bwrap", ["bwrap", *options, *gate])
    """
    box.write(box.base / "stubs/bwrap", source, 0o755)


def test_only_its_own_processes_can_be_signalled(box):
    victim = box.start("sleep", "600")
    script = f"kill {victim.pid}; sleep 600 & kill $!; wait $!; echo $?"
    assert ok(box.sh(script)) == f"{128 + signal.SIGTERM}\n"
    assert victim.poll() is None
    ok(box.host("sh", "-c", f"kill {victim.pid}"))
    assert victim.wait(20) == -signal.SIGTERM


def test_no_user_namespace_where_the_filter_cannot_see(user_box):
    """clone3 takes its flags in memory, which a filter cannot read."""
    box = user_box
    if "--disable-userns" not in system.run("bwrap", "--help"):
        pytest.skip("with this bubblewrap, the filter is the only guard")
    policy = box.write(box.outside / "clone3.yaml", "extends: default\nallow: [clone3]\n")
    source = f"""if True:
        import ctypes, os, signal
        for flags in (0, 0x10000000):
            arguments = (ctypes.c_uint64 * 8)(flags, 0, 0, 0, signal.SIGCHLD)
            call = {libseccomp.binding().resolve_syscall(0, "clone3")}
            pid = ctypes.CDLL(None).syscall(call, arguments, ctypes.c_size_t(64))
            print(pid > 0) if pid else os._exit(0)
    """
    assert ok(box.python(source, "--seccomp", policy)).split() == ["True", "False"]
    assert ok(box.host("python3", "-c", source)).split() == ["True", "True"]


def test_root_finds_proc_and_devices_read_only(root_box):
    """It only asks, so it changes nothing on a machine where the guard is broken."""
    source = """if True:
        import os
        for path in ("/proc/sys/kernel/core_pattern", "/proc/meminfo", "/dev/null", "/proc/self"):
            print(bool(os.statvfs(path).f_flag & os.ST_RDONLY))
    """
    assert ok(root_box.python(source)).split() == ["True", "True", "True", "False"]


def test_another_inspected_host_gets_only_the_placeholder(box, serve, network):
    own, other = serve(Web, tls=True), serve(Web, "other.test", tls=True)
    flags = profile(
        box,
        network,
        allow=[own.target, other.target],
        keys={"inspect": "all"},
        credentials=[{"name": "TOKEN", "hosts": [own.target]}],
    )
    script = f'echo $TOKEN; curl -sf -H "Authorization: $TOKEN" {own.url} {other.url}'
    placeholder = ok(box.sh(script, *flags, env={"TOKEN": REAL})).split()[0]
    assert [event["host"] for event in box.events("request")] == ["api.test", "other.test"]
    sent = [headers["Authorization"] for _, _, headers, _ in own.seen + other.seen]
    assert sent == [REAL, placeholder]
    assert placeholder != REAL


def test_review_keeps_writes_from_the_host_during_the_run(box, kind):
    file = box.write("file", "old\n")
    script = "echo new | tee file .mcp.json > /dev/null; echo ready; read x; cat file .mcp.json"
    launcher = box.spawn(script, "--review")
    assert (file.read_text(), os.listdir(box.project)) == ("old\n", ["file"])
    assert launcher.communicate("\n")[0] == "new\nnew\n"
    ok(box.stockade("apply"))
    assert (file.read_text(), os.listdir(box.project)) == ("new\n", ["file"])


@pytest.mark.parametrize(("name", "accepted"), [("folder", True), (".git", False)])
def test_a_malformed_commit_is_not_applied(user_box, kind, name, accepted):
    box = user_box
    box.repository()
    script = f"""
        tree=$(printf '040000 tree %s\\t{name}\\n' $(git rev-parse HEAD:) | git mktree)
        git branch made $(git commit-tree -m made -p HEAD $tree)
    """
    ok(box.sh(script, "--review"))
    done = box.stockade("apply")
    assert bool(box.git("branch", "--list", "made")) == accepted
    if not accepted:
        refused(done, "did not accept")


@pytest.mark.parametrize("loaded", [True, False])
def test_filters_that_were_read_but_not_loaded(box, loaded):
    read = "[os.read(int(options[n]), 1 << 20) for n in (-1, -3)]; del options[-4:]"
    wrap_bubblewrap(box, "pass" if loaded else read)
    done = box.run("touch", "marker")
    assert (box.project / "marker").exists() == loaded
    if not loaded:
        refused(done, "filters are not in place")


def test_a_bubblewrap_that_names_another_sandbox(user_box):
    box = user_box
    other = box.spawn("echo ready; read _")
    tree = system.descendants(other.pid)
    [init] = (pid for pid, (_, name) in tree.items() if name == "stockade-init")
    lie = f"os.write(int(options[1]), b'{{\"child-pid\": {init}}}'); del options[:2]"
    wrap_bubblewrap(box, lie)
    refused(box.run("touch", "marker"), "its gate is no child")
    assert not (box.project / "marker").exists()


@pytest.mark.parametrize("dropped", ["options[:2]", "options[2:4]", "options[:4]"])
def test_a_bubblewrap_that_tells_nothing_of_its_progress(box, dropped):
    wrap_bubblewrap(box, f"assert options[:4:2] == ['--info-fd', '--block-fd']; del {dropped}")
    ok(box.run("true"))


@pytest.mark.parametrize("linked", [False, True])
def test_a_link_besides_loopback_stops_the_start(user_box, linked):
    box = user_box
    hold = f'cd {box.project}; touch held; until [ -e go ]; do sleep 0.01; done; exec "$@"'
    wrap_bubblewrap(box, f"gate[:0] = ['/bin/sh', '-c', {hold!r}, 'sh']")
    launcher = box.start(STOCKADE, "run", "touch", "marker")
    system.until((box.project / "held").exists)
    if linked:
        tree = system.descendants(launcher.pid)
        inside = next(pid for pid, (_, name) in tree.items() if name == "sh")
        with IPRoute() as routes:
            peer = {"ifname": "extra", "net_ns_pid": inside}
            routes.link("add", ifname="extra-outside", kind="veth", peer=peer)
    box.write("go")
    errors = launcher.communicate()[1]
    assert (box.project / "marker").exists() != linked
    assert (launcher.returncode, "besides loopback: extra" in errors) == (125 * linked, linked)


@pytest.mark.parametrize("sent", ["nothing", "streams", "part", "all"])
def test_the_gate_exits_without_the_whole_token(user_box, sent):
    """The gate alone: in a sandbox, the keeper would kill it before it could show this."""
    box = user_box
    launcher, far = socket.socketpair()
    command = [b"touch", b"marker"], [b"/usr/bin/touch"]
    token = marshal.dumps((*command, {}, bytes(box.project)))
    with launcher, far, open(os.devnull) as null:
        words = (sys.executable, "-IS", "-c", GATE.read_text(), far.fileno())
        gate = box.start(*words, pass_fds=[far.fileno()])
        far.close()
        ready, [control], _, _ = socket.recv_fds(launcher, 1, 1)
        assert ready == b"!"
        if sent != "nothing":
            socket.send_fds(launcher, [b"!"], [null.fileno()] * 3)
            launcher.sendall({"part": token[:-1], "all": token}.get(sent, b""))
    assert (gate.wait(20) == 0, (box.project / "marker").exists()) == (sent == "all",) * 2
    os.close(control)
