import argparse
import shlex
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

from machines import images, qemu
from machines.guests import GUESTS
from support import system

RELEASE = "533691d"
PASSED = "All checks have passed."
SECONDS = 3600
_RUN = """
cp -r /mnt/checkout /opt/checkout && cd /opt/checkout || exit
status=0
export NO_COLOR=1
python3 -B -m pytest -q --tb=short --noconftest tests/machines/installing.py {installing} || exit
check() {{
  /usr/lib/stockade/bin/python -B -m pytest -q --tb=short {options} "$@" || [ $? = 5 ] || status=1
}}
check -rs --noconftest tests/machines/logged_in.py
check -rs --patience=10 {tests}
[ $status = 0 ] && echo {passed}
"""


def package(source, arch, folder):
    options = ("--source", source, "--arch", arch, "--out", folder)
    system.run(system.REPOSITORY / "scripts/package", *options)


def share(guest, folder, options):
    """The tests, a script that runs them, and packages of this checkout and the first release."""
    if not folder.exists():
        (folder / "checkout").mkdir(parents=True)
        for name in ("tests", "docs", "pyproject.toml"):  # some tests cite the manual
            system.run("cp", "-r", system.REPOSITORY / name, folder / "checkout")
        package(system.REPOSITORY, guest.arch, folder / "new")
    if guest.upgrades:
        if not any((kept := images.STORE / f"{RELEASE}-{guest.arch}").glob("*.deb")):
            with tempfile.TemporaryDirectory() as old:
                line = f"git -c safe.directory='*' archive {RELEASE} | tar -xC {old}"
                system.run("sh", "-c", line, cwd=system.REPOSITORY)
                package(old, guest.arch, kept)
        shutil.copytree(kept, folder / "old", dirs_exist_ok=True)
    script = _RUN.format(
        installing="" if guest.upgrades else "-k afresh",
        options=shlex.join(options),
        tests=shlex.join(guest.tests),
        passed=PASSED,
    )
    (folder / "run").write_text(script)
    system.run("chmod", "-R", "a+rX", folder)


def check(guest, shared, options):
    began, passed = time.monotonic(), False
    print(f"{guest.name}: building its disk and the packages", flush=True)
    image = images.build(guest)
    share(guest, shared, options)
    with qemu.boot(guest, image, shared) as machine:
        (limit := threading.Timer(SECONDS, machine.kill)).start()
        try:
            for line in map(str.rstrip, machine.stdout):
                print(f"{guest.name}: {line}", flush=True)
                passed |= line == PASSED
        finally:
            limit.cancel()
            machine.kill()
    print(f"{guest.name}: took {time.monotonic() - began:.0f} s", flush=True)
    return passed


def main():
    guests = {guest.name: guest for guest in GUESTS}
    parser = argparse.ArgumentParser(prog="scripts/machines")
    parser.add_argument("names", nargs="*", metavar="GUEST", help=", ".join(guests))
    parser.add_argument("-k", metavar="EXPRESSION", help="choose tests, as pytest does")
    given = parser.parse_args()
    if unknown := set(given.names) - set(guests):
        parser.error(f"no guest is named {min(unknown)}")
    options = ["-k", given.k] if given.k else []
    chosen = [guests[name] for name in given.names or guests]
    with tempfile.TemporaryDirectory() as shared:
        failed = [g.name for g in chosen if not check(g, Path(shared, g.arch), options)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
