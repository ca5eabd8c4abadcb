import argparse
import shlex
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from machines import images, qemu
from support import system

RELEASE = "533691d"
PASSED = "All checks have passed."
SECONDS = 3600
# Those that depend most on the kernel, bubblewrap or the processor, and need no further program.
CHOSEN = (
    *("sandbox", "run/test_process.py", "run/test_terminal.py", "gateway/test_routes.py"),
    *("plan/test_filesystem.py", "workspace/test_protected.py", "workspace/test_review_apply.py"),
)
_RUN = """
cp -r /mnt/checkout /opt/checkout && cd /opt/checkout || exit
status=0
export NO_COLOR=1
python3 -B -m pytest -q --tb=short --noconftest tests/machines/installing.py || status=1
check() {{
  /usr/lib/stockade/bin/python -B -m pytest -q --tb=short {options} "$@" || [ $? = 5 ] || status=1
}}
check --noconftest tests/machines/logged_in.py
check --patience=10 {chosen}
[ $status = 0 ] && echo {passed}
"""


def package(source, arch, folder):
    options = ("--source", source, "--arch", arch, "--out", folder)
    system.run(system.REPOSITORY / "scripts/package", *options)


def share(arch, folder):
    """The tests, and packages of this checkout and of the first release."""
    for name in ("tests", "pyproject.toml"):
        (folder / "checkout").mkdir(exist_ok=True)
        system.run("cp", "-r", system.REPOSITORY / name, folder / "checkout")
    package(system.REPOSITORY, arch, folder / "new")
    if not (kept := images.STORE / f"{RELEASE}-{arch}").exists():
        with tempfile.TemporaryDirectory() as old:
            system.run("sh", "-c", f"git archive {RELEASE} | tar -xC {old}", cwd=system.REPOSITORY)
            package(old, arch, kept)
    shutil.copytree(kept, folder / "old")


def check(guest, options):
    print(f"{guest.name}: building its disk and the packages", flush=True)
    images.build(guest)
    with tempfile.TemporaryDirectory() as name:
        share(guest.arch, folder := Path(name))
        chosen = " ".join(f"tests/boundary/{each}" for each in CHOSEN)
        script = _RUN.format(options=shlex.join(options), chosen=chosen, passed=PASSED)
        (folder / "run").write_text(script)
        system.run("chmod", "-R", "a+rX", folder)
        with qemu.boot(guest, folder) as machine:
            (limit := threading.Timer(SECONDS, machine.kill)).start()
            try:
                lines = [
                    print(f"{guest.name}: {s.rstrip()}", flush=True) or s for s in machine.stdout
                ]
            finally:
                limit.cancel()
                machine.kill()
    return PASSED in map(str.strip, lines)


def main():
    guests = {guest.name: guest for guest in images.GUESTS}
    parser = argparse.ArgumentParser(prog="scripts/machines")
    parser.add_argument("names", nargs="*", metavar="GUEST", help=", ".join(guests))
    parser.add_argument("-k", metavar="EXPRESSION", help="choose tests, as pytest does")
    given = parser.parse_args()
    if unknown := set(given.names) - set(guests):
        parser.error(f"no guest is named {min(unknown)}")
    options = ["-k", given.k] if given.k else []
    failed = [name for name in given.names or guests if not check(guests[name], options)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
