"""Stockade installed away from the checkout, from wheels that scripts/setup has downloaded."""

import shutil
import sys

import pytest

from support import system
from support.box import ok

OFFLINE = {"PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": system.TOOLS / "wheels"}
OFFLINE |= {"PIP_CONFIG_FILE": "/dev/null"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_runs_and_cannot_be_changed_from_inside(user_box, tmp_path, source):
    box, copy = user_box, tmp_path / "checkout"
    shutil.copytree(system.REPOSITORY, copy, symlinks=True, ignore=shutil.ignore_patterns(".*"))
    if source == "wheel":
        system.run(sys.executable, "-m", "build", "-o", tmp_path, copy, env=OFFLINE)
        [package] = tmp_path.glob("*.whl")
    else:
        identity = "-c user.name=a -c user.email=a@example.test"
        system.run("sh", "-c", f"git init && git add -A && git {identity} commit -m all", cwd=copy)
        package = f"git+file://{copy}"
    venv = box.project / ".venv"
    system.run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    system.run(*pip, "install", package, env=OFFLINE)
    shutil.rmtree(copy)
    system.run("chown", "-hR", box.uid, venv)

    script = "echo $IS_SANDBOX; find .venv -writable ! -type l; mv .venv old; touch made"
    done = box.host(
        venv / "bin/stockade", "run", "-p", "claude", "--seccomp", "strict", "-c", script
    )
    assert ok(done) == "1\n"
    assert sorted(path.name for path in box.project.iterdir()) == [".venv", "made"]
    assert "userns" in ok(box.host(venv / "bin/stockade", "doctor", "--apparmor-profile"))
