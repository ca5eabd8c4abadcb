"""Root gains nothing. Each test runs with id-mapped mounts and, as in a container, without."""

import os

import pytest

from support.box import CANARY, STOCKADE, ok

SETUP = f"""
    mount -t tmpfs -o mode=755 test /usr/src; cd /usr/src; mkdir -m 700 closed; mkdir closed/app
    echo {CANARY} | tee private closed/file > /dev/null; chmod 600 private; echo public > public
"""


@pytest.fixture(params=["", "setpriv --bounding-set -sys_admin"], ids=["mapped", "searched"])
def as_root(root_box, request):
    def run(script, *flags):
        line = f'{SETUP}\ncd {root_box.project}; exec {request.param} "$@"'
        argv = ("unshare", "-m", "sh", "-ec", line, "sh", STOCKADE, "run", *flags, "-c", script)
        return root_box.host(*argv)

    return run


def test_what_only_root_may_read_is_hidden(as_root):
    script = "cd /usr/src; cat public private closed/file /etc/shadow"
    assert as_root(script).stdout == "public\n"
    assert as_root(script, "--read", "/usr/src/private").stdout == f"public\n{CANARY}\n"


def test_a_workspace_under_a_closed_system_folder(as_root):
    assert as_root("touch new; ls; cat ../file", "-C", "/usr/src/closed/app").stdout == "new\n"


def test_the_kernel_and_the_devices_cannot_be_changed(as_root):
    # Asks only for the modes that the files already have.
    script = """
        find /proc -path '/proc/[0-9]*' -prune -o -type f -writable -print 2>/dev/null
        for f in /dev/null /dev/stdin /proc/meminfo
        do chmod --reference $f $f 2>/dev/null && echo $f; done
        head -c1 /proc/slabinfo 2>/dev/null
        echo fine > /dev/null && test -w /proc/self/oom_score_adj && echo ran
    """
    assert ok(as_root(script)) == "ran\n"
    assert os.access("/proc/sys/kernel/core_pattern", os.W_OK), "outside, root could"


def test_no_capabilities_and_no_new_privileges(box):
    lines = ok(box.run("cat", "/proc/self/status")).splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    assert {value for key, value in status.items() if key.startswith("Cap")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
