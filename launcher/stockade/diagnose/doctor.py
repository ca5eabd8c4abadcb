"""Can this machine run a sandbox? Each part is tried, and then a real launch."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.host import profiles
from stockade.host.untrusted import Untrusted
from stockade.linux import libseccomp
from stockade.linux.children import Child
from stockade.policy.layers import Flag, Request
from stockade.policy.model import Places
from stockade.run import session
from stockade.sandbox.bubblewrap import binary, faults
from stockade.state.folder import State

_TRIAL = Request(
    flags=[Flag("doctor", ("workspace",), "none"), Flag("doctor", ("home",), "temporary")],
    project_profile=False,
)


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    fix: str = ""


def _attempt(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except StockadeError as error:
        return Finding(name, False, str(error), error.hint)
    except OSError as error:
        return Finding(name, False, str(error))


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def examine(places: Places, state: State) -> Iterator[Finding]:
    untrusted = Untrusted(state.writable_places())

    def kernel() -> str:
        release = faults.this_host().release
        if fault := faults.kernel_fault(release):
            raise fault
        return f"Linux {release} on {os.uname().machine}"

    def bwrap() -> str:
        found = binary.inspect(untrusted.require("bwrap", "bubblewrap"), state)
        return f"{_dotted(found.version)} at {found.path}"

    def seccomp() -> str:
        libseccomp.binding()
        return _dotted(libseccomp.version())

    parts = [
        _attempt("kernel", kernel),
        _attempt("bubblewrap", bwrap),
        _attempt("socat", lambda: untrusted.require("socat", "socat")),
        _attempt("libseccomp", seccomp),
    ]
    yield from parts
    if all(part.ok for part in parts):
        yield _trial_launch(places, state)


def _trial_launch(places: Places, state: State) -> Finding:
    """In a child, because a launch takes over the streams and signals of its process."""
    run = session.Run(state)

    def launch() -> str:
        policy = profiles.load(_TRIAL, places, state)
        outcome = run.execute(
            policy, places, ["/bin/sh", "-c", "exit 0"], None, lambda _: None, probe=False
        )
        if outcome.status:
            raise StockadeError(f"/bin/sh ended with status {outcome.status} inside the sandbox")
        return "a real sandbox started and passed its checks"

    answer, tell = os.pipe()
    child = Child(
        "a trial", lambda: os.write(tell, json.dumps(_attempt("launch", launch)).encode()), [tell]
    )
    os.close(tell)
    with open(answer, "rb") as file:
        report = file.read()
    finding = (
        Finding(*json.loads(report)) if report else Finding("launch", False, child.last_words())
    )
    child.stop()
    shutil.rmtree(run.record.folder, ignore_errors=True)
    return finding._replace(fix="") if finding.fix == faults.ASK_DOCTOR else finding


def apparmor_profile(state: State) -> str:
    path = Untrusted(state.writable_places()).require("bwrap", "bubblewrap")
    if not re.fullmatch(r"[\w/.+ -]+", path):
        raise StockadeError(f"AppArmor would read {path} as a pattern", hint="move bubblewrap")
    with open(os.path.join(os.path.dirname(__file__), "stockade-bwrap.apparmor")) as file:
        return file.read().replace("@BWRAP@", path)
