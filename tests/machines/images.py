"""Builds each guest's disk from Debian's packages, once."""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import system

HERE = Path(__file__).parent
STORE = system.TOOLS / "machines"
# No compiler: the package must install without one.
_PACKAGES = (
    *("openssh-server", "sudo", "kmod", "procps", "iproute2", "ca-certificates", "netbase"),
    *("python3", "python3-prctl", "python3-pytest", "bubblewrap", "socat", "libseccomp2"),
    *("git", "curl", "openssl", "strace"),
)
_WHOLE = (
    *("systemd-sysv", "udev", "libpam-systemd", "dbus", "dbus-user-session", "tiny-initramfs"),
    *("man-db", "bash-completion"),
)
_BARE = ("?essential", "mount", "passwd", "busybox-static")
_EARLY = """#!/busybox sh
for module in /*.ko; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /dev
until [ -e /dev/vda ]; do /busybox sleep 1; done
/busybox mount -t ext4 /dev/vda /root
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /bare.sh
"""


def folder(guest):
    recipe = repr((guest.suite, guest.arch, guest.packages, _PACKAGES, _WHOLE, _BARE, _EARLY))
    recipe += "".join((HERE / name).read_text() for name in _scripts(guest))
    return STORE / f"{guest.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"


def _scripts(guest):
    return "person.sh", "systemd.sh" if guest.systemd else "bare.sh"


def _mirror():
    """The one that this machine uses. On another distribution, mmdebstrap's own."""
    wanted = ("--format", "$(REPO_URI)", "Label: Debian")
    return system.run("apt-get", "indextargets", *wanted).split()[:1]


def _bootstrap(guest, root, packages, *options):
    packages = (*_PACKAGES, f"linux-image-{guest.arch}", *packages, *guest.packages)
    argv = ["mmdebstrap", "--mode=root", f"--architectures={guest.arch}", *options]
    argv += (f"--include={name}" for name in packages)
    argv += ("--aptopt=Acquire::Check-Valid-Until false", "--dpkgopt=force-unsafe-io")
    with open(root.with_name("build.log"), "w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        done = subprocess.run([*argv, guest.suite, root, *_mirror()], cwd=HERE, **streams)
    assert not done.returncode, f"see {log.name}"


def _install(guest, root):
    hooks = (f'--customize-hook=chroot "$1" sh -e < {name}' for name in _scripts(guest))
    _bootstrap(guest, root, _WHOLE, "--variant=apt", *hooks)
    shutil.copy(max(root.glob("boot/initrd.img-*")), root.with_name("initrd.img"))


def _unpack(guest, root):
    """Runs none of the guest's programs, which for another processor would need an emulator."""
    merged = 'for name in bin lib sbin; do mkdir -p "$1/usr/$name"; ln -s usr/$name "$1"; done'
    options = ("--variant=extract", "--skip=check/qemu", f"--setup-hook={merged}")
    _bootstrap(guest, root, _BARE, *options)
    for name in _scripts(guest):
        shutil.copy(HERE / name, root)
    for library in root.glob("usr/lib/python3.*"):
        if python := shutil.which(library.name):  # byte code is the same for every processor
            system.run(python, "-m", "compileall", "-q", library, root / "usr/lib/python3")
    release = max(root.glob("usr/lib/modules/*")).name
    system.run("depmod", "--basedir", root, release)
    wanted = ("--all", "virtio_pci", "virtio_blk", "crc32c_generic", "ext4")
    listed = system.run("modprobe", "-d", root, "-S", release, "--show-depends", *wanted)
    modules = dict.fromkeys(word for word in listed.split() if word.endswith(".ko"))
    with tempfile.TemporaryDirectory() as name:
        early = Path(name)
        for number, module in enumerate(modules):
            shutil.copy(module, early / f"{number:02}.ko")
        shutil.copy(root / "bin/busybox", early)
        (early / "init").write_text(_EARLY)
        line = 'chmod +x init; mkdir dev root; find . | cpio -o -H newc > "$0"'
        system.run("sh", "-ec", line, root.with_name("initrd.img"), cwd=early)


def build(guest):
    """Returns the folder with its disk, kernel and initial file system."""
    if ((kept := folder(guest)) / "disk").exists():
        return kept
    for old in STORE.glob(f"{guest.name}-*"):
        system.run("rm", "-rf", "--one-file-system", old)  # a build that was killed leaves mounts
    kept.mkdir(parents=True)
    (_install if guest.systemd else _unpack)(guest, root := kept / "root")
    shutil.copy(max(root.glob("boot/vmlinuz-*")), kept / "vmlinuz")
    system.run("mke2fs", "-q", "-t", "ext4", "-d", root, kept / "draft", "3G")
    system.run("rm", "-rf", "--one-file-system", root)
    (kept / "draft").rename(kept / "disk")
    return kept
