"""Builds each guest's disk from Debian's packages, once."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from support import system

HERE = Path(__file__).parent
STORE = system.TOOLS / "machines"
# No compiler: the package must install without one.
PACKAGES = (
    *("systemd-sysv", "udev", "libpam-systemd", "dbus", "dbus-user-session", "openssh-server"),
    *("sudo", "kmod", "man-db", "bash-completion", "procps", "iproute2", "ca-certificates"),
    *("python3", "python3-prctl", "python3-pytest", "bubblewrap", "socat", "libseccomp2"),
    *("git", "curl", "openssl", "strace", "netbase", "tiny-initramfs"),
)


class Guest(NamedTuple):
    name: str
    suite: str
    arch: str
    packages: tuple[str, ...] = ()

    @property
    def folder(self):
        recipe = repr((self, PACKAGES)).encode() + (HERE / "prepare.sh").read_bytes()
        return STORE / f"{self.name}-{hashlib.sha256(recipe).hexdigest()[:8]}"


GUESTS = (
    Guest("debian12", "bookworm", "amd64"),
    Guest("apparmor", "trixie", "amd64", ("apparmor", "apparmor-profiles")),
    Guest("arm64", "trixie", "arm64"),
)


def _mirror():
    """The one that this machine uses. On another distribution, mmdebstrap's own."""
    wanted = ("--format", "$(REPO_URI)", "Label: Debian")
    return system.run("apt-get", "indextargets", *wanted).split()[:1]


def build(guest):
    if (guest.folder / "disk").exists():
        return
    for old in STORE.glob(f"{guest.name}-*"):
        shutil.rmtree(old)
    guest.folder.mkdir(parents=True)
    root, packages = (
        guest.folder / "root",
        (*PACKAGES, f"linux-image-{guest.arch}", *guest.packages),
    )
    shutil.copy(HERE / "prepare.sh", guest.folder)
    argv = ["mmdebstrap", "--mode=root", "--variant=apt", f"--architectures={guest.arch}"]
    argv += ("--aptopt=Acquire::Check-Valid-Until false",)
    argv += (f"--include={','.join(packages)}",)
    argv += (f"--customize-hook=chroot $1 sh -e < {guest.folder}/prepare.sh", guest.suite, root)
    with open(guest.folder / "build.log", "w") as log:
        done = subprocess.run([*argv, *_mirror()], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    assert not done.returncode, f"see {log.name}"
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(max(root.glob(f"boot/{name}-*")), guest.folder / name)
    system.run("mke2fs", "-q", "-t", "ext4", "-d", root, guest.folder / "draft", "3G")
    shutil.rmtree(root)
    (guest.folder / "draft").rename(guest.folder / "disk")
