"""The gateway under many connections, many requests, stalled peers and floods."""

import os
import socket
import socketserver
import subprocess
import textwrap
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from support import helpers, system
from support.box import STOCKADE, USER, Box, ok
from support.network import FAR, Echo, Web
from support.rules import profile

MOST = 2048
# Each thread reserves address space that it never touches, so this cap is far above what is used.
CAPS = ("prlimit", f"--as={8 * 1024**3}", "--cpu=600")


def start(box, source, *flags):
    script = "from load import *\n" + textwrap.dedent(source)
    return box.start(*CAPS, STOCKADE, "run", *flags, "python3", "-c", script, stdin=subprocess.PIPE)


def paused(run):
    """What the helpers use while the script pauses."""
    assert run.stdout.readline() == "ready\n", run.communicate()
    found = helpers.usage(run.pid)
    run.stdin.write("\n")
    run.stdin.flush()
    return found


def finish(run):
    output, errors = run.communicate(timeout=300)
    assert run.returncode == 0, errors
    return output, errors


@pytest.fixture
def stalled(network):
    """The port of a server whose kernel accepts connections, and which never reads or answers."""
    with system.in_network(network.far):
        listener = socket.create_server((FAR["api.test"], 0), backlog=4096)
    with listener:
        yield listener.getsockname()[1]


def test_a_thousand_open_connections(loaded, nginx, size):
    count = size(300, 1000)
    source = f"""
        socket.gethostbyname("api.test")  # starts the direct route's helper and listeners
        refused("other.test"); pause()
        peers = each(lambda n: connect(ROUTES[n % 3], "api.test", 80), range({count}))
        each(get, peers); pause()
        each(get, peers)
        each(lambda peer: peer.close(), peers); pause()
    """
    run = start(loaded, source, "--allow-host", "api.test")
    before, during, after = paused(run), paused(run), paused(run)
    finish(run)
    print(f"{count} connections\nbefore {before}\nduring {during}\nafter  {after}")
    assert during.descriptors >= before.descriptors + 2 * count
    assert after.threads == before.threads
    assert after.descriptors <= before.descriptors + 3
    assert len(loaded.events("close")) == count


@pytest.mark.parametrize("inspect", ["auto", "all"])
def test_memory_and_descriptors_stay_flat(loaded, network, nginx, size, inspect):
    share = size(3, 100)
    source = f"""
        for step in range(10):
            each(hundred_requests, range(step * {share}, (step + 1) * {share}))
            if step in (1, 9): pause()
    """
    run = start(
        loaded, source, *profile(loaded, network, allow=["api.test"], keys={"inspect": inspect})
    )
    early, late = paused(run), paused(run)
    assert f"refused {20 * share} connections" in finish(run)[1]
    print(f"after {200 * share} requests {early}\nafter {1000 * share} requests {late}")
    assert late[1:] == early[1:]
    assert late.megabytes < early.megabytes + 4
    assert len(loaded.events("close")) == 500 * share


def test_a_connection_past_the_limit_is_refused_and_told_why(loaded, stalled):
    source = f"""
        peers = each(lambda _: connect("direct", "api.test", {stalled}), range({MOST - 1}))
        pause()
        peers.append(connect("connect", "api.test", {stalled}))
        print(ask("api.test", {stalled})[1].decode().splitlines()[0], flush=True)
        peers.pop().close()
        print(ask("api.test", {stalled})[1].decode().splitlines()[0])
    """
    run = start(loaded, source, "--allow-host", f"api.test:{stalled}")
    system.until(lambda: list(loaded.state.glob("runs/*/audit.jsonl")))
    system.until(lambda: len(loaded.events()) == MOST - 1, 120)
    assert paused(run).megabytes < 250
    output, summary = finish(run)
    refusal, control = output.splitlines()
    assert "403" in refusal and f"has {MOST} connections open" in refusal
    assert f"has {MOST} connections open" in summary
    assert "200" in control  # a client that gave up on a stalled server keeps no slot


def test_clients_that_never_finish_asking_are_limited_too(loaded, nginx):
    source = f"""
        peers = [plain() for _ in range({MOST + 512 + 20})]
        print(peers[-1].recv(1), flush=True)
        each(lambda peer: peer.close(), peers); pause()
        get(connect("connect", "api.test", 80))
    """
    run = start(loaded, source, "--allow-host", "api.test")
    assert run.stdout.readline() == "b''\n"
    assert paused(run).processes < 10
    assert f"has {MOST + 512} clients" in finish(run)[1]


@pytest.mark.parametrize("tunnel", [False, True])
def test_a_head_past_the_limit_is_refused_and_told_why(loaded, serve, tunnel):
    server = serve(Web)
    source = f"""
        for size in (60_000, 100_000_000):
            peer = connect("connect", "api.test", {server.port}) if {tunnel} else plain()
            peer.sendall(b"GET {server.url}/ HTTP/1.1\\r\\nHost: api.test\\r\\nA: " + b"a" * size)
            peer.sendall(b"\\r\\n\\r\\n")
            print(read_head(peer).decode().splitlines()[0], flush=True)
        pause()
    """
    run = start(loaded, source, "--allow-host", server.target)
    assert "200" in run.stdout.readline()
    assert "head is larger than 64 KiB" in run.stdout.readline()
    assert paused(run).megabytes < 80
    finish(run)
    assert len(server.seen) == 1


class Endless(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(4096)
        head = b"HTTP/1.1 200 OK\r\n\r\n"
        while self.request.send(head + bytes(1 << 20)):
            head = b""


@pytest.mark.parametrize("inspect", ["auto", "all"])
def test_stalled_peers_hold_up_nobody_else(loaded, network, serve, nginx, stalled, inspect):
    endless = serve(Endless)
    endless.handle_error = lambda *_: None
    source = f"""
        peers = [plain() for _ in range(20)]
        each(lambda peer: peer.sendall(b"CONNECT api."), peers)
        for route in ROUTES * 5:
            peers.append(connect(route, "api.test", {endless.port}))
            peers[-1].sendall(b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n")
            peers.append(upload := connect(route, "api.test", {stalled}))
            upload.settimeout(0.1)
            try:
                while True: upload.send(bytes(1 << 20))
            except TimeoutError:
                pass
        hundred_requests(0); pause()
    """
    flags = profile(
        loaded,
        network,
        allow=["api.test:*", *(f"api.test:{p}" for p in (endless.port, stalled))],
        keys={"inspect": inspect},
    )
    run = start(loaded, source, *flags)
    used = paused(run)
    tree = system.descendants(run.pid)
    finish(run)
    print(used)
    assert used.megabytes < 120
    loaded.wait_until_gone(tree)
    assert len(loaded.events("close")) == 80


def test_a_flood_of_one_refusal_is_counted_and_hides_nothing(loaded, nginx, size):
    count = size(1000, 50_000)
    source = f"""
        each(refused, ["other.test"] * {count // 2})
        refused("rare.test"); get(connect("connect", "api.test", 80))
        open(".mcp.json", "w").write("x")
        each(refused, ["other.test"] * {count // 2})
    """
    summary = finish(start(loaded, source, "--allow-host", "api.test"))[1]
    assert f"other.test:443 ({count}x)" in summary
    assert "rare.test:443 (1x)" in summary
    assert "quarantined 1" in summary
    lines = Counter(event["host"] for event in loaded.events())
    print(f"{count} refusals took {lines['other.test']} lines")
    assert lines["other.test"] < 200
    assert (lines["rare.test"], lines["api.test"]) == (1, 1)
    assert f" {count} " in ok(loaded.stockade("log"))


FLOOD = """
    import itertools
    open(".mcp.json", "w").write("x")
    for number in itertools.count():
        refused(f"name{number}.{'a' * 60}.{'b' * 60}.test")
        open("answered", "a").write(f"{number}\\n")
"""


@pytest.mark.parametrize("bound", ["limits.log", "the disk"])
def test_a_flood_of_names_ends_the_run_before_it_fills_the_disk(loaded, bound):
    small = bound == "the disk"
    flags = () if small else loaded.profile("limits: {log: 1M}")
    with system.tmpfs(loaded.mkdir(loaded.state), loaded.uid, "2m" if small else "50m"):
        run = start(loaded, FLOOD, *flags)
        errors = run.communicate(timeout=300)[1]
        assert (run.returncode, "the audit log reached its limit" in errors) == (125, True)
        [log] = loaded.state.glob("runs/*/audit.jsonl")
        assert log.stat().st_size < 1024**2 + 4096
        named = {event["host"].partition(".")[0] for event in loaded.events()}
        answered = (loaded.project / "answered").read_text().split()
        assert len(answered) > 1000
        assert {f"name{number}" for number in answered} <= named
        assert len(loaded.events("quarantine")) == len(loaded.events("end")) == 1
        ok(loaded.run("true"))


def test_streams_that_are_busy_both_ways(loaded, serve, network, size):
    """With small buffers, as on a slow link, each side soon waits for the other."""
    server = serve(Echo)
    source = f"""
        import threading, time
        def echo(_):
            with connect("connect", "api.test", {server.port}) as peer:
                peer.settimeout(20)
                threading.Thread(target=peer.sendall, args=(bytes(6 << 20),), daemon=True).start()
                left = 6 << 20
                while left:
                    left -= len(peer.recv(1 << 16)); time.sleep(0.002)
        print(len(each(echo, range({size(12, 60)}))))
    """
    with small_buffers(None), small_buffers(network.far):
        assert int(finish(start(loaded, source, "--allow-host", server.target))[0]) == size(12, 60)


@contextmanager
def small_buffers(namespace):
    """In one of the tests' own network namespaces."""

    def swap(values):
        with system.in_network(namespace) if namespace else nullcontext():
            files = [Path(f"/proc/sys/net/ipv4/tcp_{name}") for name in ("rmem", "wmem")]
            before = [file.read_text() for file in files]
            for file, value in zip(files, values, strict=True):
                file.write_text(value)
        return before

    usual = swap(["4096 65536 262144"] * 2)
    try:
        yield
    finally:
        swap(usual)


def test_downloads_that_wait_hold_few_of_the_users_pipes(loaded, serve):
    endless = serve(Endless)
    endless.handle_error = lambda *_: None
    source = f"""
        peers = [connect("direct", "api.test", {endless.port}) for _ in range(40)]
        for peer in peers:
            peer.sendall(b"\\0\\n")
            assert len(peer.makefile("rb").read(2 << 20)) == 2 << 20
        pause()
    """
    run = start(loaded, source, "--allow-host", endless.target)
    assert run.stdout.readline() == "ready\n", run.communicate()
    gateway = helpers.named(run.pid, "gateway")[0]
    assert 2 <= system.run("ls", "-l", f"/proc/{gateway}/fd").count("pipe:") <= 2 * 8 + 1
    run.communicate("\n")


def test_a_gateway_that_may_start_no_more_threads_lives_on(serve):
    server = serve(Echo)
    source = f"""
        import socket
        peers = [socket.create_connection(("api.test", {server.port})) for _ in range(60)]
        print(peers[-1].recv(1))
    """
    with closing(Box(USER + 1 + os.getpid() % 10_000)) as box:  # the limit counts a user's all
        flags = ("--allow-host", server.target, "python3", "-c", textwrap.dedent(source))
        done = box.host("prlimit", "--nproc=40", STOCKADE, "run", *flags)
    assert (ok(done), "start no more threads" in done.stderr) == ("b''\n", True)
