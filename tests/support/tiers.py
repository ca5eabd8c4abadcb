"""runsc, a guest's kernel and a static busybox, as scripts/guests has unpacked them."""

from support import system

FOLDER = system.TOOLS / "tiers"
PROGRAMS = FOLDER / "usr/bin"


def kernel():
    return max(FOLDER.glob("boot/vmlinuz-*"))


def profile(kind):
    """Tests never use KVM."""
    return f"isolation: {kind}\nvm: {{emulate: true, kernel: {kernel()}}}\n"


def use(box, kind):
    """Returns the options for it."""
    box.env["PATH"] = f"{PROGRAMS}:{box.env['PATH']}"
    return box.profile(profile(kind))


def install():
    """In the tests' own mounts, where any PATH finds them."""
    system.run("mount", "-t", "overlay", "-o", f"lowerdir={PROGRAMS}:/usr/bin", "test", "/usr/bin")
