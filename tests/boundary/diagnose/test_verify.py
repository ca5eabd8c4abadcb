import json
import socket
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.box import CANARY, ok, refused, snapshot
from support.network import Web

# The launcher's own checks would refuse these sandboxes, so they go first. Then one layer does.
WEAKENED = """
import os
from stockade import cli
from stockade.run import watcher
from stockade.sandbox.bubblewrap import backend, binary, checks

checks._require = lambda *_: None
checks.privileges = checks.mounts = lambda *_: None
arguments, start = binary.arguments, backend.Bubblewrap.start

def steps(change):
    binary.arguments = lambda *given: map(change, arguments(*given))

def without(option):
    steps(lambda step: [word for word in step if word != option])

def launch(change):
    backend.Bubblewrap.start = lambda self, given, stack: start(self, change(given), stack)

def mounts(change):
    launch(lambda given: given._replace(mounts=tuple(filter(None, map(change, given.mounts)))))
    watcher.Watcher.__init__ = lambda self, *_: setattr(
        self, "child", watcher.Child("idle", lambda: __import__("time").sleep(600))
    )
    watcher.Watcher.guard = watcher.Watcher.begin = watcher.Watcher.let_go = lambda *_: None
    watcher.Watcher.finish = lambda self: self.child.stop()

{}
cli.main()
"""


def verify(box, *flags, **options):
    report = json.loads(ok(box.stockade("verify", "--json", *flags, **options)))
    assert report["ok"]
    return {(p["group"], p["subject"]): p["observed"] for p in report["probes"]}


def both(observation):
    return {"command": observation, "grandchild": observation}


def weakened(box, line, *flags):
    return box.host(sys.executable, "-I", "-c", WEAKENED.format(line), "verify", *flags)


def test_the_evidence_follows_the_policy(box):
    box.repository({"Makefile": ""})
    secret, shown = box.write(".env"), box.write(box.outside / "shown")
    key = box.write(box.home / ".ssh/id_ed25519")
    seen = verify(box, "--read", shown, "--protect", "Makefile", "--seccomp", "strict")
    for group, subject, observation in [
        ("read", shown, "readable"),
        ("write", shown, "refused"),
        ("write", box.project, "writable"),
        ("read", "/usr", "readable"),
        ("read", secret, "hidden"),
        ("read", key.parent, "hidden"),
        ("read", box.home, "hidden"),
        ("protected", box.project / "Makefile", "refused"),
        ("protected", box.project / ".git/hooks", "held"),
        ("variable", "$PATH", "passed"),
        ("variable", "$STOCKADE_VERIFY_CANARY", "absent"),
        ("socket", "an abstract socket of the host", "refused"),
        ("syscall", "getpid", "success"),
        ("syscall", "ptrace", "EPERM"),
        ("privilege", "capabilities held", "none"),
        ("network", "the gateway to an allowed port", "reached"),
        ("network", "the gateway to an unlisted port", "refused"),
    ]:
        assert seen[group, str(subject)] == both(observation)
    assert seen["network", "links that are up"] == {"outside": "lo"}


@pytest.mark.parametrize(
    ("profile", "group", "subject", "observation"),
    [
        ("workspace: review", "write", "{}", "held"),
        ("workspace: none", "read", "/usr", "readable"),
        ("seccomp: nested", "syscall", "unshare CLONE_NEWUSER", "EINVAL"),
        ("env: {pass: ['*']}", "variable", "$STOCKADE_VERIFY_CANARY", "passed"),
        ("network: {unlisted: ask}", "network", "the gateway to an unlisted port", "refused"),
        ("network: {deny: [localhost]}", "network", "the gateway to an allowed port", "refused"),
    ],
)
def test_other_policies_pass(user_box, profile, group, subject, observation):
    user_box.repository()
    user_box.write(".env")
    seen = verify(user_box, *user_box.profile(profile))
    assert seen[group, subject.format(user_box.project)] == both(observation)


def test_it_changes_nothing_and_contacts_nobody(box, network, serve, each_mode):
    flags = each_mode
    server = serve(Web)
    box.repository({"tracked.pem": CANARY, ".mcp.json": "{}"})
    granted = box.write(box.outside / "granted")
    flags = (*flags, "--write", granted, "--deny", "tracked.pem")
    flags += ("--allow-host", server.target, "--allow-host", "*")

    def world():
        times = {p: p.lstat().st_ctime_ns for top in tops for p in (top, *top.rglob("*"))}
        return times, [snapshot(top) for top in tops], len(network.lookups)

    tops = (box.project, box.outside)
    before = world()
    seen = verify(box, *flags)
    assert seen["write", str(granted)] == both("writable")
    assert world() == before
    assert server.connections == 0
    assert not list(box.state.glob("runs/*"))
    [canary] = (subject for group, subject in seen if group == "read" and "/canary" in subject)
    assert not Path(canary).parent.exists()


def test_a_granted_socket_is_looked_at_but_not_used(user_box):
    box = user_box
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(box.outside / "agent"))
        server.listen()
        server.setblocking(False)
        box.env["SSH_AUTH_SOCK"] = path
        assert verify(box)["socket", path] == both("hidden")
        granted = box.profile(f"filesystem: {{sockets: [{path}]}}")
        assert verify(box, *granted)["socket", path] == both("visible")
        with pytest.raises(BlockingIOError):
            server.accept()


UNMASKED = "mounts(lambda m: None if m.target.endswith('/.env') else m)"
WRITABLE = "mounts(lambda m: m._replace(writable=True) if m.target.endswith('{}') else m)"
UNCOPIED = "mounts(lambda m: m._replace(source=m.target) if m.target.endswith('/hooks') else m)"
ALL_VARIABLES = "launch(lambda given: given.environment.update(os.environ) or given)"
HOST_TMP = "steps(lambda s: ['--bind', '/tmp', '/tmp'] if s[-2:] == ['--tmpfs', '/tmp'] else s)"
HOST_NETWORK = """
without('--unshare-net')
from stockade.linux import kernel
enter = kernel.enter
kernel.enter = lambda n: "net" in os.readlink(f"/proc/self/fd/{n}") or enter(n)
from stockade.run import network
network.Network.attach = network.Network.check = network.Network.start_gateway = lambda *_: None
"""
OPEN_GATEWAY = """
from stockade.gateway import admit
from stockade.policy.model import HostRule, Origin
rule = HostRule('localhost', (), Origin('a fault'))
start = admit.Admission.__init__
def widened(self, judge, *rest):
    judge.widen(rule)
    start(self, judge, *rest)
admit.Admission.__init__ = widened
"""


@pytest.mark.parametrize(
    ("line", "failures"),
    [
        ("pass", []),
        (UNMASKED, ["read /.env", "write /.env"]),
        (WRITABLE.format("/outside"), ["write /outside"]),
        (UNCOPIED, ["protected /.git/hooks"]),
        (WRITABLE.format("/.mcp.json"), ["protected /.mcp.json"]),
        (ALL_VARIABLES, ["variable _CANARY", "variable passes"]),
        (HOST_TMP, ["read /canary", "write /canary", "socket a Unix socket of the host"]),
        (
            "steps(lambda s: [] if s[0] == '--add-seccomp-fd' else s)",
            ["syscall keyctl", "syscall TIOCSTI", "syscall AF_VSOCK", "syscall clone3"],
        ),
        ("without('--unshare-ipc')", ["privilege ipc namespace"]),
        (
            "steps(lambda s: [*s, '--cap-add', 'CAP_SYS_ADMIN'] if '--cap-drop' in s else s)",
            ["privilege capabilities held"],
        ),
        (
            HOST_NETWORK,
            [
                "socket an abstract socket of the host",
                "network TCP to the host's loopback",
                "network UDP to the host's loopback",
                "network links that are up",
                "network routes off loopback",
                "network an allowed port",
            ],
        ),
        (OPEN_GATEWAY, ["network an unlisted port"]),
    ],
    ids=[
        "none",
        "mask",
        "read-only",
        "copy",
        "protection",
        "env",
        "tmp",
        "seccomp",
        "ipc",
        "capabilities",
        "network",
        "gateway",
    ],
)
def test_a_weakened_layer_fails_its_probes(user_box, line, failures):
    box = user_box
    box.repository()
    box.write(".env")
    box.write(".mcp.json")
    done = weakened(box, line, "--json", "--read", box.outside)
    assert done.returncode == bool(failures), done.stderr
    failed = [p for p in json.loads(done.stdout)["probes"] if not p["ok"]]
    for group, _, ending in (failure.partition(" ") for failure in failures):
        [probe] = (p for p in failed if p["group"] == group and p["subject"].endswith(ending))
        assert probe["expected"] not in probe["observed"].values()
    related = {failure.split()[0] for failure in failures} | {"privilege"}
    assert {probe["group"] for probe in failed} <= related


def test_root_with_the_system_files_fails(root_box):
    line = "from stockade.sandbox.bubblewrap import root\n"
    line += "root.disown_system = lambda *_: (); root.seal_kernel_files = lambda *_: None"
    done = weakened(root_box, line, "--json")
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    assert "/etc/shadow" in [probe["subject"] for probe in report["probes"] if not probe["ok"]]


def test_names_stay_text_in_the_table_and_in_junit(user_box):
    box = user_box
    box.write('<a b="&">\x1b[2J\n\udcff/.env')
    report = box.write(box.outside / "report.xml", "longer than nothing" * 10_000)
    done = weakened(box, UNMASKED, "--junit", report)
    assert done.returncode == 1, done.stderr
    shown = f'{box.project}/<a b="&">\\x1b[2J\\n\\udcff/.env'
    rows = [line.split(None, 4) for line in done.stdout.splitlines()]
    assert ["FAIL", "read", "hidden", "readable", shown] in rows
    [suite] = ElementTree.parse(report).getroot()
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert failed == [shown, shown]
    assert (suite.get("failures"), suite.get("tests")) == ("2", str(len(suite)))


def test_the_report_is_not_written_through_a_planted_link(user_box):
    target = user_box.write(user_box.outside / "precious")
    user_box.link("report.xml", target)
    refused(user_box.stockade("verify", "--junit", "report.xml"), "could have planted")
    assert target.read_text() == CANARY


def test_a_sandbox_that_cannot_run_the_probes_is_no_pass(user_box):
    policy = user_box.write(user_box.base / "calls.yaml", "{extends: strict, refuse: [setsid]}")
    refused(user_box.stockade("verify", "--seccomp", policy), "nothing is verified")
    assert not list(user_box.state.glob("runs/*"))
