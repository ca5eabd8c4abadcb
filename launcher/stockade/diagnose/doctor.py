"""Can this machine run a sandbox? Each part is tried, and then a real launch."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from stockade.errors import StockadeError, explained
from stockade.host import profiles
from stockade.host.facts import HostFacts
from stockade.host.untrusted import Untrusted
from stockade.linux import forks, libseccomp
from stockade.policy import layers
from stockade.policy.layers import Flag
from stockade.policy.model import Policy
from stockade.run.session import Request, Run
from stockade.sandbox.bubblewrap import binary, faults
from stockade.state.folder import State

_TRIAL = layers.Request(
    flags=[Flag("doctor", ("workspace",), "none"), Flag("doctor", ("home",), "temporary")],
    project_profile=False,
)


class Finding(NamedTuple):
    """How one part of the machine did."""

    name: str
    ok: bool
    detail: str
    fix: str = ""


def _attempt(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except (StockadeError, OSError) as error:
        failure = explained(error)
        return Finding(name, False, str(failure), failure.hint.removeprefix(faults.ASK_DOCTOR))


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def examine(host: HostFacts) -> Iterator[Finding]:
    untrusted = Untrusted(host.state.writable.load())

    def kernel() -> str:
        release = faults.this_host().release
        if fault := faults.kernel_fault(release):
            raise fault
        return f"Linux {release} on {os.uname().machine}"

    def bwrap() -> str:
        found = binary.inspect(untrusted, host.state)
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
        yield _attempt("launch", lambda: _trial_launch(host))


def tiers(host: HostFacts) -> Iterator[Finding]:
    """The kinds of isolation that need more than a sandbox does. A machine is fine without them."""
    from stockade.plan import tiers
    from stockade.sandbox import gvisor
    from stockade.sandbox.vm import image, initrd, qemu

    untrusted = Untrusted(host.state.writable.load())

    def check(kind: str) -> str:
        flag = Flag("doctor", ("isolation",), kind)
        policy = profiles.load(
            _TRIAL._replace(flags=[*_TRIAL.flags, flag]), host.places, host.state
        )
        if policy.isolation.value != kind:
            raise StockadeError(str(policy.managed.forbids("isolation")))
        program = tiers.program(kind, untrusted)
        found = f"{(qemu if kind == 'vm' else gvisor).check(program, host.state)} at {program}"
        if kind == "vm":
            initrd.base(kernel := tiers.kernel(policy, untrusted), untrusted, host.state)
            found += f", with Linux {image.release_of(kernel)}"
            if tiers.emulated(policy):
                return f"{found}; emulation is slow, so no guest was started"
        _trial_launch(host, policy)
        return f"{found}; a guest started"

    yield from (_attempt(kind, partial(check, kind)) for kind in ("gvisor", "vm"))


def _trial_launch(host: HostFacts, policy: Policy | None = None) -> str:
    policy = policy or profiles.load(_TRIAL, host.places, host.state)
    with open(os.devnull, "r+b") as null:
        streams = dict.fromkeys(range(3), null.fileno())
        request = Request(
            policy, ["/bin/sh", "-c", "exit 0"], streams=streams, finds_downloads=False
        )
        run = Run(request, host)
        try:
            # In a fork, because a run takes over the signals of its process.
            status = forks.call("a trial", lambda: run.execute(lambda _: None).status)
        finally:
            run.forget()
    if status:
        raise StockadeError(f"/bin/sh ended with status {status} inside the sandbox")
    return "a real sandbox started and passed its checks"


def apparmor_profile(state: State) -> str:
    path = Untrusted(state.writable.load()).require("bwrap", "bubblewrap")
    if shipped := faults.apparmor_profile_for(path):
        raise StockadeError(
            f"{shipped} is already a profile for {path}, and a second would conflict with it",
            hint=f"if it is not loaded: sudo apparmor_parser -r {shipped}",
        )
    if not re.fullmatch(r"[\w/.+ -]+", path):
        raise StockadeError(f"AppArmor would read {path} as a pattern", hint="move bubblewrap")
    with open(os.path.join(os.path.dirname(__file__), "stockade-bwrap.apparmor")) as file:
        return file.read().replace("@BWRAP@", path)
