"""runsc, a guest's kernel and a static busybox, as scripts/guests has unpacked them."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from stockade.host.untrusted import Untrusted
from stockade.policy.sources import PROFILES
from stockade.sandbox.vm import image
from stockade.state.folder import State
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


def differs(row, *kinds):
    """Is every sandbox in one of these kinds of guest? The manual's table must have that row."""
    assert f"\n| {row}" in (system.REPOSITORY / "docs/isolation.md").read_text(), row
    return KIND in (kinds or ("gvisor", "vm"))


def skip(row, *kinds):
    return pytest.mark.skipif(differs(row, *kinds), reason=f"in docs/isolation.md: {row}")


@contextmanager
def shared_boot(box):
    """Unpacking the kernel and making a snapshot for each test would double the time."""
    made = Path(image.unpacked(str(kernel()), Untrusted(frozenset()), State("/srv/state", print)))
    for path in (made, *made.parent.glob("snapshot-*")):
        path.chmod(0o666)
        os.link(path, box.mkdir(box.state / "cache") / path.name)
    yield
    for path in box.state.glob("cache/snapshot-*"):
        with suppress(FileExistsError):
            os.link(path, made.parent / path.name)


def make_default(kind):
    """In the tests' own mounts. The base profile is the one layer that no test replaces."""
    system.run("mount", "-t", "overlay", "-o", f"lowerdir={PROGRAMS}:/usr/bin", "test", "/usr/bin")
    base, changed = Path(PROFILES, "base.yaml"), Path("/srv/base.yaml")
    before, _, after = base.read_text().partition("isolation: namespaces\n")
    assert after
    changed.write_text(before + profile(kind) + after)
    system.run("mount", "--bind", changed, base)
