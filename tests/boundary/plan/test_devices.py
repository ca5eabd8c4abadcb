import os
import socket
import stat

import pytest

from support import system
from support.box import ok, refused

# A private /dev with made-up cards, each of which is the zero device under another name.
CARDS = """
    mount -t tmpfs -o mode=755 x /mnt
    cp -a /dev/null /dev/zero /dev/full /dev/*random /dev/tty /mnt
    mkdir /mnt/dri; for n in dri/renderD128 nvidia0 ttyUSB0; do cp -a /dev/zero /mnt/$n; done
    ln -s ttyUSB0 /mnt/modem; mount --move /mnt /dev
""".strip()
READ = "cd /dev; for n in dri/renderD128 nvidia0 modem; do head -c1 $n >null && echo $n; done; true"


@pytest.mark.parametrize(
    ("devices", "seen"),
    [("[]", ""), ("gpu", "dri/renderD128\nnvidia0\n"), ("/dev/modem", "modem\n")],
)
def test_only_granted_devices_work(box, devices, seen):
    flags = box.profile(f"filesystem: {{devices: {devices}}}")
    assert ok(box.under_mounts(CARDS, "run", *flags, "-c", READ)) == seen


def test_devices_have_their_own_key(box):
    refused(box.run("--write", "/dev/zero", "true"), "filesystem.devices")
    refused(box.run(*box.profile("filesystem: {devices: /etc/passwd}"), "true"), "not a device")
    done = box.run(*box.profile("filesystem: {devices: /dev/absent}"), "true")
    assert (done.returncode, "has no /dev/absent" in done.stderr) == (0, True)


def test_a_real_ssh_agent_can_be_granted(box):
    path = box.outside / "agent.sock"
    box.start("ssh-agent", "-D", "-a", path)
    box.env["SSH_AUTH_SOCK"] = str(path)
    system.until(lambda: box.host("ssh-add", "-l").returncode == 1)
    flags = box.profile('filesystem: {sockets: "${SSH_AUTH_SOCK?}"}')
    assert "no identities" in box.run(*flags, "--env", "SSH_AUTH_SOCK", "ssh-add", "-l").stdout
    assert "Error connecting" in box.run("--env", "SSH_AUTH_SOCK", "ssh-add", "-l").stderr
    assert stat.S_ISSOCK(os.stat(path).st_mode)


def test_a_socket_that_amounts_to_the_host_is_a_warning(box):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(box.outside / "docker.sock"))
        flags = box.profile(f"filesystem: {{sockets: {box.outside}/docker.sock}}")
        assert "run anything on the host" in box.run(*flags, "true").stderr
    refused(
        box.run(*box.profile(f"filesystem: {{sockets: {box.outside}}}"), "true"), "not a socket"
    )
