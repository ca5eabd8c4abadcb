"""runsc, a guest's kernel and a static busybox, as scripts/guests has unpacked them."""

from pathlib import Path

from stockade.policy.sources import PROFILES
from support import system

FOLDER = system.TOOLS / "tiers"
PROGRAMS = FOLDER / "usr/bin"
KIND = None  # of guest, if --isolation puts every sandbox in one


def kernel():
    return max(FOLDER.glob("boot/vmlinuz-*"))


def profile(kind):
    """Tests never use KVM."""
    return f"isolation: {kind}\nvm: {{emulate: true, kernel: {kernel()}}}\n"


def use(box, kind):
    """Returns the options for it."""
    box.env["PATH"] = f"{PROGRAMS}:{box.env['PATH']}"
    return box.profile(profile(kind))


def make_default(kind):
    """In the tests' own mounts. The base profile is the one layer that no test replaces."""
    system.run("mount", "-t", "overlay", "-o", f"lowerdir={PROGRAMS}:/usr/bin", "test", "/usr/bin")
    base, changed = Path(PROFILES, "base.yaml"), Path("/srv/base.yaml")
    before, _, after = base.read_text().partition("isolation: namespaces\n")
    assert after
    changed.write_text(before + profile(kind) + after)
    system.run("mount", "--bind", changed, base)
