"""In a guest: what only a whole machine can show."""

import json
import shlex
from pathlib import Path

import pytest

from machines.person import HOME, SYSTEMD, types

SHIPPED = Path("/etc/apparmor.d/bwrap-userns-restrict")
LIMITED = """
import os, subprocess, sys, time
hog = subprocess.run([sys.executable, "-c", "b'x' * 300_000_000"]).returncode
began, used = time.monotonic(), time.process_time()
while time.monotonic() < began + 4:
    pass
share = (time.process_time() - used) / 4
for made in range(40):
    try:
        os.fork() or (time.sleep(600), os._exit(0))
    except BlockingIOError:
        break
print("seen", hog, made, share < 0.55)
"""
NO_SYSTEMD = "env DBUS_SESSION_BUS_ADDRESS=unix:path=/none XDG_RUNTIME_DIR=/none"
SERVICE = "sudo systemd-run --quiet --pipe --same-dir --uid=person"
STARTS = {
    "scope": "",
    "scope of root's": "sudo",
    "delegated service": f"{SERVICE} -p Delegate=yes {NO_SYSTEMD}",
    "root with no systemd": "sudo unshare -m sh -c 'mount -t tmpfs x /run; exec \"$@\"' sh",
}
confined = pytest.mark.skipif(not SHIPPED.exists(), reason="no AppArmor profile for bubblewrap")
with_systemd = pytest.mark.skipif(not SYSTEMD, reason="this guest has no systemd")


def profile(text):
    (HOME / "profile.yaml").write_text(text)
    return f"-p {HOME}/profile.yaml"


@with_systemd
def test_this_is_a_real_log_in_on_cgroup_v2():
    assert "/session-" in (groups := types("cat /proc/self/cgroup"))
    assert groups.startswith("0::/user.slice/") and groups.count("\n") == 1


def test_doctor_and_verify():
    assert json.loads(types("stockade doctor --json"))["ok"]
    types("git init -q; echo A=b > .env; stockade verify --allow-host example.test")


@pytest.mark.parametrize("start", STARTS if SYSTEMD else ["root with no systemd"])
def test_limits_hold_and_a_killed_child_does_not_end_the_run(start):
    flags = profile("{workspace: none, limits: {memory: 100M, processes: 10, cpus: 0.5}}")
    said = types(f"{STARTS[start]} stockade run {flags} python3 -c {shlex.quote(LIMITED)}")
    assert "seen -9 9 True" in said
    assert "1 process was killed at the memory limit" in said


@with_systemd
def test_the_command_itself_is_killed_for_memory():
    flags = profile("limits: {memory: 100M}")
    said = types(f"stockade run {flags} python3 -c \"b'x' * 300_000_000\"", 137)
    assert "killed at the memory limit" in said
    assert "stockade" not in types("systemctl --user list-units --all --type=scope")


@with_systemd
def test_a_service_that_has_no_cgroup_to_give_is_refused():
    flags = profile("limits: {cpus: 1}")
    assert "needs a cgroup" in types(f"{SERVICE} {NO_SYSTEMD} stockade run {flags} touch ran", 125)
    assert not (HOME / "project/ran").exists()


@confined
def test_apparmor_enforces_its_profile_and_no_second_one_is_offered():
    assert "unpriv_bwrap (enforce)" in types("stockade run cat /proc/self/attr/current")
    assert "bwrap-userns-restrict" in types("stockade doctor --apparmor-profile", 125)


@confined
def test_it_is_said_that_the_profile_prevents_nesting():
    said = types("stockade run --seccomp nested stockade run true", 125)
    assert "no sandbox can start inside this one" in said
    assert "AppArmor allows no other inside it" in said


@confined
def test_stockades_own_profile_loads_where_none_is_shipped():
    own = "/etc/apparmor.d/stockade-bwrap"
    types(f"sudo apparmor_parser -R {SHIPPED} && sudo mv {SHIPPED} /root")
    try:
        types(f"stockade doctor --apparmor-profile | sudo tee {own}; sudo apparmor_parser -r {own}")
        inner = "bwrap --unshare-all --ro-bind / / cat /proc/self/attr/current"
        assert types(f"stockade run --seccomp nested {inner}") == "stockade-bwrap (unconfined)\n"
    finally:
        types(f"sudo apparmor_parser -R {own}; sudo rm {own}")
        types(f"sudo mv /root/{SHIPPED.name} {SHIPPED} && sudo apparmor_parser -r {SHIPPED}")
