"""Denials are checked by errno, with arguments that would do no harm if the call were allowed."""

import json
import os
import platform
import struct

import pytest

from stockade.linux import libseccomp
from support import tiers
from support.box import ok, refused

PROBE = """
import ctypes, errno, json, sys
libc = ctypes.CDLL(None, use_errno=True)
def attempt(words):
    failed = libc.syscall(*map(ctypes.c_ulong, [*words, 0, 0, 0, 0, 0, 0][:7])) < 0
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
print(json.dumps([attempt(words) for words in json.loads(sys.argv[1])]))
"""
BAD = 2**32 - 1
NEWUSER, THREAD, TIOCSTI, TIOCLINUX = 0x10000000, 0x10000, 0x5412, 0x541C
DENIED = [
    ("clone3", (), "ENOSYS"),
    ("clone", (NEWUSER | THREAD,), "EPERM"),
    ("unshare", (NEWUSER | 1,), "EPERM"),
    ("ioctl", (BAD, TIOCSTI), "EPERM"),
    ("ioctl", (BAD, TIOCSTI | 1 << 32), "EPERM"),
    ("ioctl", (BAD, TIOCLINUX | 1 << 40), "EPERM"),
    *(("fcntl", (BAD, command), "EINVAL") for command in (1024, 1040, 1024 | 1 << 32)),  # leases
    ("io_uring_setup", (), "EPERM"),
    ("keyctl", (BAD,), "EPERM"),
    ("add_key", (), "EPERM"),
    ("bpf", (BAD,), "EPERM"),
    ("userfaultfd", (BAD,), "EPERM"),
    ("perf_event_open", (), "EPERM"),
    ("mount", (1, 1, 1), "EPERM"),
    ("open_tree", (BAD, 0, BAD), "EPERM"),
    ("mount_setattr", (BAD, 0, BAD), "EPERM"),
    ("setns", (BAD,), "EPERM"),
    # The type is invalid, so the kernel itself would answer EINVAL.
    *(("socket", (f, 255), "EAFNOSUPPORT") for f in (38, 40, 17, 40 | 1 << 32, *range(3, 10), 15)),
    ("socket", (16, 255, 9), "EPROTONOSUPPORT"),
]
ALLOWED = [
    ("clone", (THREAD,), "EINVAL"),
    ("ioctl", (BAD, 0x5401), "EBADF"),
    ("fcntl", (BAD, 1025), "EBADF"),
    *(("socket", (family, 1), "ok") for family in (1, 2, 10)),
    ("socket", (16, 3, 0), "ok"),
    ("seccomp", (BAD,), "EINVAL"),
    ("ptrace", (2, BAD), "ESRCH"),
]


def probe(run, cases):
    seccomp = libseccomp.binding()
    calls = [[seccomp.resolve_syscall(0, name), *arguments] for name, arguments, _ in cases]
    return json.loads(ok(run("python3", "-c", PROBE, json.dumps(calls))))


def test_each_denial_has_its_errno(box):
    cases = DENIED + ALLOWED
    assert probe(box.run, cases) == [expected for _, _, expected in cases]
    outside = probe(box.host, DENIED)
    same = [case for case, seen in zip(DENIED, outside, strict=True) if seen == case[2]]
    # A machine may switch these off for ordinary users. All other answers are the filter's alone.
    assert {name for name, _, _ in same} <= {
        "userfaultfd",
        "bpf",
        "io_uring_setup",
        "perf_event_open",
    }


def test_strict_refuses_debugging(box):
    cases = [("ptrace", (2, BAD), "EPERM"), ("process_vm_readv", (), "EPERM"), ("getpid", (), "ok")]
    seen = probe(lambda *argv: box.run("--seccomp", "strict", *argv), cases)
    assert seen == [expected for _, _, expected in cases]


def arm32_program():
    """An ELF file that only exits with 42."""
    base, code = 0x10000, struct.pack("<3I", 0xE3A0002A, 0xE3A07001, 0xEF000000)
    fields = (2, 40, 1, base + 84, 52, 0, 0x5000000, 52, 32, 1, 0, 0, 0)
    header = struct.pack("<16s2H5I6H", b"\x7fELF\1\1\1", *fields)
    return header + struct.pack("<8I", 1, 0, base, base, 96, 96, 5, 0x10000) + code


def test_another_abi_is_killed(box):
    if platform.machine() == "x86_64":
        call = json.dumps([[0x40000000 | 39]])  # getpid, by its x32 number
        done = box.run("python3", "-c", PROBE, call)
        status = 1 if tiers.differs("A call of another ABI", "gvisor") else 128 + 31
        assert (done.returncode, done.stdout, "Error" in done.stderr) == (status, "", False)
    else:
        program = box.write("arm32", arm32_program(), 0o755)
        if box.host("sh", "-c", program).returncode != 42:
            pytest.skip("this machine runs no 32-bit programs")
        assert box.run(program).returncode == 128 + 31
    ok(box.run("python3", "-c", PROBE, "[]"))


@tiers.skip("`seccomp: nested`", "gvisor")
def test_nested_allows_an_inner_sandbox_that_cannot_undo_the_outer(user_box):
    box = user_box
    box.write("token")
    inner = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev echo inner"
    assert box.sh(inner).stdout == ""
    undo = "unshare -Urm sh -c 'umount token; mount --bind . /run; cat token /run/token'"
    assert box.sh(f"{inner}; {undo}", "--seccomp", "nested", "--deny", "token").stdout == "inner\n"


def test_nested_gives_root_no_cgroups(root_box):
    done = root_box.sh("unshare -U echo user; unshare -UC echo cgroup", "--seccomp", "nested")
    assert done.stdout == "user\n"


def test_a_policy_file(box):
    policy = box.write(box.outside / "mine.yaml", "extends: default\nrefuse: [mkdir, mkdirat]\n")
    box.sh("mkdir folder; touch file", "--seccomp", policy)
    assert [path.name for path in box.project.iterdir()] == ["file"]
    box.write(policy, "extends: default\nrefuse: [mkdri]\n")
    refused(box.run("--seccomp", policy, "true"), f"{policy}:2", "mkdri")


@pytest.mark.parametrize(
    "script",
    [
        "gcc -g main.c && gdb -q -batch -ex 'b answer' -ex r -ex fin ./a.out | grep 'is .* 42'",
        "python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-40, 2])))'",
        'node -e \'require("child_process").exec("echo 42", (_, out) => console.log(out))\'',
        "javac Main.java && java Main",
        "git init -q && git add -A && git -c user.name=a -c user.email=a commit -m 42",
    ],
    ids=["gcc-and-gdb", "multiprocessing", "node", "java", "git"],
)
def test_real_tools_work(box, script):
    box.write("main.c", "int answer(void) { return 42; }\nint main(void) { return answer(); }\n")
    box.write("Main.java", "class Main{public static void main(String[] a){System.out.print(42);}}")
    box.env["PATH"] += ":/usr/local/bin"
    assert "42" in ok(box.sh(script))


@pytest.mark.parametrize("detached", [False, True])
def test_what_a_nested_sandbox_moves_from_a_namespace_without_the_mounts_is_named(
    user_box, detached
):
    box = user_box
    box.write("folder/token"), box.write("kept")
    source = f"""
        import contextlib, ctypes, os
        libc, project, uid = ctypes.CDLL(None), os.open(".", os.O_RDONLY), os.getuid()
        assert libc.unshare(0x10020000) == 0
        for name, text in ("setgroups", "deny"), ("uid_map", f"0 {{uid}} 1"), ("gid_map", f"0 {{uid}} 1"):
            with open(f"/proc/self/{{name}}", "w") as file:
                file.write(text)
        if {detached}:
            assert libc.mount(b"empty", b"/var/tmp", b"tmpfs", 0, None) == 0
            os.chdir("/var/tmp")
            assert (libc.pivot_root(b".", b"."), libc.umount2(b".", 2)) == (0, 0)
        with contextlib.suppress(OSError):
            os.rename("folder", "moved", src_dir_fd=project, dst_dir_fd=project)
            os.unlink("kept", dir_fd=project)
    """  # noqa: E501
    done = box.python(
        source, "-q", "--seccomp", "nested", "--deny", "folder/token", "--protect", "kept"
    )
    moved = detached and not tiers.differs("`seccomp: nested`")
    assert sorted(os.listdir(box.project)) == (["moved"] if moved else ["folder", "kept"])
    named = ("folder/token (removed or moved", "kept (removed or moved")
    assert [words in done.stderr for words in named] == [moved] * 2
