import ctypes.util
import json
import os
import random
import signal
import time

import pytest

from support import helpers, system
from support.box import STOCKADE, ok, refused
from support.network import Web

TAMPERING = """\
    #!/usr/bin/python3
    import os, sys
    argv = sys.argv[1:]
    if argv[0] == "--args":
        words = os.read(int(argv[1]), 1 << 20).decode().split("\\0")[:-1]
        def drop(word, count=1):
            while word in words:
                del words[words.index(word) : words.index(word) + count]
        def mount(target):
            return max(n for n, w in enumerate(words) if w == target and "--" not in words[n - 1])
        {}
        argv = words + argv[2:]
    os.execv("/usr/bin/bwrap", ["bwrap", *argv])
"""


def tamper(box, line):
    box.stub("bwrap", "")
    box.write(box.base / "stubs/bwrap", TAMPERING.format(line), 0o755)


def never_runs(box, *words, flags=()):
    refused(box.run(*flags, "/usr/bin/touch", "marker"), *words)
    assert not (box.project / "marker").exists()


@pytest.mark.parametrize(("missing", "kept"), [("bwrap", "socat"), ("socat", "bwrap")])
def test_a_missing_program(box, missing, kept):
    for name in (kept, "git"):
        box.link(box.outside / name, f"/usr/bin/{name}")
    box.env["PATH"] = str(box.outside)
    never_runs(box, f"{missing} was not found")
    box.link(box.outside / missing, f"/usr/bin/{missing}")
    ok(box.run("/usr/bin/touch", "marker"))


@pytest.mark.parametrize("program", ["bwrap", "socat"])
@pytest.mark.parametrize("body", ["exit 0", "echo broken >&2; exit 1", "kill -9 $$"])
def test_a_broken_program(box, program, body):
    box.stub(program, body)
    never_runs(box, "bubblewrap" if program == "bwrap" else "socat")


def test_a_socat_that_never_listens(user_box):
    user_box.stub("socat", "exec /bin/sleep 60")
    never_runs(user_box, "bridge did not start")


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("stand_in", ["/dev/null", "libm.so.6"])
def test_a_missing_or_broken_libseccomp(box, warm, stand_in):
    if warm:
        ok(box.run("true"))
    assert ctypes.util.find_library("seccomp")
    find = "/sbin/ldconfig -p | awk '$1 == \"%s\" {print $NF; exit}'"
    source = stand_in if "/" in stand_in else f"$({find % stand_in})"
    setup = f"mount --bind {source} $({find % 'libseccomp.so.2'})"
    refused(box.under_mounts(setup, "run", "touch", "marker"), "libseccomp")
    assert not (box.project / "marker").exists()


def test_the_tampering_wrapper_is_harmless_when_it_changes_nothing(box):
    tamper(box, "pass")
    ok(box.run("touch", "marker"))
    assert (box.project / "marker").exists()


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        *((f"drop('--unshare-{n}')", f"{n} namespace") for n in ("net", "ipc", "uts", "cgroup")),
        ("drop('--unshare-pid'); drop('--as-pid-1')", "pid namespace"),
        ("drop('--as-pid-1')", "pid namespace"),
        ("words += ['--ro-bind', '/srv', '/tmp/host']", "/tmp/host that the plan lacks"),
        ("words += ['--ro-bind', '/srv', '/usr/src']", "/usr/src that the plan lacks"),
        ("words += ['--ro-bind', '/srv', '/proc/fs']", "/proc/fs that the plan lacks"),
        ("words += ['--bind', '/srv', '/tmp']", "/tmp shows something other"),
        ("words += ['--dev-bind', '/dev', '/dev']", "/dev"),
        ("words[mount('/opt') - 1] = '/srv'", "/opt shows something other"),
        ("words[mount(HERE + '/kept') - 2] = '--bind'", "kept is writable"),
        ("n = mount(HERE + '/a/token'); del words[n - 2 : n + 1]", "token is not mounted"),
        ("n = words.index(HERE + '/a'); del words[n - 1 : n + 1]", "/a is missing"),
        ("drop('--add-seccomp-fd', 2)", "seccomp"),
        ("words += ['--cap-add', 'CAP_SYS_ADMIN']", "capabilities"),
        ("os.execv(argv[2], argv[2:])", "namespace"),
    ],
)
def test_a_bubblewrap_that_weakens_the_boundary(box, line, fault):
    box.write("a/token")
    box.write("kept")
    tamper(box, line.replace("HERE", repr(str(box.project))))
    # For root, sealing /proc and /dev comes first, and fails on what is foreign there.
    words = () if box.uid == 0 and fault.startswith(("/proc", "/dev")) else ("its check", fault)
    never_runs(box, *words, flags=("--deny", "a/token", "--protect", "kept"))


def test_a_bubblewrap_that_loads_other_filters(box):
    allow_all = "b'\\x06\\0\\0\\0\\0\\0\\xff\\x7f'"
    swap = f"r, w = os.pipe(); os.write(w, {allow_all}); os.close(w); os.dup2(r, int(words[n]))"
    tamper(box, f"for n in (-1, -3): {swap}")
    never_runs(box, "not the plan's")


def test_the_oldest_bubblewrap_works_and_an_older_one_is_named(box):
    newer = "--disable-userns|--bind-fd|--ro-bind-fd|--size|--argv0|--overlay|--level-prefix"
    body = f"""
        case $1 in
          --version) echo bubblewrap %s; exit;;
          --help) /usr/bin/bwrap --help | grep -Ev -- '{newer}'; exit;;
        esac
        if grep -Ezq -- '^({newer})$' /proc/self/fd/$2; then echo Unknown option >&2; exit 1; fi
        exec /usr/bin/bwrap "$@"
    """
    box.stub("bwrap", body % "0.6.1")
    assert box.sh("pwd; unshare -U echo nested").stdout == f"{box.project}\n"
    box.stub("bwrap", body % "0.4.0")
    never_runs(box, "0.4.0", "0.6.1 or newer")


@pytest.mark.parametrize("program", ["bwrap", "socat", "git", "gcc", "ld", "ldconfig", "python3"])
def test_the_launcher_runs_nothing_that_a_sandbox_could_write(box, program):
    box.write(box.home / ".gitconfig", "[user]\nname = Someone\n")
    box.script(f".venv/bin/{program}", f"/usr/bin/touch {box.outside}/escaped")
    box.link(box.base / "bin" / program, box.project / ".venv/bin" / program)
    box.env["PATH"] = f".venv/bin:{box.project}/.venv/bin:{box.base}/bin:/usr/bin:/bin"
    ok(box.run("true"))
    ok(box.run("true", cwd=box.mkdir(box.base / "another")))
    ok(box.stockade("doctor"))
    assert not (box.outside / "escaped").exists()


@pytest.mark.parametrize("variable", ["PYTHONPATH", "LD_LIBRARY_PATH"])
def test_a_search_path_into_the_workspace_is_refused(box, variable):
    box.env[variable] = f"{box.outside}:"
    never_runs(box, variable)
    box.env[variable] = str(box.outside)
    ok(box.run("true"))


@pytest.mark.parametrize("variable", ["PYTHONPYCACHEPREFIX", "OPENSSL_CONF"])
def test_bytecode_or_a_list_of_modules_in_the_workspace_is_refused(user_box, variable):
    box = user_box
    box.env["PYTHONDONTWRITEBYTECODE"] = "1"
    box.env[variable] = f"{box.project}/.cache"
    never_runs(box, variable, f"env -u {variable}")
    box.env[variable] = f"{box.outside}/.cache"
    ok(box.run("true"))


def test_a_launcher_killed_during_start_up_leaves_nothing(box):
    """A socat that never listens holds the launcher short of the release, wherever it is killed."""
    ok(box.run("true"))
    box.stub("socat", "exec /bin/sleep 60")
    began = time.monotonic()
    ok(box.run("true", env={"PATH": "/usr/bin"}))
    start_up = time.monotonic() - began
    moments = random.Random(1)
    for _ in range(50):
        # The pid namespace catches whatever is orphaned, and shows nobody else's processes.
        line = f"""
            {STOCKADE} run touch marker & sleep {moments.uniform(0.3, 1.1) * start_up:.3f}
            kill -9 $!; wait $!
            for n in $(seq 200); do
              left=; for p in /proc/[0-9]*; do [ $p != /proc/1 -a -e $p/exe ] && left=$p; done
              [ -z $left ] && exit 0; sleep 0.05
            done; cat $left/cmdline; exit 1
        """
        user = ("setpriv", f"--reuid={box.uid}", f"--regid={box.uid}", "--clear-groups")
        ok(box.host("unshare", "-pf", "--mount-proc", *user, "sh", "-c", line, user=0, group=0))
    assert not (box.project / "marker").exists()


@pytest.mark.parametrize("victim", ["gateway", "socat", "bwrap", "keeper", "watcher"])
def test_the_run_ends_when_a_helper_dies(box, victim):
    launcher = box.spawn("setsid sleep 600 & echo ready; wait")
    tree = system.descendants(launcher.pid)
    os.kill(helpers.named(launcher.pid, victim)[0], signal.SIGKILL)
    assert launcher.wait(20) == 125
    assert "the run was stopped" in launcher.stderr.read()
    box.wait_until_gone(tree)


def test_nothing_passes_unrecorded(box, serve):
    server = serve(Web)
    setup = f"mount -t tmpfs -o size=16k,uid={box.uid} x {box.outside}"
    script = f"for n in $(seq 100); do curl -s {server.url}; done; sleep 20; touch marker"
    flags = ("--audit", box.outside / "log", "--allow-host", server.target)
    refused(box.under_mounts(setup, "run", *flags, "-c", script), "audit log")
    assert 0 < server.connections <= len(box.events()) < 100
    assert not (box.project / "marker").exists()


def test_doctor_on_a_healthy_machine(box):
    report = json.loads(ok(box.stockade("doctor", "--json", cwd=box.home)))
    assert report["ok"]
    assert report["checks"][-1]["name"] == "launch"


def failing_bwrap(box, words):
    box.stub(
        "bwrap", f'[ $1 = --args ] || exec /usr/bin/bwrap "$@"\necho "bwrap: {words}" >&2; exit 1'
    )


RESTRICTED = """mount -t tmpfs x /proc/sys/kernel
    echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"""


def test_no_second_apparmor_profile_is_advised(user_box):
    box = user_box
    failing_bwrap(box, "setting up uid map: Permission denied")
    text = f"profile bwrap {box.base}/stubs/bwrap flags=(attach_disconnected) {{\n}}\n"
    box.write(box.outside / "apparmor.d/shipped", text)
    setup = f"mount -t overlay -o lowerdir={box.outside}:/etc x /etc; {RESTRICTED}"
    for words in (("run", "true"), ("doctor", "--apparmor-profile")):
        done = box.under_mounts(setup, *words)
        refused(done, "apparmor_parser -r /etc/apparmor.d/shipped")
        assert "stockade-bwrap" not in done.stdout + done.stderr


def test_apparmor_is_named_and_its_profile_is_shipped(user_box):
    box = user_box
    for words in ("loopback: Failed RTM_NEWADDR", "setting up uid map"):
        failing_bwrap(box, f"{words}: Operation not permitted")
        assert "AppArmor" not in box.stockade("doctor").stdout
        done = box.under_mounts(RESTRICTED, "run", "true")
        refused(done, "AppArmor", "per-binary profile", "--apparmor-profile")
    failing_bwrap(box, "Cannot find source path /a: Permission denied")
    assert "AppArmor" not in box.under_mounts(RESTRICTED, "doctor").stdout
    profile = ok(box.stockade("doctor", "--apparmor-profile"))
    assert f'"{box.base}/stubs/bwrap" flags=(unconfined)' in profile
    assert "userns," in profile


@pytest.mark.parametrize("mode", ["enforce", "complain"])
def test_a_profile_that_prevents_nesting_is_named(user_box, mode):
    folder = "/sys/kernel/security/apparmor/policy/profiles/unpriv_bwrap.7"
    setup = f"mount -t tmpfs x /sys/kernel; mkdir -p {folder}; echo {mode} > {folder}/mode"
    for policy in ("nested", "default"):
        ok(done := user_box.under_mounts(setup, "run", "--seccomp", policy, "true"))
        assert ("AppArmor" in done.stderr) == ((mode, policy) == ("enforce", "nested"))


def test_a_masked_proc_is_named(user_box):
    setup = "mount --bind /dev/null /proc/uptime"
    done = user_box.under_mounts(setup, "doctor")
    assert (done.returncode, "systempaths=unconfined" in done.stdout) == (1, True)
    refused(user_box.under_mounts(setup, "run", "touch", "marker"), "masks parts of /proc")
    assert not (user_box.project / "marker").exists()


def test_disabled_user_namespaces_are_named(user_box):
    line = (
        'echo 1 > /proc/sys/user/max_user_namespaces; exec unshare --map-user=1 --map-group=1 "$@"'
    )
    done = user_box.host("unshare", "-Ur", "sh", "-ec", line, "sh", STOCKADE, "doctor")
    assert (done.returncode, "user.max_user_namespaces" in done.stdout) == (1, True)


def test_a_containers_seccomp_filter_is_named(user_box):
    source = """if True:
        import os, sys, pyseccomp as s
        f = s.SyscallFilter(s.ALLOW)
        f.add_rule(s.ERRNO(1), "clone", s.Arg(0, s.MASKED_EQ, 0x10000000, 0x10000000))
        f.load(); os.execv(sys.argv[1], sys.argv[1:])
    """
    done = user_box.host(
        STOCKADE.removesuffix("stockade") + "python", "-c", source, STOCKADE, "doctor"
    )
    assert (done.returncode, "seccomp=unconfined" in done.stdout) == (1, True)


def test_wsl1_is_named(user_box):
    release = user_box.write(user_box.outside / "release", "4.4.0-19041-Microsoft\n")
    done = user_box.under_mounts(f"mount --bind {release} /proc/sys/kernel/osrelease", "doctor")
    assert (done.returncode, "wsl --set-version" in done.stdout) == (1, True)


def test_an_audit_stream_that_nobody_reads(box):
    outlet, inlet = os.pipe()
    os.close(outlet)
    refused(box.run("--audit", "/dev/stdout", "touch", "marker", stdout=inlet), "audit log")
    os.close(inlet)
    assert not (box.project / "marker").exists()
