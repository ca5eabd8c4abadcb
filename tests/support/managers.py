"""The real version and package managers that scripts/managers installs, placed as people do."""

import os
import shutil
from pathlib import Path

from support import system
from support.box import ok, snapshot

USUAL, SLOW = system.TOOLS / "managers-usual", system.TOOLS / "managers-slow"
MODULES = USUAL / "node/node_modules"
NODE = Path(shutil.which("node") or "/usr/bin/node").resolve()
PROGRAMS = {
    **{name: USUAL / "native/bin" / name for name in ("mise", "fnm", "uv", "go")},
    **{name: USUAL / "python/bin" / name for name in ("poetry", "pipx")},
    "pre-commit": system.TOOLS / "pre-commit/bin/pre-commit",
    "pnpm": MODULES / "pnpm/bin/pnpm.cjs",
    "yarn": MODULES / "yarn/bin/yarn.js",
    "berry": MODULES / "berry/bin/yarn.js",
    "bun": MODULES / "bun/bin/bun.exe",
    "corepack": MODULES / "corepack/dist/corepack.js",
    "node": NODE,
    "npm": NODE.with_name("npm"),
    "gradle": SLOW / "gradle/bin/gradle",
}


def on_path(box, *folders):
    box.env["PATH"] = ":".join([*(str(box.home / f) for f in folders), box.env["PATH"]])


def install(box, *names, **renamed):
    """Link each program into ~/.local/bin, and put that on PATH."""
    for name, program in ({name: name for name in names} | renamed).items():
        box.link(box.home / ".local/bin" / name, PROGRAMS[program])
    on_path(box, ".local/bin")


def node18(box, prefix):
    """An older Node than the system's, installed in a folder of the home."""
    box.script(prefix / "bin/node", f'exec {USUAL}/node18/bin/node "$@"')
    box.link(prefix / "bin/real-node", USUAL / "node18/bin/node")
    return prefix


def fake(box, path, words):
    """A program that only says which one it is."""
    return box.script(box.home / path, f"echo {words}")


def copy(box, source, target):
    box.mkdir(target.parent)
    system.run("cp", "-a", source, target)
    system.run("chown", "-hR", f"{box.uid}:{box.uid}", target)
    return target


def outside(box, script, **options):
    return ok(box.host("bash", "-ec", script, **options))


def inside(box, script, *flags, **options):
    """The script's output, once it is seen to have changed nothing in the real home."""
    before = _home(box)
    done = box.run(*flags, "bash", "-ec", script, **options)
    assert _home(box) == before
    assert "stockade:" not in done.stderr, done.stderr
    return ok(done)


def same(box, script, *flags, **options):
    found = outside(box, script, **options)
    assert inside(box, script, *flags, **options) == found
    return found


def _home(box):
    found = snapshot(box.home, skip=("stockade", "_logs", "telemetry"))
    return {name: each for name, each in found.items() if not os.path.isdir(box.home / name)}
